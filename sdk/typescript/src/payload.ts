// Turns whatever a workflow passes or throws into text for the log, with its secrets masked.
import { Stream } from "node:stream";
import { types } from "node:util";

import { markBigInt, unmarkBigInts } from "./json.js";
import { type Mask, masked } from "./mask.js";

export const maxEntryBytes = 16 << 20;
const maxDepth = 200;
const maxErrorsListed = 10;
/** The frames that wrap each step, which would crowd a stack. */
const stepFrame = /\n.*rp-dag[\\/]dist[\\/]run\.js.*/g;

type Fields = Record<string, unknown>;

/** Returns the JSON of a value, or undefined if it has none. It throws if a getter does, or if no entry can hold it. */
export function encode(value: unknown, mask: Mask): string | undefined {
  const walk = new Walk(mask);
  const json = JSON.stringify(walk.plain(value)) as string | undefined;
  // V8 returns the text in pieces, and joins them when a character is read. In the queue, one piece costs the collector less.
  json?.charCodeAt(0);
  return walk.hasBigInt && json ? unmarkBigInts(json) : json;
}

/** One pass over a payload. It copies only what it has to change, and never changes the payload itself. */
class Walk {
  hasBigInt = false;
  readonly #mask: Mask;
  readonly #ancestors: object[] = [];
  /** Never above the size of the JSON so far. It ends the walk of a huge or endlessly shared structure early. */
  #bytes = 0;

  constructor(mask: Mask) {
    this.#mask = mask;
  }

  /** Returns a value that JSON.stringify spells without loss. */
  plain(value: unknown): unknown {
    this.#bytes += typeof value === "string" ? value.length + 2 : 2;
    if (this.#bytes > maxEntryBytes) throw new RangeError(`over ${maxEntryBytes} bytes of JSON do not fit an entry`);
    if (typeof value === "number") return Number.isFinite(value) ? value : String(value);
    if (typeof value === "bigint") {
      this.hasBigInt = true;
      return markBigInt(value);
    }
    // JSON.stringify would call a function's own toJSON, whose result nobody has masked.
    if (typeof value === "function") return undefined;
    if (typeof value !== "object" || value === null) return value;
    if (this.#ancestors.includes(value)) return "[circular]";
    if (this.#ancestors.length >= maxDepth) return "[too deep]";
    this.#ancestors.push(value);
    const plain = this.#object(value);
    this.#ancestors.pop();
    return plain;
  }

  #object(value: object): unknown {
    const isLiteral = Object.getPrototypeOf(value) === Object.prototype;
    // Bytes cannot be masked, so only their number is recorded.
    if (!isLiteral && (ArrayBuffer.isView(value) || value instanceof ArrayBuffer)) return `[${value.byteLength} bytes]`;
    if (typeof (value as Fields).toJSON === "function") {
      const replacement = (value as { toJSON(): unknown }).toJSON();
      return this.plain(replacement === value ? { ...value, toJSON: undefined } : replacement);
    }
    if (isLiteral) return this.#fields(value as Fields);
    if (Array.isArray(value)) return this.#items(value);
    if (isError(value)) return this.#fields(fieldsOf(value));
    if (value instanceof Set) return this.#items([...value]);
    if (value instanceof RegExp) return String(value);
    if (types.isBoxedPrimitive(value)) return this.plain(value.valueOf());
    if (value instanceof Map || value instanceof URLSearchParams || isHeaders(value)) return this.#pairs([...value]);
    // The fields of an HTTP request or response hold its headers as raw text, and lead to every other socket.
    if (value instanceof Stream) return `[${value.constructor.name}]`;
    // A promise, or a response of fetch, has no fields to show.
    if (Symbol.toStringTag in value && Object.keys(value).length === 0) return `[${String(value[Symbol.toStringTag])}]`;
    return this.#fields(value as Fields);
  }

  #fields(fields: Fields): Fields {
    let copy: Fields | undefined;
    // V8 reads fields faster in this form of loop than by Object.keys.
    for (const name in fields) {
      if (!Object.prototype.hasOwnProperty.call(fields, name)) continue;
      const value = fields[name];
      if (value === undefined) continue;
      this.#bytes += name.length;
      const plain = this.#mask.hides(name) ? masked : this.plain(value);
      if (plain !== value) (copy ??= { ...fields })[name] = plain;
    }
    return copy ?? fields;
  }

  #items(items: unknown[]): unknown[] {
    let copy: unknown[] | undefined;
    for (let i = 0; i < items.length; i++) {
      const item = items[i];
      const plain = this.plain(item);
      if (plain !== item) (copy ??= items.slice())[i] = plain;
    }
    return copy ?? items;
  }

  /** Pairs become an object unless that would lose some, as it would with keys that repeat or are objects. */
  #pairs(pairs: [unknown, unknown][]): unknown {
    const named = pairs.filter((pair): pair is [string | number, unknown] => ["string", "number"].includes(typeof pair[0]));
    const fields = Object.fromEntries(named);
    if (Object.keys(fields).length === pairs.length) return this.#fields(fields);
    return this.#items(pairs.map(([key, value]) => [key, typeof key === "string" && this.#mask.hides(key) ? masked : value]));
  }
}

/** Naming the global Headers would make Node load all of fetch in the middle of a step. */
function isHeaders(value: object): value is Iterable<[string, string]> {
  return Symbol.toStringTag in value && value[Symbol.toStringTag] === "Headers";
}

function isError(value: unknown): value is Error {
  return value instanceof Error || types.isNativeError(value);
}

function fieldsOf(error: Error): Fields {
  const { name, message, stack, cause, errors } = error as AggregateError;
  return { name, message, ...Object.fromEntries(Object.entries(error)), stack, cause, errors };
}

/** Spells what was thrown: its name and message, its stack, and the same for each of its causes. It never throws. */
export function describe(thrown: unknown, mask: Mask): string {
  const seen = new Set<unknown>();
  const spell = (error: unknown): string => {
    if (typeof error === "string") return error;
    if (!isError(error)) return encode(error, mask) ?? String(error);
    if (seen.has(error) || seen.size >= maxDepth) return "[circular]";
    seen.add(error);
    // Engines differ in what a stack begins with, and a message may have changed since.
    const stack = /(\n +at .*)+$/.exec((error.stack ?? "").slice(-20_000))?.[0] ?? "";
    const frames = stack.replace(stepFrame, "");
    const causes: unknown[] = error instanceof AggregateError ? error.errors.slice(0, maxErrorsListed) : [];
    if (error.cause !== undefined) causes.push(error.cause);
    const heading = error.message ? `${error.name}: ${error.message}` : error.name;
    return [heading + frames, ...causes.map(spell)].join("\nCaused by: ");
  };
  try {
    return spell(thrown);
  } catch {
    return "an error that cannot be read";
  }
}

/** Cuts the end off a text that has more than so many characters. */
export function clip(text: string, length: number): string {
  return text.length <= length ? text : `${text.slice(0, length)}…`;
}

/** Keeps both ends, since the cause of an error may be at either. */
export function clipMiddle(text: string, length: number): string {
  return text.length <= length ? text : clip(text, length / 2) + text.slice(-length / 2);
}
