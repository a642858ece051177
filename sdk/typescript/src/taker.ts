import { createInbox } from "@nats-io/transport-node";
import type { Msg, NatsConnection, Status, Subscription } from "@nats-io/transport-node";

import type { ActiveSet } from "./firing.js";
import { ignore, messageOf } from "./retry.js";

const nanosPerMs = 1_000_000;
/** How long the server keeps a request for firings, and how much longer its silence is borne. */
const pullLifeMs = 10_000;
const graceMs = 2000;
// A taker asks for one firing at a time, so that an idle replica gets the next. It asks for twice as many, up to
// largestPull, only while all of a pull are handled within quickPullMs and are smaller than lightPullBytes together.
const largestPull = 128;
const quickPullMs = 100;
const lightPullBytes = 1 << 20;

/** The latest request for firings. */
interface Pull {
  size: number;
  outstanding: number;
  bytes: number;
  overdueAt: number;
  firstAt?: number;
}

const noPull = (): Pull => ({ size: 0, outstanding: 0, bytes: 0, overdueAt: 0 });

export interface TakerOwner {
  /** Resolves with the answer to the firing, and never rejects. */
  handle(firing: Msg): Promise<string>;
  /** Says why the firings cannot be taken, or with undefined that they can. */
  noteFailure(why: string | undefined): void;
}

export const ack = "+ACK";

export function nak(delayMs?: number): string {
  return delayMs === undefined ? "-NAK" : `-NAK {"delay":${delayMs * nanosPerMs}}`;
}

/**
 * Reads either form of the subject on which a firing is acknowledged. Unlike the attempt, the consumer's sequence does
 * not start again with an operator's retry.
 */
export function deliveryOf(firing: Msg): { attempt: number; sequence: number } {
  const tokens = firing.reply?.split(".") ?? [];
  const [attempt, , sequence] = tokens.slice(tokens.length === 9 ? 4 : 6);
  return { attempt: Number(attempt) || 1, sequence: Number(sequence) };
}

/**
 * Pulls the firings of one durable trigger, and keeps each alive until it is answered.
 *
 * It makes its own pull requests, because the JetStream library prefetches out of sight: those firings could be neither
 * kept alive behind a slow handler, nor left to other replicas.
 */
export class Taker {
  /** Resolves when the taker has left, and has answered all that it held. */
  readonly finished: Promise<void>;
  readonly #nats: NatsConnection;
  readonly #subject: string;
  readonly #owner: TakerOwner;
  readonly #inbox: Subscription;
  readonly #waiting: Msg[] = [];
  readonly #handling = new Set<Msg>();
  #limit = 0;
  #pull = noPull();
  #largest = largestPull;
  /** True while the consumer is known to answer. */
  #isReached = false;
  #misses = 0;
  #isLeaving = false;
  #ticker: NodeJS.Timeout | undefined;
  #finish = ignore;

  constructor(nats: NatsConnection, subject: string, inboxPrefix: string | undefined, owner: TakerOwner) {
    this.#nats = nats;
    this.#subject = subject;
    this.#owner = owner;
    this.finished = new Promise((resolve) => (this.#finish = resolve));
    this.#inbox = nats.subscribe(createInbox(inboxPrefix), {
      callback: (error, message) => {
        if (error) owner.noteFailure(messageOf(error));
        else this.#receive(message);
      },
    });
    void this.#inbox.closed.then(() => {
      this.#isLeaving = true;
      this.#advance();
    });
  }

  /** Applies a fetched set. The first call starts the pulling. */
  configure(concurrency: number, delivery: ActiveSet["delivery"]): void {
    this.#limit = concurrency;
    this.#ticker ??= setInterval(() => this.#tick(), Math.min(Math.max((delivery?.ackWaitMs ?? Infinity) / 4, 10), 1000));
    this.#advance();
  }

  /** Asks for no more firings. Those that have arrived are still handled, or handed back. */
  leave(): void {
    this.#isLeaving = true;
    this.#inbox.drain().catch(ignore);
  }

  /** Leaves without waiting for a NATS that may be gone, and hands back the firings whose turn has not come. */
  abandon(): void {
    this.#inbox.unsubscribe();
    for (const firing of this.#waiting.splice(0)) this.#send(firing.reply, nak());
  }

  noteStatus(status: Status): void {
    if (status.type === "reconnect") {
      this.#isReached = false;
      this.#pull = noPull();
      this.#advance();
    }
    if (status.type === "error" && "subject" in status.error && status.error.subject === this.#subject) {
      this.#owner.noteFailure(`NATS does not permit publishing on ${this.#subject}`);
    }
  }

  #receive(message: Msg): void {
    const { code, description } = (message.reply ? undefined : message.headers) ?? { code: 0, description: "" };
    if (message.reply) {
      this.#pull.firstAt ??= performance.now();
      this.#pull.outstanding = Math.max(this.#pull.outstanding - 1, 0);
      this.#pull.bytes += message.data.length;
      this.#waiting.push(message);
    } else if (code === 404 || code === 408) {
      this.#pull = noPull();
    } else if (description.includes("MaxRequestBatch") && this.#pull.size > 1) {
      this.#largest = this.#pull.size >> 1;
      this.#pull = noPull();
    } else {
      // The next tick asks again.
      this.#miss(`NATS answers ${code} ${description || "No Responders"}`);
      this.#pull = { ...noPull(), outstanding: 1 };
      return;
    }
    if (!this.#isReached) this.#owner.noteFailure(undefined);
    this.#isReached = true;
    this.#misses = 0;
    this.#advance();
  }

  /** One miss is no failure: a new consumer may be missing for a moment. */
  #miss(why: string): void {
    this.#isReached = false;
    if (++this.#misses > 1 && !this.#isLeaving) this.#owner.noteFailure(why);
  }

  /** Takes whichever step the state allows. */
  #advance(): void {
    while (this.#handling.size < this.#limit) {
      const firing = this.#waiting.shift();
      if (!firing) break;
      void this.#handle(firing);
    }
    if (this.#inbox.isClosed() && this.#handling.size === 0) {
      clearInterval(this.#ticker);
      this.#finish();
    } else if (!this.#isLeaving && this.#pull.outstanding === 0 && this.#handling.size < this.#limit) {
      this.#sendPull();
    }
  }

  async #handle(firing: Msg): Promise<void> {
    this.#handling.add(firing);
    this.#send(firing.reply, await this.#owner.handle(firing));
    this.#handling.delete(firing);
    this.#advance();
  }

  #sendPull(): void {
    const last = this.#pull;
    const now = performance.now();
    const wasQuick = now - (last.firstAt ?? -Infinity) < quickPullMs && last.bytes < lightPullBytes;
    const size = this.#isReached ? Math.min(Math.max(wasQuick ? last.size * 2 : last.size >> 1, 1), this.#largest) : 1;
    // A pull that does not wait is answered at once, so silence soon shows that something is missing.
    const request = this.#isReached ? { batch: size, expires: pullLifeMs * nanosPerMs } : { batch: size, no_wait: true };
    this.#pull = { size, outstanding: size, bytes: 0, overdueAt: now + graceMs + (this.#isReached ? pullLifeMs : 0) };
    this.#send(this.#subject, JSON.stringify(request), this.#inbox.getSubject());
  }

  /** Tells the server of the firings that are held, and gives up a pull that the server no longer has. */
  #tick(): void {
    for (const firing of [...this.#handling, ...this.#waiting]) this.#send(firing.reply, "+WPI");
    if (this.#pull.outstanding === 0 || performance.now() < this.#pull.overdueAt) return;
    if (this.#pull.size > 0) this.#miss(`no answer on ${this.#subject}`);
    this.#pull = noPull();
    this.#advance();
  }

  /** Needs no confirmation: a firing whose answer is lost comes again, and a pull that is lost becomes overdue. */
  #send(subject: string | undefined, body: string, reply?: string): void {
    try {
      if (subject) this.#nats.publish(subject, body, { reply });
    } catch {
      // The connection is closing.
    }
  }
}
