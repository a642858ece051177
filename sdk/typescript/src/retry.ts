import { setTimeout as sleep } from "node:timers/promises";

const firstPauseMs = 100;
const longestPauseMs = 5000;
const remindAfterMs = 60_000;

export type Tell = (error: Error) => void;

/** Wraps the program's onError, so that a fault in it cannot reach a workflow or end a background loop. */
export function teller(onError: Tell = (error) => console.error(`rp-dag: ${error.message}`)): Tell {
  return (error) => {
    Promise.resolve(error).then(onError).catch(ignore);
  };
}

export function ignore(): void {}

export function messageOf(error: unknown): string {
  // A failed dial of several addresses has no message of its own.
  if (error instanceof AggregateError && !error.message) return error.errors.map(messageOf).join("; ");
  return error instanceof Error ? error.message : String(error);
}

/** Waits, but no longer than until the signal. */
export function pause(ms: number, signal: AbortSignal): Promise<void> {
  return sleep(ms, undefined, { signal }).catch(ignore);
}

/** Reports whether the work ended, in either way, within the time. */
export function endsWithin(ms: number, work: Promise<unknown>): Promise<boolean> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, Math.min(ms, 2 ** 31 - 1), false);
    void work.catch(ignore).then(() => {
      clearTimeout(timer);
      resolve(true);
    });
  });
}

/** A fault that may last. It is told when it starts, and once a minute while it lasts. */
export class Outage {
  message: string | undefined;
  readonly #tell: Tell;
  #toldAt = -Infinity;
  #pauseMs = firstPauseMs;

  constructor(tell: Tell) {
    this.#tell = tell;
  }

  /** Returns how long to wait before the next try. Only a message is kept: a library's error may hold a password. */
  note(message: string): number {
    this.message = message;
    if (performance.now() - this.#toldAt >= remindAfterMs) {
      this.#toldAt = performance.now();
      this.#tell(new Error(message));
    }
    const pauseMs = this.#pauseMs;
    this.#pauseMs = Math.min(2 * pauseMs, longestPauseMs);
    return pauseMs;
  }

  end(): void {
    this.message = undefined;
    this.#toldAt = -Infinity;
    this.#pauseMs = firstPauseMs;
  }

  /** Repeats the attempt until it succeeds, and rejects only with the signal. */
  async retry<T>(what: string, signal: AbortSignal, attempt: () => Promise<T>): Promise<T> {
    for (;;) {
      signal.throwIfAborted();
      try {
        const result = await attempt();
        this.end();
        return result;
      } catch (error) {
        signal.throwIfAborted();
        await pause(this.note(`${what}: ${messageOf(error)}`), signal);
      }
    }
  }
}
