import { DagError } from "./connection.js";
import { parse, stringify } from "./json.js";
import { canonical, chain } from "./locale.js";
import { ValkeyConnection, type ValkeySource } from "./valkey.js";

/** Keeps one call from holding up Valkey's other clients. */
const keysPerRead = 1000;
const localesRemembered = 1000;

/** An item of listDictionaries will do. With its locales, the reader serves any other from the nearest of them. */
export interface DictionaryDefinition {
  bundle: string;
  name: string;
  locales?: readonly string[];
  defaultLocale?: string;
  fallback?: boolean;
}

type Fields = Record<string, unknown>;

function fieldOf(object: unknown, name: string): unknown {
  return typeof object === "object" && object !== null && Object.hasOwn(object, name) ? (object as Fields)[name] : undefined;
}

function textOf(value: unknown): string {
  if (value === undefined || value === null) return "";
  return typeof value === "string" ? value : stringify(value);
}

/** A record in one locale. Its methods take dotted paths, such as "launch.country". */
export class DictionaryRecord<Data = Fields> {
  readonly data: Data;

  constructor(data: Data) {
    this.data = data;
  }

  get key(): string {
    return this.text("businessKey");
  }

  /** A string's text, anything else as its JSON, and "" for none. */
  text(path: string): string {
    return textOf(this.#values(path)[0]);
  }

  /** The label of a reference or, where it has none, the reference's own value. */
  label(path: string): string {
    const label = this.#resolved(path);
    return label === undefined || label === null || Array.isArray(label) ? this.labels(path).join(", ") : textOf(label);
  }

  /** The same for each item of an array of references. */
  labels(path: string): string[] {
    const labels = [this.#resolved(path)].flat();
    return this.#values(path).flat(Infinity).map((value, i) => textOf(labels[i] ?? value));
  }

  toJSON(): Data {
    return this.data;
  }

  #resolved(path: string): unknown {
    return fieldOf(fieldOf(this.data, "_resolved"), path);
  }

  /** Follows a path through objects, and through each item of an array on the way. */
  #values(path: string): unknown[] {
    const direct = fieldOf(this.data, path);
    if (direct !== undefined) return [direct];
    let values: unknown[] = [this.data];
    for (const name of path.split(".")) {
      values = values.flat(Infinity).map((object) => fieldOf(object, name)).filter((value) => value !== undefined);
    }
    return values;
  }
}

/** Reads one dictionary's records from Valkey. It needs neither NATS nor a running worker. */
export class DictionaryReader<Data = Fields> {
  readonly #valkey: ValkeyConnection;
  readonly #isShared: boolean;
  readonly #definition: DictionaryDefinition;
  readonly #prefixes = new Map<string, string>();

  constructor(definition: DictionaryDefinition, valkey?: ValkeySource | ValkeyConnection) {
    const { locales = [], defaultLocale } = definition;
    this.#definition = { ...definition, locales: locales.map(canonical), defaultLocale: defaultLocale && canonical(defaultLocale) };
    this.#isShared = valkey instanceof ValkeyConnection;
    this.#valkey = valkey instanceof ValkeyConnection ? valkey : new ValkeyConnection(valkey);
  }

  /** Reads one record with one GET. */
  async get(locale: string, key: string): Promise<DictionaryRecord<Data> | undefined> {
    const name = this.#prefix(locale) + key;
    await this.#valkey.leaveStrandedReplica();
    return this.#record(await this.#valkey.call((kv) => kv.get(name)));
  }

  /** Returns a record for each key, in order, and undefined where there is none. */
  async getMany(locale: string, keys: readonly string[]): Promise<(DictionaryRecord<Data> | undefined)[]> {
    const prefix = this.#prefix(locale);
    await this.#valkey.leaveStrandedReplica();
    const records = [];
    for (let from = 0; from < keys.length; from += keysPerRead) {
      const names = keys.slice(from, from + keysPerRead).map((key) => prefix + key);
      // In a cluster, MGET would cross slots.
      const values = await this.#valkey.call((kv) => (kv.isCluster ? Promise.all(names.map((name) => kv.get(name))) : kv.mget(names)));
      records.push(...values.map((json) => this.#record(json)));
    }
    return records;
  }

  /** Hangs up, unless the connection was given to the reader. */
  close(): void {
    if (!this.#isShared) this.#valkey.close();
  }

  #record(json: string | null): DictionaryRecord<Data> | undefined {
    return json === null ? undefined : new DictionaryRecord(parse(json) as Data);
  }

  #prefix(asked: string): string {
    let prefix = this.#prefixes.get(asked);
    if (prefix === undefined) {
      prefix = `dict:${this.#definition.bundle}:${this.#definition.name}:${this.#servedLocale(canonical(asked))}:`;
      if (this.#prefixes.size >= localesRemembered) this.#prefixes.clear();
      this.#prefixes.set(asked, prefix);
    }
    return prefix;
  }

  #servedLocale(tag: string): string {
    const { bundle, name, locales = [], defaultLocale, fallback } = this.#definition;
    if (locales[0] === undefined || locales.includes(tag)) return tag;
    if (fallback === false) throw new DagError("not_found", `${bundle}/${name} has no locale ${tag}, and no fallback`);
    return [...chain(tag), defaultLocale].find((locale) => locale && locales.includes(locale)) ?? locales[0];
  }
}
