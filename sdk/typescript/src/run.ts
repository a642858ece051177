import { AsyncLocalStorage } from "node:async_hooks";
import { randomUUID } from "node:crypto";

import { type Destination, Entry } from "./entry.js";
import type { Schemas } from "./generated.js";
import { masked } from "./mask.js";
import { clip } from "./payload.js";

const maxSeq = 999_999;
const maxIdBytes = 512;
const maxNameLength = 4 << 10;
const maxLabelsLength = 256 << 10;

export interface RunOptions {
  /** Replaces the generated id. It must be unique, and 1 to 512 bytes; any other is kept as the label requestedId. */
  id?: string;
  params?: unknown;
  /** What operators find the run by, such as an order number. */
  labels?: Record<string, string | number | bigint | boolean | undefined>;
  /** The W3C trace context of the request that started the run. */
  traceparent?: string;
  /** Makes this the child that handOff prepared in another process. */
  handoff?: Handoff;
}

export interface StepOptions {
  /** Which try this is, from 1. Give all tries one name: a failed one then no longer counts once a later one is done. */
  attempt?: number;
}

/** What another process needs to record a child in its parent's tree. Its JSON is the same as in Go. */
export interface Handoff {
  executionId: string;
  parentExecutionId: string;
  parentNode: string;
  parentSeq?: number;
  partition: number;
}

type Work<Input, Result> = (input: Input) => Result | PromiseLike<Result>;

const currentRun = new AsyncLocalStorage<Run>();
let lastIdMs = 0;
let idsInMs = 0;

/** One process's ids sort in the order in which they were made, even if the clock steps back. */
function newId(): string {
  const now = Date.now();
  if (now > lastIdMs || ++idsInMs > 0xfff) {
    lastIdMs = Math.max(now, lastIdMs + 1);
    idsInMs = 0;
  }
  return `exec-${lastIdMs.toString(16).padStart(11, "0")}-${idsInMs.toString(16).padStart(3, "0")}${randomUUID().slice(0, 8)}`;
}

export function idFor(requested: unknown): string {
  const id = typeof requested === "number" || typeof requested === "bigint" ? String(requested) : requested;
  return typeof id === "string" && id !== "" && Buffer.byteLength(id) <= maxIdBytes && !/\p{Surrogate}/u.test(id) ? id : newId();
}

/** The types ask for strings, but a program in JavaScript may pass anything, and that must not fail its workflow. */
function textOf(value: unknown): string {
  try {
    return String(value);
  } catch {
    return typeof value;
  }
}

function nameOf(value: unknown): string {
  return clip(textOf(value), maxNameLength);
}

/** A node of a run, or the run itself. Only the first call that ends it counts. */
export class Step {
  /** A node beyond the last that a key can number has none. */
  protected readonly entry: Entry | undefined;

  /** @internal */
  constructor(entry: Entry | undefined) {
    this.entry = entry;
  }

  /** Ends it as done. */
  close(result?: unknown): void {
    this.end("done", result);
  }

  /** Ends it as failed, or as cancelled if the error is an AbortError that no timeout caused. */
  fail(error: unknown): void {
    this.end(isAbort(error) ? "cancelled" : "failed", error);
  }

  /** Ends it as cancelled, which is no failure. */
  cancel(cause?: unknown): void {
    this.end("cancelled", cause);
  }

  /** Marks it as waiting on purpose. It does not stall before wakeAt has passed, and without one never. */
  wait(wakeAt?: Date | number): void {
    this.entry?.stayOpen("waiting", wakeAt);
  }

  /** Marks it as running again. */
  resume(): void {
    this.entry?.stayOpen("running");
  }

  protected end(state: "done" | "failed" | "cancelled", outcome: unknown): void {
    this.entry?.close(state, outcome);
  }
}

/** Node's own functions throw an AbortError for AbortSignal.timeout too, and that is a failure. */
function isAbort(error: unknown): boolean {
  try {
    const { name, cause } = error as Error;
    return name === "AbortError" && (cause as Partial<Error> | undefined)?.name !== "TimeoutError";
  } catch {
    return false;
  }
}

/** Closes a step by what the work returns or throws, and passes either on unchanged. */
async function perform<Input, Result>(step: Step | undefined, work: Work<Input, Result>, input: Input): Promise<Result> {
  try {
    const result = await work(input);
    step?.close(result);
    return result;
  } catch (error) {
    step?.fail(error);
    throw error;
  }
}

type RunFields = Omit<Schemas["RunEntry"], "status" | "startedAt" | "endedAt">;

function aboutRun(fields: RunFields): string {
  return JSON.stringify(fields).slice(1, -1);
}

function labelsOf(to: Destination, id: string, options: RunOptions): Record<string, string> | undefined {
  let labels: [string, string][] = [];
  try {
    for (const [name, value] of Object.entries(options.labels ?? {})) {
      if (value !== undefined) labels.push([name, to.encoder.mask.hides(name) ? masked : textOf(value)]);
    }
  } catch {
    labels.push(["labelsNotRecorded", "unreadable"]);
  }
  const length = labels.reduce((sum, [name, value]) => sum + name.length + value.length + `"":"",`.length, 0);
  if (length > maxLabelsLength) labels = [["labelsNotRecorded", String(labels.length)]];
  if (options.id && textOf(options.id) !== id) labels.push(["requestedId", nameOf(options.id)]);
  return labels.length > 0 ? Object.fromEntries(labels) : undefined;
}

/** One execution of a workflow. Nothing here waits for the log, or throws because of it. */
export class Run extends Step {
  readonly id: string;
  readonly #to: Destination;
  readonly #quotedId: string;
  readonly #fields: RunFields;
  #nodes = 0;

  /** @internal */
  constructor(to: Destination, id: string, workflow: string, options: RunOptions, params: string) {
    const { handoff, traceparent } = options;
    const fields: RunFields = {
      id,
      workflow: nameOf(workflow),
      labels: labelsOf(to, id, options),
      traceparent: traceparent ? nameOf(traceparent) : undefined,
      parentExecutionId: handoff ? nameOf(handoff.parentExecutionId) : undefined,
      parentNode: handoff ? nameOf(handoff.parentNode) : undefined,
      parentSeq: Number.isInteger(handoff?.parentSeq) ? handoff?.parentSeq : undefined,
    };
    const quotedId = JSON.stringify(id);
    super(new Entry(to, quotedId, 0, aboutRun(fields), params));
    this.id = id;
    this.#to = to;
    this.#quotedId = quotedId;
    this.#fields = fields;
  }

  /** Calls the workflow with this as the current run, and closes the run by what it returns or throws. */
  execute<Result>(workflow: Work<Run, Result>): Promise<Result> {
    return currentRun.run(this, () => perform<Run, Result>(this, workflow, this));
  }

  /** Opens a node, calls work with the input, and closes the node by what that returns or throws. */
  step<Input, Result>(name: string, input: Input, work: Work<Input, Result>, options?: StepOptions): Promise<Result> {
    return perform(this.open(name, input, options), work, input);
  }

  /** A step that waits on purpose, for a timer or a person, and so does not make the run look stalled. */
  waitFor<Result>(name: string, wakeAt: Date | number | undefined, work: () => Result | PromiseLike<Result>): Promise<Result> {
    const node = this.open(name);
    node.wait(wakeAt);
    return perform(node, work, undefined);
  }

  /** A step whose work is a child run. The child's params are also the node's input. */
  child<Result>(name: string, workflow: string, options: RunOptions, work: Work<Run, Result>): Promise<Result> {
    const { node, child } = this.delegate(name, workflow, options);
    return perform(node, () => child.execute(work), undefined);
  }

  /** Opens the next node, for you to close. Any number may be open at once. */
  open(name: string, input?: unknown, options?: StepOptions): Step {
    const attempt = options?.attempt ?? 0;
    const kind = Number.isSafeInteger(attempt) && attempt > 0 ? `"node","attempt":${attempt}` : `"node"`;
    return this.#open(name, kind, this.#to.encoder.payload("input", input));
  }

  /** Opens a node together with the child run that does its work. Close both. */
  delegate(name: string, workflow: string, options: RunOptions = {}): { node: Step; child: Run } {
    const params = this.#to.encoder.payload("params", options.params);
    const { node, handoff } = this.#openSub(name, idFor(options.id), params);
    return { node, child: new Run(this.#to, handoff.executionId, workflow, { ...options, handoff }, params) };
  }

  /** Opens a node whose child runs in another process. Send the handoff there, as an option of that run. */
  handOff(name: string, input?: unknown): { node: Step; handoff: Handoff } {
    return this.#openSub(name, newId(), this.#to.encoder.payload("input", input));
  }

  #openSub(name: string, executionId: string, input: string): { node: Step; handoff: Handoff } {
    const node = this.#open(name, `"sub","childExecutionId":${JSON.stringify(executionId)}`, input);
    const parentSeq = this.#nodes <= maxSeq ? this.#nodes : undefined;
    return { node, handoff: { executionId, parentExecutionId: this.id, parentNode: nameOf(name), parentSeq, partition: this.#to.partition } };
  }

  /** The kind comes as JSON, with the fields that go with it. */
  #open(name: string, kind: string, input: string): Step {
    const seq = ++this.#nodes;
    if (seq > maxSeq) {
      this.#to.lane.dropped++;
      return new Step(undefined);
    }
    const about = `"seq":${seq},"node":${JSON.stringify(nameOf(name))},"kind":${kind}`;
    return new Step(new Entry(this.#to, this.#quotedId, seq, about, input));
  }

  protected override end(state: "done" | "failed" | "cancelled", outcome: unknown): void {
    if (this.#nodes <= maxSeq) {
      super.end(state, outcome);
      return;
    }
    const labels = { ...this.#fields.labels, nodesNotRecorded: String(this.#nodes - maxSeq) };
    this.entry?.close(state, outcome, aboutRun({ ...this.#fields, labels }));
  }
}

/**
 * The steps of whichever run the caller is in, however many calls and awaits lie between. Outside a run they do their
 * work and record nothing, so the same code serves in a test or a script.
 */
export const run = {
  current(): Run | undefined {
    return currentRun.getStore();
  },
  step<Input, Result>(name: string, input: Input, work: Work<Input, Result>, options?: StepOptions): Promise<Result> {
    return perform(currentRun.getStore()?.open(name, input, options), work, input);
  },
  waitFor<Result>(name: string, wakeAt: Date | number | undefined, work: () => Result | PromiseLike<Result>): Promise<Result> {
    return currentRun.getStore()?.waitFor(name, wakeAt, work) ?? perform(undefined, work, undefined);
  },
  child<Result>(name: string, workflow: string, options: RunOptions, work: () => Result | PromiseLike<Result>): Promise<Result> {
    return currentRun.getStore()?.child(name, workflow, options, work) ?? perform(undefined, work, undefined);
  },
};
