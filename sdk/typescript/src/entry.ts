import { types } from "node:util";

import type { Schemas } from "./generated.js";
import { parse, stringify } from "./json.js";
import { type Lane, Queued } from "./lane.js";
import { type Mask, masked } from "./mask.js";
import { clip, clipMiddle, describe, encode, maxEntryBytes } from "./payload.js";

export type State = Schemas["NodeEntry"]["state"];
export type PayloadField = "params" | "input" | "result";
export type Redact = (field: PayloadField | "error", value: unknown) => unknown;

const maxErrorLength = 256 << 10;
/** Covers the names of fields, the numbers and the punctuation of an entry, and its key beside the id. */
const fixedSize = 160;

/** Makes the JSON of payloads and errors for one recorder. Nothing here throws. */
export class Encoder {
  payloadsOmitted = 0;
  readonly mask: Mask;
  readonly #redact: Redact | undefined;

  constructor(mask: Mask, redact: Redact | undefined) {
    this.mask = mask;
    this.#redact = redact;
  }

  /** Returns "" for a payload that is left out. */
  payload(field: PayloadField, value: unknown): string {
    if (value === undefined) return "";
    let json: string | undefined;
    try {
      json = encode(this.mask.hides(field) ? masked : value, this.mask);
    } catch (error) {
      return this.omit(this.errorText(error).replace(/\n[^]*/, ""));
    }
    if (json === undefined || !this.#redact) return json ?? "";
    try {
      // The hook gets a copy, so it cannot change what the workflow goes on with.
      const redacted = this.#redact(field, parse(json));
      return redacted === undefined ? "" : stringify(redacted);
    } catch {
      // Its error may quote the payload.
      return this.omit("redact threw or returned no JSON");
    }
  }

  errorText(thrown: unknown): string {
    const text = describe(thrown, this.mask);
    try {
      const redacted = this.#redact ? this.#redact("error", text) : text;
      return typeof redacted === "string" ? clipMiddle(redacted, maxErrorLength) : masked;
    } catch {
      return masked;
    }
  }

  /** Returns what stands in the log in place of a payload. */
  omit(why: string): string {
    this.payloadsOmitted++;
    return JSON.stringify({ notRecorded: clip(why, 200) });
  }
}

/** Where the entries of one tree go. */
export interface Destination {
  encoder: Encoder;
  lane: Lane;
  partition: number;
  maxBytes: number;
}

/** The value of one key in the log. Payloads are encoded at once, and the rest when the entry is written. */
export class Entry extends Queued {
  readonly #to: Destination;
  readonly #quotedId: string;
  /** The node's number, or 0 for the run itself. */
  readonly #seq: number;
  /** The fields that say what the entry is about, as JSON without the braces. */
  #about: string;
  readonly #startedAt = Date.now();
  readonly #startedTick = performance.now();
  #state: State = "running";
  #wakeAt: number | undefined;
  #endedAt: number | null = null;
  #input: string;
  #result = "";
  #error = "";

  constructor(to: Destination, quotedId: string, seq: number, about: string, input: string) {
    super();
    this.#to = to;
    this.#quotedId = quotedId;
    this.#seq = seq;
    this.#about = about;
    this.#input = input;
    this.#queue();
  }

  isOpen(): boolean {
    return this.#endedAt === null;
  }

  stayOpen(state: "running" | "waiting", wakeAt?: Date | number): void {
    if (!this.isOpen()) return;
    this.#state = state;
    const ms = types.isDate(wakeAt) ? wakeAt.getTime() : wakeAt;
    this.#wakeAt = ms && Number.isFinite(ms) ? Math.round(ms) : undefined;
    this.#queue();
  }

  /** Only the first call counts. */
  close(state: "done" | "failed" | "cancelled", outcome: unknown, about = this.#about): void {
    if (!this.isOpen()) return;
    // The monotonic clock gives the duration, so that none is negative.
    this.#endedAt = this.#startedAt + Math.round(performance.now() - this.#startedTick);
    this.#state = state;
    this.#about = about;
    this.#wakeAt = undefined;
    if (state === "done") this.#result = this.#to.encoder.payload("result", outcome);
    else if (state === "failed" || outcome !== undefined) this.#error = JSON.stringify(this.#to.encoder.errorText(outcome));
    this.#queue();
  }

  quotedKey(): string {
    const suffix = this.#seq === 0 ? "exec" : `n:${String(this.#seq).padStart(6, "0")}`;
    return `"dag:log:${this.#quotedId.slice(1, -1)}:${suffix}"`;
  }

  json(): string {
    const isRun = this.#seq === 0;
    let json = `{${this.#about},"${isRun ? "status" : "state"}":"${this.#state}"`;
    json += `,"startedAt":${this.#startedAt},"endedAt":${this.#endedAt ?? "null"}`;
    if (this.#wakeAt !== undefined) json += `,"wakeAt":${this.#wakeAt}`;
    if (this.#error) json += `,"error":${this.#error}`;
    if (this.#input) json += `,"${isRun ? "params" : "input"}":${this.#input}`;
    if (this.#result) json += `,"result":${this.#result}`;
    return `${json}}`;
  }

  /** Leaves out payloads, the larger first, until both the worker and the queue can take the entry. */
  #queue(): void {
    for (let tries = 0; tries < 2 && !this.#fits(); tries++) {
      const isInput = this.#input.length > this.#result.length;
      const bytes = Buffer.byteLength(isInput ? this.#input : this.#result);
      if (bytes === 0) break;
      const note = this.#to.encoder.omit(`${bytes} bytes of JSON do not fit an entry`);
      if (isInput) this.#input = note;
      else this.#result = note;
    }
    this.#to.lane.push(this, this.#length());
  }

  #length(): number {
    return fixedSize + this.#quotedId.length + this.#about.length + this.#input.length + this.#result.length + this.#error.length;
  }

  #fits(): boolean {
    const length = this.#length();
    // Bytes are counted only where it can matter: a character takes at most three.
    return length <= this.#to.maxBytes && (3 * length <= maxEntryBytes || Buffer.byteLength(this.json()) <= maxEntryBytes);
  }
}
