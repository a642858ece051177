import type { Msg, NatsConnection, Subscription } from "@nats-io/transport-node";

import { type ActiveSet, fire, type Handler, headersOf, hopsOf, maxHops, type Trigger } from "./firing.js";
import { clip } from "./payload.js";
import { ignore, Outage, type Tell } from "./retry.js";
import { ack, deliveryOf, nak, Taker } from "./taker.js";

/** How long an old topic is still heard. The server drops an event that it routed to a subscription that ends first. */
const topicOverlapMs = 1000;
/** Bounds the best-effort events that wait behind a slow handler. Each counts for more than its body. */
const maxBacklogBytes = 64 << 20;
const eventOverheadBytes = 512;

export interface ListenerContext {
  nats: NatsConnection;
  handler: Handler;
  tell: Tell;
  /** Aborts when a stopping server has run out of time. */
  signal: AbortSignal;
  pullPrefix: string;
  inboxPrefix: string | undefined;
  /** Resolves once the set has been fetched after the latest announcement or reconnect, or that has failed. */
  current(): Promise<void>;
  /** Has a stopping server wait for the work. */
  track(work: Promise<unknown>): void;
  noteFailure(trigger: string, why: string | undefined): void;
  /** Spells an error as the log would, so that the same is hidden. */
  errorText(error: unknown): string;
}

/** Reports whether NATS delivers the subject to the topic, in which * is one token and a final > one or more. */
function matches(topic: string, subject: string): boolean {
  const wanted = topic.split(".");
  const tokens = subject.split(".");
  const fits = wanted.at(-1) === ">" ? tokens.length >= wanted.length : tokens.length === wanted.length;
  return fits && wanted.every((token, i) => token === "*" || token === ">" || token === tokens[i]);
}

/** Receives the events or firings of one trigger for as long as that stays enabled. */
export class Listener {
  /** The trigger as it is now, or undefined once it is off. */
  trigger: Trigger | undefined;
  taker: Taker | undefined;
  readonly #id: string;
  readonly #context: ListenerContext;
  readonly #overflow: Outage;
  #delivery: ActiveSet["delivery"];
  #consumer: string | undefined;
  #subscription: Subscription | undefined;
  /** That one, and those to former topics, which end shortly. */
  readonly #subscriptions = new Set<Subscription>();
  /** Calls take turns, also while an old and a new topic, or a topic and a consumer, are both heard. */
  #turn: Promise<unknown> = Promise.resolve();
  #backlogBytes = 0;

  constructor(id: string, context: ListenerContext) {
    this.#id = id;
    this.#context = context;
    this.#overflow = new Outage(context.tell);
  }

  /** Changes the subscription and the taker to fit the trigger. It reports whether it has subscribed. */
  follow(trigger: Trigger, delivery: ActiveSet["delivery"]): boolean {
    this.#delivery = delivery;
    if (trigger.consumer !== this.#consumer) {
      this.taker?.leave();
      this.#consumer = trigger.consumer;
      this.taker = trigger.consumer ? this.#startTaker(trigger.consumer) : undefined;
    }
    this.taker?.configure(trigger.concurrency ?? 1, delivery);
    if (trigger.durable) {
      // The events that have arrived may be from before the worker kept them.
      this.#drain();
      return false;
    }
    if (this.#subscription?.getSubject() === trigger.topic && !this.#subscription.isClosed()) return false;
    this.#subscribe(trigger.topic);
    return true;
  }

  /** Once the server has answered, a subscription that is still there was not refused. */
  confirm(): void {
    if (this.#subscription && !this.#subscription.isClosed()) this.#context.noteFailure(this.#id, undefined);
  }

  /** Leaves new events to the other replicas. */
  leave(): void {
    this.#drain();
    this.taker?.leave();
  }

  abandon(): void {
    for (const subscription of this.#subscriptions) subscription.unsubscribe();
    this.taker?.abandon();
  }

  #drain(): void {
    for (const subscription of this.#subscriptions) subscription.drain().catch(ignore);
    this.#subscription = undefined;
  }

  /** Joins the new topic before it leaves the old. Both are in one queue group, so an event that matches both comes once. */
  #subscribe(topic: string): void {
    const old = this.#subscription;
    const subscription = this.#context.nats.subscribe(topic, {
      queue: `dag-${this.#id}`,
      callback: (error, event) => {
        if (error) this.#context.noteFailure(this.#id, `subscribe to ${topic} for trigger ${this.#id}: NATS does not permit it`);
        else this.#receive(event);
      },
    });
    this.#subscription = subscription;
    this.#subscriptions.add(subscription);
    this.#context.track(subscription.closed.then(() => this.#subscriptions.delete(subscription)));
    if (old) setTimeout(() => void old.drain().catch(ignore), topicOverlapMs).unref();
  }

  #startTaker(consumer: string): Taker {
    const context = this.#context;
    const taker = new Taker(context.nats, context.pullPrefix + consumer, context.inboxPrefix, {
      handle: (firing) => {
        const handle = () => this.#handleFiring(firing, consumer);
        return (this.trigger?.concurrency ?? 1) > 1 ? handle() : this.#inTurn(handle);
      },
      noteFailure: (why) => {
        if (this.trigger?.consumer === consumer) context.noteFailure(this.#id, why && `take the firings of trigger ${this.#id}: ${why}`);
      },
    });
    context.track(taker.finished);
    return taker;
  }

  #inTurn<T>(call: () => Promise<T>): Promise<T> {
    const result = this.#turn.then(call);
    this.#turn = result;
    return result;
  }

  #receive(event: Msg): void {
    const bytes = event.data.length + eventOverheadBytes;
    if (this.#backlogBytes + bytes > maxBacklogBytes) {
      this.#overflow.note(`events of trigger ${this.#id} are dropped: its handler is too slow, and it is not durable`);
      return;
    }
    this.#backlogBytes += bytes;
    this.#context.track(this.#inTurn(() => this.#handleEvent(event)).then(() => (this.#backlogBytes -= bytes)));
  }

  /** Judges an event by the trigger as it is when the handler is free, so that switching it off stops those that wait. */
  async #handleEvent(event: Msg): Promise<void> {
    const { nats, handler, signal, tell } = this.#context;
    await this.#context.current();
    const { trigger } = this;
    // A trigger that has gained a condition leaves its events to the worker, which alone can judge them.
    if (!trigger || signal.aborted || trigger.when || !matches(trigger.topic, event.subject)) return;
    try {
      const headers = headersOf(event);
      const hops = hopsOf(headers);
      if (hops < maxHops) {
        await fire(nats, handler, event, { trigger, id: undefined, attempt: 1, hops: hops + 1, subject: event.subject, headers, signal });
        return;
      }
      const loop = "do triggers fire each other in a loop?";
      tell(new Error(`an event on ${event.subject} has made ${hops} hops and does not fire trigger ${this.#id}: ${loop}`));
    } catch (error) {
      this.#tellFailure(error);
    }
  }

  /** Returns the answer to a firing. One whose trigger has been switched off meanwhile is handed back. */
  async #handleFiring(firing: Msg, consumer: string): Promise<string> {
    const { nats, handler, signal } = this.#context;
    await this.#context.current();
    const { trigger } = this;
    if (trigger?.consumer !== consumer || signal.aborted) return nak();
    const { attempt, sequence } = deliveryOf(firing);
    let id: string | undefined;
    try {
      const headers = headersOf(firing);
      headers.delete("Nats-Msg-Id");
      id = headers.get("Dag-Firing-Id");
      const subject = headers.get("Dag-Subject");
      await fire(nats, handler, firing, { trigger, id, runId: `${id}.${sequence}`, attempt, hops: hopsOf(headers), subject, headers, signal });
      return ack;
    } catch (error) {
      const text = this.#tellFailure(error);
      if (id && !nats.isClosed() && !nats.isDraining()) nats.publish("dag.triggers.errors", JSON.stringify({ firing: id, error: text }));
      return nak(this.#delivery?.pausesMs[attempt - 1]);
    }
  }

  /** Returns the error's text without its stack. */
  #tellFailure(error: unknown): string {
    const text = clip(this.#context.errorText(error).replace(/\n +at .*/g, ""), 500);
    this.#context.tell(new Error(`the handler of trigger ${this.#id}: ${text}`, { cause: error }));
    return text;
  }
}
