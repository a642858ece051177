import { randomUUID } from "node:crypto";

import type { Connection } from "./connection.js";
import { ignore, Outage, pause, type Tell } from "./retry.js";
import type { ValkeyConnection } from "./valkey.js";

const lifetimeSeconds = 24 * 60 * 60;
/** Lets a pack gather, and a quick node close before its open is written. */
const lingerMs = 5;
/** What a pack is filled to, in characters. The workflows wait while one is put together. */
const packSize = 256 << 10;
/** A longer entry is written singly. At three bytes a character, this one still fits a pack's 4 MiB. */
const longestPacked = 1 << 20;

/** A run or a node, as the queue sees it. It waits there at most once, and is spelled as it is when its turn comes. */
export abstract class Queued {
  /** These five belong to the lane. The number rises along the queue, and is 0 outside it. */
  number = 0;
  size = 0;
  previous: Queued | undefined;
  next: Queued | undefined;
  /** Once a key has been written singly it stays so: a close in a pack would leave the open value in Valkey. */
  isSingle = false;

  abstract isOpen(): boolean;
  /** The key in Valkey, as a JSON string. */
  abstract quotedKey(): string;
  abstract json(): string;
}

export interface LaneContext {
  nats: Connection;
  valkey: ValkeyConnection;
  tell: Tell;
  maxEntries: number;
  maxBytes: number;
  closed: AbortSignal;
}

/** One SET, and how many entries it holds. */
interface Write {
  key: string;
  value: string;
  entries: number;
  onlyIfAbsent?: boolean;
}

/** Queues and writes one partition's entries, so that a stream that is down holds up no other. */
export class Lane {
  queued = 0;
  queuedBytes = 0;
  written = 0;
  dropped = 0;
  readonly outage: Outage;
  readonly #overflow: Outage;
  readonly #context: LaneContext;
  readonly #subject: string;
  #oldest: Queued | undefined;
  #newest: Queued | undefined;
  #pushed = 0;
  /** The write that is under way, and the number of its first entry. */
  #writing: { from: number; entries: number } | undefined;
  #isWorking = false;
  readonly #flushes: { through: number; resolve: () => void }[] = [];

  constructor(context: LaneContext, partition: number) {
    this.#context = context;
    this.#subject = partition === 0 ? "dag.log.commit" : `dag.log.commit.${partition}`;
    this.outage = new Outage(context.tell);
    this.#overflow = new Outage(context.tell);
  }

  /** Queues an entry that is new or has changed. */
  push(entry: Queued, size: number): void {
    if (this.#context.closed.aborted) {
      this.dropped++;
      return;
    }
    // A changed entry goes to the end, so that a run closes after its nodes. A flush would then no longer wait for it.
    if (entry.number > (this.#flushes.at(-1)?.through ?? 0)) this.#remove(entry);
    if (entry.number === 0) this.#append(entry);
    this.queuedBytes += size - entry.size;
    entry.size = size;
    while (this.#oldest && (this.queued > this.#context.maxEntries || this.queuedBytes > this.#context.maxBytes)) {
      this.#remove(this.#oldest);
      this.dropped++;
      this.#overflow.note(`the log's queue was full, and its oldest entries are dropped: ${this.dropped} so far`);
    }
    if (!this.#isWorking) {
      this.#isWorking = true;
      setTimeout(() => void this.#work(), lingerMs);
    }
  }

  /** Resolves when all that was pushed so far is written or dropped. */
  flushed(): Promise<void> {
    return new Promise((resolve) => {
      this.#flushes.push({ through: this.#pushed, resolve });
      this.#finishFlushes();
    });
  }

  /** Drops what waits. The context's signal has ended the write that was under way. */
  close(): void {
    this.dropped += this.queued + (this.#writing?.entries ?? 0);
    while (this.#oldest) this.#remove(this.#oldest);
    this.#writing = undefined;
    this.#finishFlushes();
  }

  #append(entry: Queued): void {
    entry.number = ++this.#pushed;
    entry.previous = this.#newest;
    if (this.#newest) this.#newest.next = entry;
    else this.#oldest = entry;
    this.#newest = entry;
    this.queued++;
  }

  #remove(entry: Queued): void {
    if (entry.previous) entry.previous.next = entry.next;
    else this.#oldest = entry.next;
    if (entry.next) entry.next.previous = entry.previous;
    else this.#newest = entry.previous;
    this.queued--;
    this.queuedBytes -= entry.size;
    entry.previous = entry.next = undefined;
    entry.number = entry.size = 0;
  }

  #finishFlushes(): void {
    const firstUnsettled = this.#writing?.from ?? this.#oldest?.number ?? Infinity;
    while (this.#flushes[0] && this.#flushes[0].through < firstUnsettled) this.#flushes.shift()?.resolve();
  }

  async #work(): Promise<void> {
    while (this.#oldest) {
      const from = this.#oldest.number;
      const write = isSingle(this.#oldest) ? this.#takeSingle(this.#oldest) : this.#takePack();
      this.#writing = { from, entries: write.entries };
      await this.#write(write).catch(ignore);
      if (this.#context.closed.aborted) return;
      this.written += write.entries;
      this.#writing = undefined;
      this.#finishFlushes();
      // Under a steady trickle, each entry would otherwise get a pack of its own.
      if (this.#flushes.length === 0 && this.#isRoomy()) await pause(lingerMs, this.#context.closed);
    }
    this.#isWorking = false;
  }

  #isRoomy(): boolean {
    return this.queuedBytes < Math.min(packSize, this.#context.maxBytes / 2) && this.queued < this.#context.maxEntries / 2;
  }

  #takeSingle(entry: Queued): Write {
    // A SET that timed out may still arrive, after a later value. With NX it changes nothing.
    const onlyIfAbsent = entry.isOpen() && !entry.isSingle;
    entry.isSingle = true;
    this.#remove(entry);
    return { key: JSON.parse(entry.quotedKey()) as string, value: entry.json(), entries: 1, onlyIfAbsent };
  }

  #takePack(): Write {
    const pack = { key: `dag:log:${randomUUID()}:pack`, value: "", entries: 0 };
    for (let entry = this.#oldest; entry && !isSingle(entry); entry = this.#oldest) {
      if (pack.entries > 0 && pack.value.length + entry.size > packSize) break;
      pack.value += `${entry.quotedKey()} ${entry.json()}\n`;
      pack.entries++;
      this.#remove(entry);
    }
    return pack;
  }

  /** Repeats the same SET, so that one which timed out and arrived all the same leaves no second pack behind. */
  async #write({ key, value, onlyIfAbsent }: Write): Promise<void> {
    const { nats, valkey, closed } = this.#context;
    const bytes = Buffer.from(value);
    await this.outage.retry("write the log to Valkey", closed, () =>
      valkey.call((kv) => (onlyIfAbsent ? kv.set(key, bytes, "EX", lifetimeSeconds, "NX") : kv.set(key, bytes, "EX", lifetimeSeconds))),
    );
    await this.outage.retry("announce the log", closed, () => nats.publish(this.#subject, JSON.stringify({ keys: [key] })));
  }
}

function isSingle(entry: Queued): boolean {
  return entry.isSingle || entry.size > longestPacked;
}
