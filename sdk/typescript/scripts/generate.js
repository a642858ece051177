// Writes src/generated.ts from the published schemas. Every build does so, and the types cannot drift.
import { readFileSync, writeFileSync } from "node:fs";
import openapiTS, { astToString } from "openapi-typescript";

const api = JSON.parse(readFileSync("../../docs/schemas/openapi.json", "utf8"));
const subjectOf = (operation) => /^The message for (dag(\.\w+)+)/.exec(operation.requestBody?.description)?.[1];
const operations = Object.values(api.paths).flatMap((path) => path.post ?? []);
const queries = operations.filter((operation) => operation.tags.includes("queries"));
// Over NATS an erasure reaches only one partition. The command line and HTTP reach them all.
const commands = operations.filter((operation) => subjectOf(operation) && operation.operationId !== "eraseRuns");

const nameOf = (operation) => operation.operationId.replace(/ByPost$/, "");
const typeOf = (body) => `Schemas["${body.content["application/json"].schema.$ref.split("/").pop()}"]`;

const signature = (operation) => `  /** ${operation.summary} */
  ${nameOf(operation)}: { request: ${typeOf(operation.requestBody)}; reply: ${typeOf(operation.responses[200])} };`;

const schemas = await openapiTS({ ...api, paths: {} }, { defaultNonNullable: false });
writeFileSync(
  "src/generated.ts",
  `${astToString(schemas)}
export type Schemas = components["schemas"];

export interface Queries {
${queries.map(signature).join("\n")}
}

export interface Commands {
${commands.map(signature).join("\n")}
}

export const commandSubjects: Record<keyof Commands, string> = {
${commands.map((command) => `  ${nameOf(command)}: "${subjectOf(command)}",`).join("\n")}
};
`,
);
