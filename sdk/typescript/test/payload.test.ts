import assert from "node:assert/strict";
import { IncomingMessage } from "node:http";
import { Socket } from "node:net";
import { test } from "node:test";

import { Encoder } from "#internal/entry";
import { parse, stringify } from "#internal/json";
import { Mask } from "#internal/mask";

const encoder = new Encoder(new Mask(), undefined);
const recorded = (value: unknown) => encoder.payload("input", value);

test("values that JSON would lose or refuse are recorded", () => {
  const loop: Record<string, unknown> = { name: "a" };
  loop.self = [loop];
  const shared = { n: 1 };
  const cases: [unknown, string][] = [
    [undefined, ""],
    [null, "null"],
    [() => 1, ""],
    [{ id: 12345678901234567890n, ids: [-1n] }, `{"id":12345678901234567890,"ids":[-1]}`],
    [[NaN, Infinity, -Infinity, undefined], `["NaN","Infinity","-Infinity",null]`],
    [loop, `{"name":"a","self":["[circular]"]}`],
    [[shared, shared], `[{"n":1},{"n":1}]`],
    [new Map([["a", 1n]]), `{"a":1}`],
    [new Map([[{ k: 1 }, 2]]), `[[{"k":1},2]]`],
    [new Set([1, NaN]), `[1,"NaN"]`],
    [[new Date(0), new Date(NaN), /a+/g, Object(2n)], `["1970-01-01T00:00:00.000Z",null,"/a+/g",2]`],
    [[Buffer.from("hunter2"), new Float64Array(2), new ArrayBuffer(3)], `["[7 bytes]","[16 bytes]","[3 bytes]"]`],
    [[Promise.resolve(), new Response("body")], `["[Promise]","[Response]"]`],
    ["line\nbreak \ud800", `"line\\nbreak \\ud800"`],
  ];
  for (const [value, json] of cases) assert.equal(recorded(value), json);
});

test("a secret is masked wherever it sits, and the workflow's own value stays", () => {
  class Account {
    dbPassword = "hunter2";
  }
  const payload = {
    deep: [{ "X-API-Key": { nested: "hunter2" }, tokens: 3 }],
    instance: new Account(),
    bare: Object.assign(Object.create(null), { token: "hunter2" }) as unknown,
    map: new Map<unknown, string>([["client_secret", "hunter2"], [{}, "kept"]]),
    headers: new Headers({ Authorization: "hunter2" }),
    query: new URLSearchParams("access_token=hunter2&a=1&a=2"),
    custom: { toJSON: () => ({ password: "hunter2" }) },
    callable: Object.assign(() => 1, { toJSON: () => ({ password: "hunter2" }) }),
    error: Object.assign(new Error("refused", { cause: { cookie: "hunter2" } }), { config: { apiKey: "hunter2" } }),
    response: Object.assign(new IncomingMessage(new Socket()), { rawHeaders: ["Set-Cookie", "hunter2"] }),
    odd: JSON.parse(`{"__proto__":{"password":"hunter2"}}`) as unknown,
  };
  const json = recorded(payload);
  assert.doesNotMatch(json, /hunter2/);
  assert.equal(json.match(/\[masked\]/g)?.length, 10);
  assert.match(json, /"tokens":3/);
  assert.equal(payload.instance.dbPassword, "hunter2");
  assert.deepEqual(payload.deep[0]?.["X-API-Key"], { nested: "hunter2" });
  assert.throws(() => new Mask(["a,b"]), /"a,b" is no field name/);
});

test("a payload that cannot be read or held is replaced by the reason", () => {
  let doubled: unknown = "x".repeat(1000);
  for (let i = 0; i < 60; i++) doubled = [doubled, doubled];
  assert.match(recorded(doubled), /^\{"notRecorded":".*do not fit an entry"\}$/);
  const broken = {
    get field(): never {
      throw new Error("not loaded");
    },
  };
  assert.equal(recorded(broken), `{"notRecorded":"Error: not loaded"}`);
  let deep: unknown = 1;
  for (let i = 0; i < 100_000; i++) deep = [deep];
  assert.match(recorded(deep), /^\[{200}"\[too deep\]"\]{200}$/);
});

test("an error keeps its stack and its causes", () => {
  const root = new AggregateError([new RangeError("first"), "second"], "");
  const error = new TypeError("charge failed", { cause: root });
  root.cause = error;
  const text = encoder.errorText(error);
  assert.match(text, /^TypeError: charge failed\n\s+at .*payload\.test/);
  assert.deepEqual(text.match(/^Caused by: .*/gm)?.map((line) => line.slice(11)), ["AggregateError", "RangeError: first", "second", "[circular]"]);
  assert.equal(encoder.errorText({ status: 401, token: "hunter2" }), `{"status":401,"token":"[masked]"}`);
  const stack = "Error\n    at a (/shop.js:1:1)\n    at perform (/node_modules/rp-dag/dist/run.js:1:1)";
  assert.equal(encoder.errorText(Object.assign(new Error("changed"), { stack })), "Error: changed\n    at a (/shop.js:1:1)");
  assert.equal(encoder.errorText(undefined), "undefined");
  assert.match(encoder.errorText(`start${"x".repeat(1 << 20)}end`), /^startx{131067}…x{131069}end$/);

  const asPayload = JSON.parse(recorded(new Error("outer", { cause: new Error("inner") }))) as Error & { cause: Error };
  assert.deepEqual([asPayload.name, asPayload.message, asPayload.cause.message], ["Error", "outer", "inner"]);
  assert.match(asPayload.stack ?? "", /payload\.test/);
});

test("redact hides more, and nothing is recorded of a value on which it fails", () => {
  const redacting = new Encoder(new Mask(), (field, value) => {
    if (field === "result") throw new Error(`cannot redact ${JSON.stringify(value)}`);
    return field === "error" ? String(value).replace(/\d{4}/, "****") : Object.assign(value as object, { card: "****" });
  });
  const input = { card: "4242", token: "t" };
  assert.equal(redacting.payload("input", input), `{"card":"****","token":"[masked]"}`);
  assert.equal(input.card, "4242");
  assert.equal(redacting.errorText("card 4242"), "card ****");
  assert.equal(redacting.payload("result", input), `{"notRecorded":"redact threw or returned no JSON"}`);
  assert.equal(redacting.payloadsOmitted, 1);
});

test("integers keep every digit in both directions", () => {
  const json = `{"long":-9007199254740993,"safe":9007199254740991,"text":"\\" 90071992547409930","fraction":0.12345678901234566}`;
  const value = { long: -9007199254740993n, safe: 9007199254740991, text: `" 90071992547409930`, fraction: 0.12345678901234566 };
  assert.deepEqual(parse(json), value);
  assert.equal(stringify(value), json);
  assert.throws(() => parse("00000000000000000001"), SyntaxError);
});
