// This is only compiled. It fails if the generated types take what the worker refuses, or say less than it promises.
import type { Client, Schemas } from "rp-dag";

export async function requests(dag: Client): Promise<void> {
  await dag.command("createTrigger", { name: "n", script: "s", topic: "t", params: { limit: 5, tags: ["a"], deep: { none: null } } });
  // @ts-expect-error A filter is an object.
  await dag.query("listExecutions", { filter: 42 });
  // @ts-expect-error So is that of triggers.
  await dag.query("listTriggers", { filter: 42 });
  // @ts-expect-error There is no such operator.
  await dag.query("listExecutions", { filter: { status: { equals: "failed" } } });
  // @ts-expect-error There is no such query.
  await dag.query("listRuns", {});
  // @ts-expect-error A trigger needs a script.
  await dag.command("createTrigger", { name: "n", topic: "t" });
  // @ts-expect-error There is no such state.
  await dag.query("listFirings", { state: "finished" });
}

export async function replies(dag: Client): Promise<string[]> {
  const { items } = await dag.query("listExecutions", {});
  return items.map((run) => run.id);
}

export const entries: Schemas["NodeEntry"][] = [
  { node: "charge", state: "done", startedAt: 1, endedAt: 2, input: [1], result: "captured" },
  // @ts-expect-error An entry needs its name, state and start.
  {},
  // @ts-expect-error There is no such state.
  { node: "charge", state: "finished", startedAt: 1 },
  // @ts-expect-error Marks are the worker's.
  { node: "charge", state: "running", startedAt: 1, pairedChild: "a" },
];
