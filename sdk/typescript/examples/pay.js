// Publishes the event of a paid order, as a shop's checkout would: node pay.js ID TOTAL COUNTRY
import { connect } from "rp-dag";

const [id, total, country] = process.argv.slice(2);
const dag = connect();
const nats = await dag.nats;
nats.publish(`order.paid.${id}`, JSON.stringify({ id: Number(id), total: Number(total), country }));
await dag.close();
