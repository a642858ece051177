// Carries out the steps of integration/testdata/scenarios: one on each line of input, and its answer on a line of output.
import { createInterface } from "node:readline";

import { Cluster } from "iovalkey";
import { connect, DagError } from "rp-dag";
import type { Client, Commands, DictionaryDefinition, Firing, Handoff, Queries, Run, RunOptions, Step, TriggerServer } from "rp-dag";

import { parse, stringify } from "#internal/json";
import { canonical, chain } from "#internal/locale";

/** Each kind of step has some of these. integration/scenario_steps_test.go says which. */
interface Instruction {
  do: string;
  on: string;
  as: string;
  name: string;
  workflow: string;
  id?: string;
  labels?: Record<string, string>;
  traceparent?: string;
  handoff?: string;
  attempt?: number;
  value?: unknown;
  error?: string;
  wakeAt?: number;
  timeoutMs?: number;
  partitions?: number;
  queueEntries?: number;
  mask?: string[];
  definition: DictionaryDefinition;
  locale: string;
  keys: string[];
  paths?: string[];
}

/** What a trigger's params tell the handler to do. */
interface Behaviour {
  failures?: number;
  hold?: boolean;
  publish?: string;
}

const { RUNTIME_NATS, RUNTIME_VALKEY, OPERATOR_NATS, READER_VALKEY } = process.env;
const clusters: Cluster[] = [];
const readerValkey = valkeyAt(READER_VALKEY);
const operator = connect({ nats: OPERATOR_NATS, valkey: readerValkey });
let runtime: Client;
let server: TriggerServer;
let errors: string[] = [];
let calls: unknown[] = [];
let held: (() => void)[] = [];
const named = new Map<string, Step | Handoff>();

const runOf = (step: Instruction) => named.get(step.on) as Run;

/** The tests name a cluster by one of its nodes, with the scheme cluster. */
function valkeyAt(url = ""): string | Cluster {
  if (!url.startsWith("cluster:")) return url;
  const { hostname, port, username, password } = new URL(url);
  const cluster = new Cluster([{ host: hostname, port: Number(port) }], { redisOptions: { username, password }, slotsRefreshTimeout: 30_000 });
  clusters.push(cluster);
  return cluster;
}

function optionsOf({ id, value, labels, traceparent, handoff }: Instruction): RunOptions {
  return { id, params: value, labels, traceparent, handoff: handoff ? (named.get(handoff) as Handoff) : undefined };
}

async function handle(firing: Firing): Promise<void> {
  const { trigger, subject, data, attempt, hops } = firing;
  const { failures = 0, hold, publish } = (trigger.params ?? {}) as Behaviour;
  const released = hold && new Promise<void>((resolve) => held.push(resolve));
  calls.push({ trigger: trigger.id, subject, data, attempt, hops, hasId: Boolean(firing.id), tenant: firing.headers.get("Tenant") });
  await runtime.record(trigger.script, firing.runOptions, async () => {
    await released;
    if (publish) firing.publish(publish, firing.bytes);
    if (attempt <= failures) throw new Error(`try ${attempt} went wrong`);
  });
}

async function read({ definition, locale, keys, paths = [] }: Instruction): Promise<unknown> {
  const reader = operator.dictionary(definition);
  const records = keys.length === 1 ? [await reader.get(locale, keys.join())] : await reader.getMany(locale, keys);
  return records.map((record) => {
    if (!record) return null;
    const fields = paths.map((path) => [path, { text: record.text(path), label: record.label(path), labels: record.labels(path) }]);
    return { key: record.key, ...Object.fromEntries(fields) } as unknown;
  });
}

const actions: Record<string, (step: Instruction) => unknown> = {
  connect({ partitions, queueEntries, mask }) {
    errors = [];
    calls = [];
    const onError = (error: Error) => errors.push(error.message);
    runtime = connect({ nats: RUNTIME_NATS, valkey: valkeyAt(RUNTIME_VALKEY), partitions, queueEntries, mask, onError });
  },
  disconnect: () => runtime.close(60_000),
  errors: () => errors.join("\n"),

  start: (step) => void named.set(step.as, runtime.recorder.start(step.workflow, optionsOf(step))),
  open: (step) => void named.set(step.as, runOf(step).open(step.name, step.value, { attempt: step.attempt })),
  delegate(step) {
    const { node, child } = runOf(step).delegate(step.name, step.workflow, optionsOf(step));
    named.set(step.name, node).set(step.as, child);
  },
  handOff(step) {
    const { node, handoff } = runOf(step).handOff(step.name, step.value);
    named.set(step.name, node).set(step.as, JSON.parse(JSON.stringify(handoff)) as Handoff);
    return handoff;
  },
  close: (step) => runOf(step).close(step.value),
  fail: (step) => runOf(step).fail(step.error),
  cancel: (step) => runOf(step).cancel(step.error),
  wait: (step) => runOf(step).wait(step.wakeAt),
  resume: (step) => runOf(step).resume(),
  flush: (step) => runtime.recorder.flush(step.timeoutMs),
  stats: () => runtime.recorder.stats(),

  async serve({ name }) {
    server = runtime.serve(handle, { name, fetchTimeoutMs: 15_000 });
    await server.ready;
  },
  stop: () => server.stop(),
  beginStop: () => void server.stop(),
  calls: () => calls,
  release() {
    for (const release of held) release();
    held = [];
  },

  query: ({ name, value, timeoutMs }) => operator.query(name as keyof Queries, value ?? {}, { timeoutMs }),
  command: ({ name, value, timeoutMs }) => operator.command(name as keyof Commands, value as never, { timeoutMs }),
  read,
  chains: ({ keys }) => keys.map((locale) => [...new Set(chain(canonical(locale)))].join(" ")),
};

for await (const line of createInterface({ input: process.stdin })) {
  const step = parse(line) as Instruction;
  try {
    const action = actions[step.do];
    if (!action) throw new Error(`no such step: ${step.do}`);
    console.log(stringify({ result: (await action(step)) ?? null }));
  } catch (error) {
    console.log(stringify({ error: { code: error instanceof DagError ? error.code : "", message: String(error) } }));
  }
}
await operator.close();
for (const cluster of clusters) cluster.disconnect();
