// Records one run of a workflow.
import { connect } from "rp-dag";

import { fulfil } from "./workflows.js";

const dag = connect();
const order = { id: 1, total: 80, country: "FR" };
await dag.record("fulfil", { id: "order-1", params: order }, () => fulfil(order));
await dag.close();
