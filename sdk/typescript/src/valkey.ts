import { type Cluster, type RedisOptions, Valkey } from "iovalkey";

import { messageOf } from "./retry.js";

/** A URL, iovalkey's options (which may name Sentinels), or a client or Cluster that stays yours to close. */
export type ValkeySource = string | RedisOptions | Valkey | Cluster;

const ownOptions = {
  lazyConnect: true,
  commandTimeout: 15_000,
  // A connection that has gone silent is dialled again.
  socketTimeout: 15_000,
  // Commands fail during an outage, and do not pile up in the client.
  maxRetriesPerRequest: 1,
  // After a failover behind one address, only a new connection reaches the new primary.
  reconnectOnError: (error: Error) => error.message.startsWith("READONLY"),
} satisfies RedisOptions;

/** A connection that is made at its first use, and whose errors name their cause and hold no password. */
export class ValkeyConnection {
  readonly client: Valkey | Cluster;
  readonly isOwn: boolean;
  #dialError: unknown;

  constructor(source: ValkeySource = process.env.RPDAG_VALKEY || "valkey://127.0.0.1:6379") {
    if (typeof source === "object" && "sendCommand" in source) {
      this.client = source;
      this.isOwn = false;
      return;
    }
    if (typeof source === "string" && !(/^(valkey|redis)s?:\/\//.test(source) && URL.canParse(source))) {
      throw new TypeError("valkey: give a URL such as valkey://host:6379, with any password percent-encoded");
    }
    this.client = typeof source === "string" ? new Valkey(source, ownOptions) : new Valkey({ ...ownOptions, ...source });
    this.isOwn = true;
    this.client.on("error", (error) => (this.#dialError = error));
    this.client.on("ready", () => (this.#dialError = undefined));
  }

  async call<T>(command: (client: Valkey | Cluster) => Promise<T>): Promise<T> {
    try {
      return await command(this.client);
    } catch (error) {
      const message = messageOf(this.#dialError ?? error);
      throw new Error(message.startsWith("MOVED") ? `${message}: this is a cluster, so give an iovalkey Cluster as valkey` : message);
    }
  }

  close(): void {
    if (this.isOwn) this.client.disconnect();
  }
}
