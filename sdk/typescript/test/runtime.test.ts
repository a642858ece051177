// What only this SDK has. The Go tests run it, with RPDAG_NATS and RPDAG_VALKEY set to a worker's servers.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { test } from "node:test";
import { setImmediate, setTimeout } from "node:timers/promises";

import { Valkey } from "iovalkey";
import { type Client, type ClientOptions, connect, DictionaryReader, run } from "rp-dag";

const { RPDAG_NATS, RPDAG_VALKEY, DEAD_ADDRESS } = process.env;
assert.ok(RPDAG_NATS && RPDAG_VALKEY && DEAD_ADDRESS, "run these with 'make test'");

function withClient(options: ClientOptions, body: (dag: Client) => Promise<void>): () => Promise<void> {
  return async () => {
    const dag = connect(options);
    await body(dag).finally(() => dag.close());
  };
}

async function treeOf(dag: Client, id: string) {
  await dag.recorder.flush();
  await dag.command("commitLog", { keys: [] });
  return dag.query("executionTree", { id });
}

async function until(isSo: () => boolean | Promise<boolean>): Promise<void> {
  for (const deadline = Date.now() + 60_000; !(await isSo()); ) {
    assert.ok(Date.now() < deadline, String(isSo));
    await setTimeout(5);
  }
}

test("steps find their own run among many that interleave", withClient({}, async (dag) => {
  const ship = (order: number) =>
    run.child("ship", "shipping", { params: order }, () => run.step("book", order, (n) => setImmediate(-n)));
  const ids = await Promise.all(Array.from({ length: 20 }, (_, order) => dag.record("order", {}, async ({ id }) => {
    await setTimeout(order % 3);
    const [charged] = await Promise.all([run.step("charge", order, (n) => setImmediate(n + 100)), ship(order)]);
    assert.equal(charged, order + 100);
    await run.step("mail", order, () => undefined);
    return id;
  })));
  assert.deepEqual(ids.toSorted(), ids);
  for (const [order, id] of ids.entries()) {
    const { execution, rows } = await treeOf(dag, id);
    assert.deepEqual([execution.status, execution.result], ["done", id]);
    assert.deepEqual(rows.map((row) => [row.node, row.depth, row.input, row.result]), [
      ["charge", 0, order, order + 100],
      ["ship", 0, order, 0 - order],
      ["book", 1, order, 0 - order],
      ["mail", 0, order, undefined],
    ]);
  }
  assert.equal(run.current(), undefined);
  assert.equal(await ship(7), -7);
}));

test("what a step throws reaches the workflow unchanged, and an abort is no failure", withClient({}, async (dag) => {
  const id = randomUUID();
  const declined = new Error("declined", { cause: new Error("no funds") });
  const stop = new AbortController();
  const workflow = dag.record("order", { id }, async () => {
    await assert.rejects(run.step("charge", null, () => Promise.reject(declined), { attempt: 1 }), (error) => error === declined);
    await run.step("charge", null, () => "captured", { attempt: 2 });
    await run.waitFor("approval", new Date(4e12), () => setTimeout(1e6, null, { signal: stop.signal }));
  });
  await until(async () => (await treeOf(dag, id)).rows.length === 3);
  const waiting = (await treeOf(dag, id)).rows[2];
  assert.deepEqual([waiting?.state, waiting?.wakeAt], ["waiting", 4e12]);
  stop.abort();
  await assert.rejects(workflow, { name: "AbortError" });
  const { execution, rows } = await treeOf(dag, id);
  assert.deepEqual([execution.status, ...rows.map((row) => row.state)], ["cancelled", "failed", "done", "cancelled"]);
  assert.match(rows[0]?.error ?? "", /^Error: declined\n\s+at [^]*\nCaused by: Error: no funds\n\s+at /);
}));

test("a step that runs out of time has failed, although Node throws an AbortError", withClient({}, async (dag) => {
  const id = randomUUID();
  const workflow = dag.record("order", { id }, () => run.step("call", null, () => setTimeout(1e6, null, { signal: AbortSignal.timeout(1) })));
  await assert.rejects(workflow, { name: "AbortError" });
  const { execution, rows } = await treeOf(dag, id);
  assert.deepEqual([execution.status, rows[0]?.state], ["failed", "failed"]);
}));

test("nothing that a program passes makes the recorder throw", withClient({}, async (dag) => {
  const { proxy, revoke } = Proxy.revocable({}, {});
  revoke();
  const awkward = [proxy, Object.create(null), Symbol("s"), null, 7n, NaN, "\ud800\n"] as (string & Date & Record<string, string>)[];
  for (const value of awkward) {
    const root = dag.recorder.start(value, { id: value, params: value, labels: { value }, traceparent: value });
    const node = root.open(value, value, { attempt: value as unknown as number });
    node.wait(value);
    node.fail(value);
    root.delegate(value, value, { labels: value }).child.cancel(value);
    root.close(value);
    const { execution, rows } = await treeOf(dag, root.id);
    assert.deepEqual([execution.status, execution.malformed, rows[0]?.state, rows[0]?.malformed], ["done", undefined, "failed", undefined]);
  }
}));

test("with no server up, workflows run, the queue keeps its bound, and close names the cause", async () => {
  const errors: string[] = [];
  const dag = connect({
    nats: `nats://user:hunter2@${DEAD_ADDRESS}`,
    valkey: `valkey://user:hunter2@${DEAD_ADDRESS}`,
    queueBytes: 100_000,
    onError(error) {
      errors.push(error.message);
      throw new Error("a fault in onError harms nothing");
    },
  });
  dag.serve(() => undefined);
  await dag.record("order", {}, async () => {
    for (let i = 0; i < 1000; i++) assert.equal(await run.step("step", "x".repeat(1000), () => i), i);
  });
  const { queued, queuedBytes, dropped } = dag.recorder.stats();
  assert.ok(queuedBytes <= 100_000 && queued > 50 && queued + dropped >= 1001);
  await until(() => errors.some((text) => text.includes("Valkey")) && errors.some((text) => text.includes("NATS")));
  await assert.rejects(dag.query("stats", {}, { timeoutMs: 10 }), { code: "unavailable", message: /connect to NATS/ });
  await assert.rejects(dag.close(10), /write the log to Valkey: .*ECONNREFUSED/);
  assert.equal(dag.recorder.stats().dropped, queued + dropped);
  assert.match(errors.join(), /queue was full/);
  assert.doesNotMatch(errors.join(), /hunter2/);
});

test("a bad setting is refused at once, without its password", () => {
  const namesTheCause = (error: Error) => /give a URL/.test(error.message) && !JSON.stringify(error).includes("hunter");
  assert.throws(() => connect({ valkey: `valkey://user:hunter/2@${DEAD_ADDRESS}` }), namesTheCause);
  assert.throws(() => connect({ nats: `nats://user:hunter/2@${DEAD_ADDRESS}` }), namesTheCause);
  assert.throws(() => connect({ partitions: NaN }), /partitions must be a whole number/);
});

test("a connection that was given stays open", withClient({}, async (owner) => {
  const nats = await owner.nats;
  const guest = connect({ nats });
  const id = await guest.record("order", {}, (root) => root.id);
  await guest.close();
  assert.equal((await treeOf(owner, id)).execution.status, "done");
}));

test("a reader of its own needs no NATS, and keeps the order of many keys", async () => {
  const keys = Array.from({ length: 2500 }, (_, i) => String(i));
  const valkey = new Valkey(RPDAG_VALKEY);
  await valkey.mset(keys.slice(1).flatMap((key) => [`dict:own:many:en:${key}`, JSON.stringify({ businessKey: key })]));
  valkey.disconnect();
  const reader = new DictionaryReader({ bundle: "own", name: "many" }, RPDAG_VALKEY);
  const records = await reader.getMany("en", keys).finally(() => reader.close());
  assert.deepEqual(records.map((record) => record?.key), [undefined, ...keys.slice(1)]);
});

test("a backlog of firings is handled once each, and in order", withClient({}, async (dag) => {
  const id = randomUUID();
  await dag.command("createTrigger", { id, name: id, topic: `backlog.${id}`, script: "quick", durable: true });
  const sent = Array.from({ length: 500 }, (_, i) => i);
  const nats = await dag.nats;
  for (const n of sent) nats.publish(`backlog.${id}`, String(n));
  const seen: unknown[] = [];
  dag.serve((firing) => seen.push(firing.data));
  await until(async () => (await dag.query("listFirings", { trigger: id, state: "done" })).totalCount === sent.length);
  assert.deepEqual(seen, sent);
  await dag.command("deleteTrigger", { id });
}));

test("a runtime that runs out of time aborts its handler, and the firing goes to the next", withClient({ onError() {} }, async (dag) => {
  const id = randomUUID();
  await dag.command("createTrigger", { id, name: id, topic: `slow.${id}`, script: "slow", durable: true });
  const seen: (string | undefined)[] = [];
  const first = dag.serve(async ({ id, signal }) => {
    seen.push(id);
    await once(signal, "abort");
    signal.throwIfAborted();
  }, { stopTimeoutMs: 1 });
  (await dag.nats).publish(`slow.${id}`);
  await until(() => seen.length === 1);
  await first.stop();
  dag.serve((firing) => seen.push(firing.id));
  await until(async () => (await dag.query("listFirings", { trigger: id, state: "done" })).totalCount === 1);
  assert.deepEqual(seen, [seen[0], seen[0]]);
  await dag.command("deleteTrigger", { id });
}));
