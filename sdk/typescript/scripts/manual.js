// Copies the manual's examples into test/manual, where tsc holds them against the generated types.
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";

import { commandSubjects } from "../dist/generated.js";

const commandOn = Object.fromEntries(Object.entries(commandSubjects).map(([name, subject]) => [subject, name]));
const requestOf = (name) => `(Queries & Commands)["${name}"]["request"]`;
const blockAfter = (heading) => new RegExp(`^#+ ${heading}\\n[^#]*?\`\`\`json\\n(?<json>[^\`]+)\`\`\``, "gm");

// Each way in which the manual spells a message, and the type that it must have.
const spellings = [
  [/nats req\w* (?:--raw )?dag\.query\.(?<name>\w+) '(?<json>\{[^']*\})'/g, ({ name }) => requestOf(name)],
  [/nats pub -J (?<subject>dag[\w.]+) '(?<json>\{[^']*\})'/g, ({ subject }) => requestOf(commandOn[subject])],
  [/\/api\/v1\/(?<name>\w+) [^']*?-d '(?<json>\{[^']*\})'/g, ({ name }) => `Schemas["${name[0].toUpperCase()}${name.slice(1)}Request"]`],
  [/runs list .*--filter '(?<json>\{[^']*\})'/g, () => `${requestOf("listExecutions")}["filter"]`],
  [blockAfter("Filter"), () => `${requestOf("listExecutions")}["filter"]`],
  [/^ +params:\n +(?<json>\w+: \w+)$/gm, () => `${requestOf("createTrigger")}["params"]`],
  [/:exec \\\n +'(?<json>\{.*\})' EX/g, () => `Schemas["RunEntry"]`],
  [/:n:\d{6} \\\n +'(?<json>\{.*\})' EX/g, () => `Schemas["NodeEntry"]`],
];

/** A shell's arithmetic stands for a number, and a line of YAML for an object. */
const literalOf = (text) => text.replace(/'\$[^']*'/g, "0").replace(/^(\w+): (\w+)$/, '{ $1: "$2" }').trim();

rmSync("test/manual", { recursive: true, force: true });
mkdirSync("test/manual");
const pages = readdirSync("../../docs").filter((name) => name.endsWith(".md")).map((name) => [name, readFileSync(`../../docs/${name}`, "utf8")]);

let messages = `import type { Commands, Queries, Schemas } from "rp-dag";\n`;
for (const [pattern, typeOf] of spellings) {
  const found = pages.flatMap(([name, text]) => [...text.matchAll(pattern)].map(({ groups }) => ({ page: name, groups })));
  if (found.length === 0) throw new Error(`the manual no longer has an example that matches ${pattern}`);
  for (const { page, groups } of found) messages += `\n// docs/${page}\n(${literalOf(groups.json)}) satisfies ${typeOf(groups)};\n`;
}
writeFileSync("test/manual/messages.ts", messages);

// The TypeScript blocks of a page are one program.
for (const [name, text] of pages) {
  const blocks = [...text.matchAll(/^```ts\n([^]*?)^```/gm)].map((match) => match[1]);
  if (blocks.length > 0) writeFileSync(`test/manual/${name.replace(/md$/, "ts")}`, blocks.join("\n"));
}
