import type { NatsConnection } from "@nats-io/transport-node";

import { type CallOptions, Connection, type NatsSource } from "./connection.js";
import { type DictionaryDefinition, DictionaryReader } from "./dictionary.js";
import type { Handler } from "./firing.js";
import type { Commands, Queries } from "./generated.js";
import { Recorder, type RecorderOptions } from "./recorder.js";
import { type Tell, teller } from "./retry.js";
import type { Run, RunOptions } from "./run.js";
import { type ServeOptions, TriggerServer } from "./triggers.js";
import { ValkeyConnection, type ValkeySource } from "./valkey.js";

export interface ClientOptions extends RecorderOptions {
  /** RPDAG_NATS, or else nats://127.0.0.1:4222, unless set. */
  nats?: NatsSource;
  /** The Valkey that the worker reads: RPDAG_VALKEY, or else valkey://127.0.0.1:6379, unless set. */
  valkey?: ValkeySource;
  /** The worker's --nats-domain, where the streams are beyond a leaf node. */
  natsDomain?: string;
  /** Told of an outage when it starts and once a minute, of dropped entries and of failed handlers. It prints unless set. */
  onError?: (error: Error) => void;
}

/** Returns at once: neither NATS nor Valkey has to be up. Make one client for the whole process. */
export function connect(options: ClientOptions = {}): Client {
  return new Client(options);
}

export class Client {
  readonly recorder: Recorder;
  readonly #options: ClientOptions;
  readonly #tell: Tell;
  readonly #valkey: ValkeyConnection;
  readonly #connection: Connection;
  readonly #servers: TriggerServer[] = [];
  #closed: Promise<void> | undefined;

  /** @internal */
  constructor(options: ClientOptions) {
    this.#options = options;
    this.#tell = teller(options.onError);
    this.#valkey = new ValkeyConnection(options.valkey);
    this.#connection = new Connection(this.#tell, options.nats);
    try {
      this.recorder = new Recorder(this.#connection, this.#valkey, this.#tell, options);
    } catch (error) {
      void this.#connection.close();
      throw error;
    }
  }

  /** The connection to NATS, once it has been made. */
  get nats(): Promise<NatsConnection> {
    return this.#connection.opened;
  }

  /** Records a run of the workflow, and passes on what that returns or throws. Within it, run.step finds this run. */
  record<Result>(workflow: string, options: RunOptions, work: (run: Run) => Result | PromiseLike<Result>): Promise<Result> {
    return this.recorder.start(workflow, options).execute(work);
  }

  /** Fires the triggers through the handler until close. */
  serve(handler: Handler, options: ServeOptions = {}): TriggerServer {
    const { nats, natsDomain } = this.#options;
    const shared = {
      tell: this.#tell,
      errorText: (error: unknown) => this.recorder.errorText(error),
      pullPrefix: `$JS.${natsDomain ? `${natsDomain}.` : ""}API.CONSUMER.MSG.NEXT.DAG_FIRINGS.`,
      inboxPrefix: typeof nats === "object" && "inboxPrefix" in nats ? nats.inboxPrefix : undefined,
    };
    const server = new TriggerServer(this.#connection, shared, handler, options);
    this.#servers.push(server);
    return server;
  }

  /** Rejects with a DagError if the worker refuses the query, or none answers. */
  query<Name extends keyof Queries>(name: Name, request: Queries[Name]["request"], options?: CallOptions): Promise<Queries[Name]["reply"]> {
    return this.#connection.query(name, request, options);
  }

  /** Resolves with the outcome, once the command has taken effect. It takes effect once, however often it is resent. */
  command<Name extends keyof Commands>(name: Name, request: Commands[Name]["request"], options?: CallOptions): Promise<Commands[Name]["reply"]> {
    return this.#connection.command(name, request, options);
  }

  /** A reader on this client's connection to Valkey. */
  dictionary<Data = Record<string, unknown>>(definition: DictionaryDefinition): DictionaryReader<Data> {
    return new DictionaryReader<Data>(definition, this.#valkey);
  }

  /** Stops serving triggers, flushes the log and hangs up. It rejects if entries are still unwritten after the timeout. */
  close(flushTimeoutMs = 5000): Promise<void> {
    return (this.#closed ??= this.#close(flushTimeoutMs));
  }

  async #close(flushTimeoutMs: number): Promise<void> {
    try {
      await Promise.all(this.#servers.map((server) => server.stop()));
      await this.recorder.flush(flushTimeoutMs);
    } finally {
      this.recorder.stop();
      this.#valkey.close();
      await this.#connection.close();
    }
  }
}
