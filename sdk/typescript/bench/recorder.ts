// Prints the recorder's figures as JSON. BenchmarkTypeScriptRecorder runs it, with servers to write to.
import assert from "node:assert/strict";

import { Valkey } from "iovalkey";
import { connect, run } from "rp-dag";

const dag = connect();
const nats = await dag.nats;
const valkey = new Valkey(process.env.RPDAG_VALKEY ?? assert.fail("run this with 'make bench'"));

const small = { order: 42, status: "captured" };
const usual = { ...small, note: "n".repeat(260) };
const wide = { ...small, items: Array.from({ length: 10 }, (_, i) => ({ sku: `A-${i}`, quantity: i, cents: 1490, title: "Blue teapot" })) };
const echo = <T>(input: T) => input;

/** The first round warms the compiler up, and does not count. */
async function medianMs(rounds: number, work: () => Promise<unknown>, between = () => dag.recorder.flush()): Promise<number> {
  const times = [];
  for (let round = 0; round <= rounds; round++) {
    const start = performance.now();
    await work();
    times.push(performance.now() - start);
    await between();
  }
  return times.slice(1).sort((a, b) => a - b)[rounds >> 1] ?? NaN;
}

/** What a step adds to an awaited call whose input and result go through JSON.stringify, in microseconds. */
async function stepCost(payload: object): Promise<{ caller: number; withWriting: number }> {
  const steps = 10_000;
  let bytes = 0;
  const plain = await medianMs(15, async () => {
    for (let i = 0; i < steps; i++) bytes += JSON.stringify(payload).length + JSON.stringify(await Promise.resolve(payload)).length;
  });
  assert.ok(bytes > 0);
  const record = () =>
    dag.record("wf.js", {}, async () => {
      for (let i = 0; i < steps; i++) await run.step("step", payload, echo);
    });
  const caller = await medianMs(15, record);
  const withWriting = await medianMs(9, () => record().then(() => dag.recorder.flush()));
  return { caller: ((caller - plain) * 1000) / steps, withWriting: ((withWriting - plain) * 1000) / steps };
}

/** The baseline: a runtime that writes each entry, and announces it to the stream. */
async function recordDirectly(seq: number): Promise<void> {
  const key = `dag:log:direct:n:${String(seq).padStart(6, "0")}`;
  const entry = { seq, node: "step", kind: "node", state: "done", startedAt: Date.now(), endedAt: Date.now(), result: usual };
  await valkey.set(key, JSON.stringify(entry), "EX", 86_400);
  await nats.request("dag.log.commit", JSON.stringify({ keys: [key] }), { timeout: 60_000 });
}

/** Entries a second, from so many callers at once. */
async function directRate(callers: number, each: number): Promise<number> {
  const call = async (_: unknown, caller: number) => {
    for (let i = 1; i <= each; i++) await recordDirectly(caller * each + i);
  };
  return (callers * each * 1000) / (await medianMs(3, () => Promise.all(Array.from({ length: callers }, call))));
}

/** Closed nodes of about 420 bytes a second, until all are written and announced. */
async function recordedRate(): Promise<number> {
  const [runs, nodes] = [2500, 20];
  const ms = await medianMs(5, async () => {
    for (let i = 0; i < runs; i++) {
      await dag.record("wf.js", {}, async () => {
        for (let n = 0; n < nodes; n++) await run.step("step", undefined, () => usual);
      });
    }
    await dag.recorder.flush();
  });
  return (runs * (nodes + 1) * 1000) / ms;
}

const direct = await directRate(1, 2000);
const overlapped = await directRate(64, 200);
const recorded = await recordedRate();
const smallStep = await stepCost(small);
const wideStep = await stepCost(wide);
assert.equal(dag.recorder.stats().dropped, 0);
console.log(JSON.stringify({
  "µs/step": smallStep.caller,
  "µs/step-and-write": smallStep.withWriting,
  "µs/step-of-50-fields": wideStep.caller,
  "entries/s": recorded,
  "direct-entries/s": direct,
  "x-direct": recorded / direct,
  "x-direct-64-at-once": recorded / overlapped,
}));
valkey.disconnect();
await dag.close();
