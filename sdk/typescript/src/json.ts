// JSON whose integers keep every digit, as the worker's do. JSON.parse would round an id beyond 2^53 to another id.
import { randomUUID } from "node:crypto";

// A BigInt passes through the built-in functions as a string that begins with this mark.
const mark = randomUUID();
const markedDigits = new RegExp(`"${mark}(-?\\d+)"`, "g");
const stringOrNumber = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

export function markBigInt(value: bigint): string {
  return mark + value.toString();
}

export function unmarkBigInts(json: string): string {
  return json.replace(markedDigits, "$1");
}

/** JSON.stringify, with a BigInt as its digits. */
export function stringify(value: unknown): string {
  return unmarkBigInts(JSON.stringify(value, (_, part: unknown) => (typeof part === "bigint" ? markBigInt(part) : part)));
}

/** JSON.parse, with an integer that a number cannot hold as a BigInt. */
export function parse(json: string): unknown {
  if (!/\d{16}/.test(json)) return JSON.parse(json);
  const isLong = (token: string) => /^-?[1-9]\d{15,}$/.test(token) && !Number.isSafeInteger(Number(token));
  const marked = json.replace(stringOrNumber, (token) => (isLong(token) ? `"${mark}${token}"` : token));
  return JSON.parse(marked, (_, part: unknown) =>
    typeof part === "string" && part.startsWith(mark) ? BigInt(part.slice(mark.length)) : part,
  );
}
