import { type Cluster, type RedisOptions, Valkey } from "iovalkey";

import { ignore, messageOf } from "./retry.js";

/** A URL as for the worker's --valkey, iovalkey's options, or a client or Cluster that stays yours to close. */
export type ValkeySource = string | RedisOptions | Valkey | Cluster;

const roleCheckEveryMs = 1000;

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

/** Takes the URLs of the worker's --valkey. iovalkey would take a Sentinel in one for the primary. */
function optionsOf(text: string): RedisOptions {
  if (!/^((valkey|redis)s?|unix):\/\//.test(text) || !URL.canParse(text)) {
    throw new TypeError("valkey: give a URL such as valkey://host:6379, with any password percent-encoded");
  }
  const url = new URL(text);
  const name = url.searchParams.get("master_set");
  if (!name) return ownOptions;
  const sentinels = [url.host, ...url.searchParams.getAll("addr")].map((address) => {
    const { hostname, port } = new URL(`valkey://${address}`);
    return { host: hostname.replace(/^\[|]$/g, ""), port: Number(port || 6379) };
  });
  const tls = /^(valkeys|rediss):/.test(text) ? { enableTLSForSentinelMode: true, tls: {}, sentinelTLS: {} } : {};
  return { ...ownOptions, name, sentinels, ...tls };
}

/** A connection that is made at its first use, and whose errors name their cause and hold no password. */
export class ValkeyConnection {
  readonly client: Valkey | Cluster;
  readonly #isOwn: boolean;
  #dialError: unknown;
  #roleCheckedAt = performance.now();

  constructor(source: ValkeySource = process.env.RPDAG_VALKEY || "valkey://127.0.0.1:6379") {
    if (typeof source === "object" && "sendCommand" in source) {
      this.client = source;
      this.#isOwn = false;
      return;
    }
    this.client = typeof source === "string" ? new Valkey(source, optionsOf(source)) : new Valkey({ ...ownOptions, ...source });
    this.#isOwn = true;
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

  /**
   * A demoted primary that does not follow the new one keeps its connections and answers reads with old values, so no
   * error would ever show it. This costs one round trip a second.
   */
  async leaveStrandedReplica(): Promise<void> {
    const { client } = this;
    if (client.isCluster || client.status !== "ready" || performance.now() - this.#roleCheckedAt < roleCheckEveryMs) return;
    this.#roleCheckedAt = performance.now();
    const [role, , , link] = (await client.role().catch(ignore)) ?? [];
    if (role === "slave" && link !== "connected" && (await this.#addressLeadsToPrimary())) client.disconnect(true);
  }

  /** Asks on a connection of its own, which spares a client that is meant for a replica. */
  async #addressLeadsToPrimary(): Promise<boolean> {
    const probe = (this.client as Valkey).duplicate({ enableReadyCheck: false, enableOfflineQueue: true, maxRetriesPerRequest: 0 });
    const reply = await probe.on("error", ignore).role().catch(ignore);
    probe.disconnect();
    return reply?.[0] === "master";
  }

  close(): void {
    if (this.#isOwn) this.client.disconnect();
  }
}
