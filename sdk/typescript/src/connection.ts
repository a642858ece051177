import { randomUUID } from "node:crypto";

import { connect, errors, headers } from "@nats-io/transport-node";
import type { Msg, NatsConnection, NodeConnectionOptions, Status } from "@nats-io/transport-node";

import { type Commands, commandSubjects, type Queries, type Schemas } from "./generated.js";
import { parse, stringify } from "./json.js";
import { endsWithin, ignore, messageOf, Outage, type Tell } from "./retry.js";

/** URLs with commas between them, the options of nats.js, or a connection that stays yours to close. */
export type NatsSource = string | NodeConnectionOptions | NatsConnection;

export interface CallOptions {
  /** How long to wait for the answer: 30 s unless set. */
  timeoutMs?: number;
}

type Refusal = NonNullable<Schemas["Error"]["error"]>;

/** Why a query or a command failed. With the code "queued", the stream has the command and a worker will carry it out. */
export class DagError extends Error {
  override readonly name = "DagError";
  readonly code: Refusal["code"] | "queued";

  constructor(code: DagError["code"], message: string) {
    super(message);
    this.code = code;
  }
}

const defaultTimeoutMs = 30_000;
const publishTimeoutMs = 2000;
const publishRetryMs = 250;
const firstResendMs = 1000;

/** The connection to NATS. It is made in the background, and outlasts any outage. */
export class Connection {
  /** Resolves at the first contact, and rejects if close comes before that. */
  readonly opened: Promise<NatsConnection>;
  readonly watchers = new Set<(status: Status) => void>();
  readonly #closing = new AbortController();
  readonly #outage: Outage;
  readonly #isOwn: boolean;
  #nats: NatsConnection | undefined;

  constructor(tell: Tell, source: NatsSource = process.env.RPDAG_NATS || "nats://127.0.0.1:4222") {
    this.#outage = new Outage(tell);
    const isGiven = typeof source === "object" && "publish" in source;
    this.#isOwn = !isGiven;
    this.opened = isGiven ? Promise.resolve(source) : this.#dial(typeof source === "string" ? optionsOf(source) : source);
    this.opened.then((nats) => this.#watch(nats)).catch(ignore);
  }

  #dial(options: NodeConnectionOptions): Promise<NatsConnection> {
    const lasting = { maxReconnectAttempts: -1, ignoreAuthErrorAbort: true, reconnectTimeWait: 500, pingInterval: 10_000 };
    return this.#outage.retry("connect to NATS", this.#closing.signal, () => connect({ ...lasting, ...options }));
  }

  async #watch(nats: NatsConnection): Promise<void> {
    this.#nats = nats;
    if (this.#closing.signal.aborted) return this.close();
    for await (const status of nats.status()) {
      for (const watcher of this.watchers) watcher(status);
    }
  }

  async close(): Promise<void> {
    this.#closing.abort();
    this.watchers.clear();
    if (this.#isOwn && this.#nats) {
      await endsWithin(publishTimeoutMs, this.#nats.flush());
      await this.#nats.close();
    }
  }

  async query<Name extends keyof Queries>(
    name: Name,
    request: Queries[Name]["request"],
    { timeoutMs = defaultTimeoutMs }: CallOptions = {},
  ): Promise<Queries[Name]["reply"]> {
    const reply = await this.#request(`dag.query.${name}`, stringify(request), timeoutMs, true);
    if (reply.headers?.has("Nats-Service-Error-Code")) {
      const { code, message } = reply.json<{ error: Refusal }>().error;
      throw new DagError(code, message);
    }
    return parse(reply.string()) as Queries[Name]["reply"];
  }

  /** Resends the same requestId until the outcome comes: nothing stores an outcome, and the worker applies an id once. */
  async command<Name extends keyof Commands>(
    name: Name,
    request: Commands[Name]["request"],
    { timeoutMs = defaultTimeoutMs }: CallOptions = {},
  ): Promise<Commands[Name]["reply"]> {
    const deadline = performance.now() + timeoutMs;
    const within = (ms: number) => Math.max(1, Math.min(ms, deadline - performance.now()));
    const requestId = request.requestId ?? randomUUID();
    if (!/^[\w-]{1,128}$/.test(requestId)) throw new DagError("bad_request", "requestId must be 1 to 128 characters of A-Za-z0-9_-");
    const body = stringify({ ...request, requestId });
    const nats = await this.#reach(timeoutMs);
    if (nats.isClosed()) throw new DagError("unavailable", "the connection to NATS is closed");
    const outcomes = nats.subscribe(`dag.results.${requestId}`, { max: 1 });
    const first = outcomes[Symbol.asyncIterator]().next();
    // A subscription that NATS refuses ends at once, which must not hasten the resends.
    const answered = first.then(({ done }) => (done ? never() : undefined), never);
    let unanswered: DagError | undefined;
    try {
      for (let resendMs = firstResendMs; !unanswered || performance.now() < deadline - 1; ) {
        let waitMs = publishRetryMs;
        try {
          await this.publish(commandSubjects[name], body, within(publishTimeoutMs));
          unanswered = new DagError("queued", "queued: the stream has the command, but no worker has answered yet");
          waitMs = resendMs;
          resendMs *= 2;
        } catch (error) {
          if (!(error instanceof DagError) || error.code === "too_large") throw error;
          unanswered ??= error;
        }
        if (await endsWithin(within(waitMs), answered)) return outcomeOf((await first).value as Msg) as Commands[Name]["reply"];
      }
      throw unanswered;
    } finally {
      outcomes.unsubscribe();
    }
  }

  /** Resolves once a stream has stored the message. It sets no Nats-Msg-Id, or the stream would drop a resend. */
  async publish(subject: string, body: string, timeoutMs = publishTimeoutMs): Promise<void> {
    const reply = await this.#request(subject, body, timeoutMs, false);
    const ack = reply.data.length > 0 ? reply.json<{ stream?: string; error?: { description: string } }>() : {};
    if (ack.error || !ack.stream) {
      throw new DagError("unavailable", `no stream confirmed the message on ${subject}: ${ack.error?.description ?? "another answered"}`);
    }
  }

  async #reach(timeoutMs: number): Promise<NatsConnection> {
    if (!this.#nats) await endsWithin(timeoutMs, this.opened);
    if (!this.#nats) throw new DagError("unavailable", this.#outage.message ?? "not connected to NATS");
    return this.#nats;
  }

  async #request(subject: string, body: string, timeoutMs: number, isQuery: boolean): Promise<Msg> {
    const deadline = performance.now() + timeoutMs;
    const nats = await this.#reach(timeoutMs);
    const timeout = Math.max(1, Math.ceil(deadline - performance.now()));
    const options = { timeout, headers: isQuery ? headers() : undefined };
    options.headers?.set("Dag-Timeout", String(timeout));
    try {
      return await nats.request(subject, body, options);
    } catch (error) {
      if (messageOf(error).includes("max_payload")) {
        throw new DagError("too_large", `the message has ${Buffer.byteLength(body)} bytes, which is more than the NATS server takes`);
      }
      if (error instanceof errors.RequestError && error.isNoResponders()) {
        throw new DagError("unavailable", isQuery ? `no rp-dag worker answers on ${subject}` : `no stream takes ${subject}`);
      }
      throw new DagError("unavailable", `no answer on ${subject}: ${messageOf(error)}`);
    }
  }
}

function never(): Promise<never> {
  return new Promise(ignore);
}

function outcomeOf(message: Msg): unknown {
  const outcome = parse(message.string()) as Schemas["Refusal"];
  if (outcome.error) throw new DagError(outcome.error.code, outcome.error.message);
  return outcome;
}

/** nats.js passes over the credentials and the tls:// of a URL, which the worker's --nats obeys. */
function optionsOf(list: string): NodeConnectionOptions {
  const urls = list.split(",").map((text) => {
    const url = text.includes("://") ? text.trim() : `nats://${text.trim()}`;
    if (!URL.canParse(url)) throw new TypeError("nats: give a URL such as nats://host:4222, with any password percent-encoded");
    return new URL(url);
  });
  const options: NodeConnectionOptions = { servers: urls.map((url) => url.host) };
  if (urls.some((url) => url.protocol === "tls:")) options.tls = {};
  const login = urls.find((url) => url.username);
  if (!login) return options;
  const user = decodeURIComponent(login.username);
  return login.password ? { ...options, user, pass: decodeURIComponent(login.password) } : { ...options, token: user };
}
