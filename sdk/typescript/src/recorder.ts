import { setMaxListeners } from "node:events";
import { crc32 } from "node:zlib";

import { type Connection, DagError } from "./connection.js";
import { type Destination, Encoder, type Redact } from "./entry.js";
import { Lane, type LaneContext } from "./lane.js";
import { Mask } from "./mask.js";
import { endsWithin, type Tell } from "./retry.js";
import { idFor, Run, type RunOptions } from "./run.js";
import type { ValkeyConnection } from "./valkey.js";

export interface RecorderOptions {
  /** The workers' --partitions. Root runs are spread over them by id, and a tree stays in one. */
  partitions?: number;
  /** Bounds each partition's queue: 200,000 unless set. Past it, the oldest entries are dropped. */
  queueEntries?: number;
  /** The same for the queue's JSON, in which a character counts as a byte: 64 MiB unless set. */
  queueBytes?: number;
  /** The names whose values are hidden, as for the worker's --mask. ["@default", "ssn"] adds one, and [] records everything. */
  mask?: readonly string[];
  /** Gets a copy of each payload after masking, and each error as a string, and returns what to record. */
  redact?: Redact;
}

export interface RecorderStats {
  /** What waits now, beside the pack that is being written. */
  queued: number;
  queuedBytes: number;
  /** Entries that are in Valkey, and whose announcement the stream has confirmed. */
  written: number;
  /** Entries that were pushed out of a full queue, were left at close or came after it, or have no number. */
  dropped: number;
  /** Params, inputs and results that were too large or could not be read. */
  payloadsOmitted: number;
}

function positive(name: string, value: number): number {
  if (!Number.isSafeInteger(value) || value < 1) throw new RangeError(`${name} must be a whole number above 0, not ${value}`);
  return value;
}

/** The runtime's side of the execution log. Recording only encodes and queues: it does no I/O and cannot fail. */
export class Recorder {
  readonly #partitions: number;
  readonly #encoder: Encoder;
  readonly #context: LaneContext;
  readonly #closing = new AbortController();
  readonly #destinations = new Map<number, Destination>();

  /** @internal */
  constructor(nats: Connection, valkey: ValkeyConnection, tell: Tell, options: RecorderOptions) {
    this.#partitions = positive("partitions", options.partitions ?? 1);
    this.#encoder = new Encoder(new Mask(options.mask), options.redact);
    const maxEntries = positive("queueEntries", options.queueEntries ?? 200_000);
    const maxBytes = positive("queueBytes", options.queueBytes ?? 64 << 20);
    this.#context = { nats, valkey, tell, maxEntries, maxBytes, closed: this.#closing.signal };
    // Each lane listens, and Node would warn of a leak at the eleventh.
    setMaxListeners(0, this.#closing.signal);
  }

  /** Opens a run, for you to execute or to close. */
  start(workflow: string, options: RunOptions = {}): Run {
    const { handoff } = options;
    const requested = handoff ? handoff.executionId : options.id;
    const id = idFor(requested);
    const partition = handoff ? handoff.partition & 0xffff : crc32(id) % this.#partitions;
    const params = this.#encoder.payload("params", options.params);
    return new Run(this.#destination(partition), id, workflow, { ...options, id: requested }, params);
  }

  /** Waits until all that was recorded so far is announced, or dropped. Past the timeout it rejects with the cause. */
  async flush(timeoutMs = 30_000): Promise<void> {
    const lanes = this.#lanes();
    if (await endsWithin(timeoutMs, Promise.all(lanes.map((lane) => lane.flushed())))) return;
    const cause = lanes.find((lane) => lane.outage.message)?.outage.message ?? "Valkey or NATS has yet to answer";
    throw new DagError("unavailable", `the log was not flushed within ${timeoutMs} ms: ${cause}`);
  }

  stats(): RecorderStats {
    const sum = (count: "queued" | "queuedBytes" | "written" | "dropped") => this.#lanes().reduce((n, lane) => n + lane[count], 0);
    const { payloadsOmitted } = this.#encoder;
    return { queued: sum("queued"), queuedBytes: sum("queuedBytes"), written: sum("written"), dropped: sum("dropped"), payloadsOmitted };
  }

  /** @internal */
  errorText(error: unknown): string {
    return this.#encoder.errorText(error);
  }

  /** @internal Drops what is unwritten, and all that comes later. */
  stop(): void {
    this.#closing.abort();
    for (const lane of this.#lanes()) lane.close();
  }

  #lanes(): Lane[] {
    return [...this.#destinations.values()].map(({ lane }) => lane);
  }

  #destination(partition: number): Destination {
    let destination = this.#destinations.get(partition);
    if (!destination) {
      destination = { encoder: this.#encoder, lane: new Lane(this.#context, partition), partition, maxBytes: this.#context.maxBytes };
      this.#destinations.set(partition, destination);
    }
    return destination;
  }
}
