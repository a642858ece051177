// The runtime of docs/tutorial.md. It runs a workflow for each firing of a trigger, until Ctrl-C.
import { connect } from "rp-dag";

import { fulfil } from "./workflows.js";

const dag = connect();
const triggers = dag.serve(async (firing) => {
  const order = firing.data;
  const { runOptions } = firing;
  runOptions.labels.order = order.id;
  await dag.record(firing.trigger.script, runOptions, () => fulfil(order));
  console.log(`fulfilled order ${order.id}`);
}, { name: "shop" });

for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => dag.close());
await triggers.ready;
console.log("the shop is open");
