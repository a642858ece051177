import { headers, Match } from "@nats-io/transport-node";
import type { Msg, MsgHdrs, NatsConnection } from "@nats-io/transport-node";

import type { Schemas } from "./generated.js";
import { parse, stringify } from "./json.js";
import type { RunOptions } from "./run.js";

export type ActiveSet = Schemas["ActiveTriggersReply"];
export type Trigger = ActiveSet["items"][number];

/** A firing is finished when its handler has returned. If that throws, a durable trigger's firing comes again. */
export type Handler = (firing: Firing) => unknown;

/** One event that matched one trigger, or one time of a trigger's schedule. */
export interface Firing {
  trigger: Trigger;
  /** The same each time that a durable trigger's firing is delivered. A best-effort trigger's has none. */
  id: string | undefined;
  /** Counts the deliveries from 1. */
  attempt: number;
  /** How many triggers in a row have led here, this one included. */
  hops: number;
  subject: string;
  headers: MsgHdrs;
  /** The event's body as JSON, or null if it is none. */
  readonly data: unknown;
  bytes: Uint8Array;
  /** Gives a run an id of this delivery's own, the trigger's params, and the labels that link it to both. */
  runOptions: RunOptions & Required<Pick<RunOptions, "labels">>;
  /** Aborts when a stopping runtime has run out of time. */
  signal: AbortSignal;
  /**
   * Publishes an event that carries the hop count, which ends a loop of triggers. Bytes and strings go as they are, and
   * anything else as JSON. The firing is finished only once NATS has the event.
   */
  publish(subject: string, data?: unknown, headers?: Record<string, string>): void;
}

/** The Dag-Hops from which an event fires nothing. */
export const maxHops = 16;

/** nats.js throws on a header name that other clients send, such as one with a space. */
export function headersOf(message: Msg): MsgHdrs {
  try {
    return message.headers ?? headers();
  } catch {
    throw new Error("the event has a header whose name nats.js cannot read");
  }
}

export function hopsOf(eventHeaders: MsgHdrs): number {
  const counts = eventHeaders.values("Dag-Hops", Match.IgnoreCase).filter((text) => /^\+?\d+$/.test(text));
  return Math.max(0, ...counts.map(Number));
}

type Delivery = Pick<Firing, "trigger" | "id" | "attempt" | "hops" | "subject" | "headers" | "signal"> & { runId?: string };

/** Calls the handler, and then makes sure of what it published: nats.js discards what it is given during an outage. */
export async function fire(nats: NatsConnection, handler: Handler, message: Msg, { runId, ...delivery }: Delivery): Promise<void> {
  const { trigger, id, hops } = delivery;
  const arrivals: Promise<boolean>[] = [];
  let data: unknown;
  await handler({
    ...delivery,
    bytes: message.data,
    get data() {
      try {
        return (data ??= parse(message.string()));
      } catch {
        return null;
      }
    },
    runOptions: { id: runId, params: trigger.params, labels: { trigger: trigger.id, firing: id } },
    publish(subject, body = "", extra = {}) {
      const eventHeaders = headers();
      for (const [name, value] of Object.entries(extra)) eventHeaders.set(name, value);
      eventHeaders.set("Dag-Hops", String(hops), Match.IgnoreCase);
      nats.publish(subject, typeof body === "string" || body instanceof Uint8Array ? body : stringify(body), { headers: eventHeaders });
      arrivals.push(nats.flush().then(() => true, () => false));
    },
  });
  if ((await Promise.all(arrivals)).includes(false)) throw new Error("the connection to NATS was lost before it had the events published");
}
