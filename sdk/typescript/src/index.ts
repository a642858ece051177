export { type Client, type ClientOptions, connect } from "./client.js";
export { type CallOptions, DagError } from "./connection.js";
export { type DictionaryDefinition, DictionaryReader, DictionaryRecord } from "./dictionary.js";
export type { Firing, Handler, Trigger } from "./firing.js";
export type { Commands, Queries, Schemas } from "./generated.js";
export type { Recorder, RecorderOptions, RecorderStats } from "./recorder.js";
export { type Handoff, type Run, type RunOptions, run, type Step, type StepOptions } from "./run.js";
export type { ServeOptions, TriggerServer } from "./triggers.js";
export type { ValkeySource } from "./valkey.js";
