import { randomUUID } from "node:crypto";
import { setMaxListeners } from "node:events";
import { hostname } from "node:os";
import { basename } from "node:path";

import type { NatsConnection, Status, Subscription } from "@nats-io/transport-node";

import type { Connection } from "./connection.js";
import type { ActiveSet, Handler } from "./firing.js";
import { Listener, type ListenerContext } from "./listener.js";
import { endsWithin, ignore, messageOf, Outage, type Tell } from "./retry.js";

const refreshEveryMs = 30_000;
const farewellMs = 500;
const maxFailuresReported = 20;

export interface ServeOptions {
  /** What 'rp-dag runtimes' calls this runtime: the program's file name unless set. */
  name?: string;
  /** Called after each fetch that succeeded, once the set is in force. */
  onRefresh?: (set: ActiveSet) => void;
  /** Bounds one fetch, and so how long a silent worker can hold events back: 2 s unless set. */
  fetchTimeoutMs?: number;
  /** How long stop goes on with the events that it holds, before it aborts their signal: 5 s unless set. */
  stopTimeoutMs?: number;
}

type Shared = Pick<ListenerContext, "tell" | "errorText" | "pullPrefix" | "inboxPrefix">;

/**
 * Holds the enabled triggers and fires them, durable or not, through one handler. It keeps its last set when a fetch
 * fails. An event that arrives after an announcement or a reconnect waits until the fetch has been tried, so it never
 * fires a trigger that was switched off.
 */
export class TriggerServer {
  /** Resolves once the first set is in force. Nothing fires before that. */
  readonly ready: Promise<void>;
  readonly #connection: Connection;
  readonly #options: ServeOptions;
  readonly #tell: Tell;
  readonly #outage: Outage;
  readonly #instance = `${hostname()}/${process.pid}/${randomUUID().slice(0, 4)}`;
  readonly #overdue = new AbortController();
  readonly #listeners = new Map<string, Listener>();
  readonly #failures = new Map<string, string>();
  readonly #work = new Set<Promise<unknown>>();
  #context: ListenerContext | undefined;
  #announcements: Subscription | undefined;
  #revision = 0;
  /** Fetches go one at a time, so that none overtakes another. The latest has yet to start while isFetchDue. */
  #latestFetch = Promise.resolve();
  #isFetchDue = false;
  /** Ends the wait for an answer that went with the old connection. */
  #abandonFetch = ignore;
  /** The fetch that events wait for. */
  #current = Promise.resolve();
  #timer: NodeJS.Timeout | undefined;
  #stopped: Promise<void> | undefined;
  #hasEnded = false;
  #markReady = ignore;

  /** @internal */
  constructor(connection: Connection, shared: Shared, handler: Handler, options: ServeOptions) {
    this.#connection = connection;
    this.#options = options;
    this.#tell = shared.tell;
    this.#outage = new Outage(shared.tell);
    this.ready = new Promise((resolve) => (this.#markReady = resolve));
    // Every handler that runs may listen.
    setMaxListeners(0, this.#overdue.signal);
    connection.opened
      .then((nats) => this.#start(nats, shared, handler), ignore)
      .catch((error: unknown) => this.#outage.note(`serve the triggers: ${messageOf(error)}`));
  }

  /**
   * Leaves new events to the other replicas, and goes on with those that it holds. After stopTimeoutMs it hands the
   * remaining firings back and aborts the signal of those under way. It resolves when their handlers have returned.
   */
  stop(): Promise<void> {
    return (this.#stopped ??= this.#stop());
  }

  #start(nats: NatsConnection, shared: Shared, handler: Handler): void {
    if (this.#stopped) return;
    this.#context = {
      ...shared,
      nats,
      handler,
      signal: this.#overdue.signal,
      current: () => this.#current,
      noteFailure: (trigger, why) => this.#noteFailure(trigger, why),
      track: (work) => {
        this.#work.add(work);
        void work.then(() => this.#work.delete(work));
      },
    };
    this.#announcements = nats.subscribe("dag.triggers.changed", {
      callback: (error) => {
        if (error) this.#tell(new Error(`changes to triggers will take up to 30 s: ${error.message}`));
        else this.#current = this.#refresh();
      },
    });
    this.#connection.watchers.add(this.#noteStatus);
    this.#current = this.#refresh();
  }

  readonly #noteStatus = (status: Status): void => {
    if (status.type === "reconnect") {
      this.#abandonFetch();
      this.#current = this.#refresh();
    }
    for (const listener of this.#listeners.values()) listener.taker?.noteStatus(status);
  };

  /** Resolves when a fetch that started after this call has been tried. */
  #refresh(): Promise<void> {
    if (!this.#isFetchDue) {
      this.#isFetchDue = true;
      this.#latestFetch = this.#latestFetch.then(() => this.#fetch());
    }
    return this.#latestFetch;
  }

  async #fetch(): Promise<void> {
    this.#isFetchDue = false;
    clearTimeout(this.#timer);
    const context = this.#context;
    if (!context || this.#hasEnded || context.nats.isClosed()) return;
    let nextInMs = refreshEveryMs;
    try {
      const timeoutMs = this.#options.fetchTimeoutMs ?? 2000;
      const abandoned = new Promise<void>((resolve) => (this.#abandonFetch = resolve));
      const set = await Promise.race([this.#connection.query("activeTriggers", { runtime: this.#report() }, { timeoutMs }), abandoned]);
      if (!set) return;
      await this.#follow(set, context, timeoutMs);
      this.#outage.end();
      // A fetch tells of the set that it replaces, so the worker hears of this one from another.
      if (set.revision !== this.#revision) void this.#refresh();
      this.#revision = set.revision;
      this.#markReady();
      this.#options.onRefresh?.(set);
    } catch (error) {
      nextInMs = this.#outage.note(`refresh the triggers: ${messageOf(error)}`);
    }
    if (!this.#stopped) this.#timer = setTimeout(() => void this.#refresh(), nextInMs);
  }

  /** Puts a set in force whatever its revision, since a rebuilt store may count fewer changes. */
  async #follow(set: ActiveSet, context: ListenerContext, timeoutMs: number): Promise<void> {
    // A trigger that is draining is among the items too, where it lacks its consumer.
    const triggers = new Map([...set.items, ...set.durable, ...(set.draining ?? [])].map((t) => [t.id, t]));
    for (const [id, listener] of this.#listeners) {
      const { durable, consumer } = listener.trigger ?? {};
      listener.trigger = triggers.get(id);
      // A failure of the old way to serve it says nothing of the new.
      if (!listener.trigger || listener.trigger.durable !== durable || listener.trigger.consumer !== consumer) this.#noteFailure(id, undefined);
      if (listener.trigger) continue;
      listener.leave();
      this.#listeners.delete(id);
    }
    if (this.#stopped) return;
    const subscribed: Listener[] = [];
    for (const [id, trigger] of triggers) {
      const listener = this.#listeners.get(id) ?? new Listener(id, context);
      this.#listeners.set(id, listener);
      listener.trigger = trigger;
      if (listener.follow(trigger, set.delivery)) subscribed.push(listener);
    }
    if (subscribed.length > 0 && (await endsWithin(timeoutMs, context.nats.flush()))) {
      for (const listener of subscribed) listener.confirm();
    }
  }

  #report(leaving?: true) {
    const failures = [...this.#failures].slice(0, maxFailuresReported).map(([trigger, error]) => ({ trigger, error }));
    const name = this.#options.name ?? basename(process.argv[1] ?? process.argv0);
    return { name, instance: this.#instance, revision: this.#revision, firings: true, failures, leaving };
  }

  #noteFailure(trigger: string, why: string | undefined): void {
    if (this.#failures.has(trigger) === (why !== undefined)) return;
    if (why === undefined) {
      this.#failures.delete(trigger);
    } else {
      this.#failures.set(trigger, why);
      this.#tell(new Error(why));
    }
    void this.#refresh();
  }

  async #stop(): Promise<void> {
    clearTimeout(this.#timer);
    for (const listener of this.#listeners.values()) listener.leave();
    if (!(await endsWithin(this.#options.stopTimeoutMs ?? 5000, this.#idle()))) {
      this.#overdue.abort();
      for (const listener of this.#listeners.values()) listener.abandon();
      await this.#idle();
    }
    this.#hasEnded = true;
    this.#announcements?.unsubscribe();
    this.#connection.watchers.delete(this.#noteStatus);
    if (!this.#context) return;
    // The farewell follows the acknowledgements, so its answer also says that NATS has those.
    await endsWithin(farewellMs, this.#latestFetch);
    await this.#connection.query("activeTriggers", { runtime: this.#report(true) }, { timeoutMs: farewellMs }).catch(ignore);
  }

  async #idle(): Promise<void> {
    while (this.#work.size > 0) await Promise.all(this.#work);
  }
}
