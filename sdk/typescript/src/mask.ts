/** What a hidden value reads as. */
export const masked = "[masked]";

const defaults = "@default";
const defaultNames = [
  "token", "*password", "*passwd", "*secret", "*apikey", "*authorization", "*cookie",
  "*accesstoken", "*refreshtoken", "*privatekey",
];
const namesRemembered = 10_000;
const longestRemembered = 128;

/** Drops letter case and separators. It goes letter by letter, since a Greek sigma depends on its neighbours. */
function fold(name: string): string {
  return name.replace(/[_-]|[^a-z]/gu, (letter) => ("_-".includes(letter) ? "" : letter.toUpperCase().toLowerCase()));
}

/** Says which fields hold secrets, by the same rules as the worker's --mask. */
export class Mask {
  readonly #whole = new Set<string>();
  readonly #endings: string[] = [];
  readonly #verdicts = new Map<string, boolean>();

  constructor(names: readonly string[] = [defaults]) {
    for (const given of names.flatMap((name) => (name.trim() === defaults ? defaultNames : name.trim() || []))) {
      const name = fold(given.replace(/^\*/, ""));
      if (name === "" || /[*"\\,:{[]/.test(name)) {
        throw new TypeError(`mask: "${given}" is no field name: give a name such as ssn, or an ending such as *password`);
      }
      if (given.startsWith("*")) this.#endings.push(name);
      else this.#whole.add(name);
    }
  }

  hides(name: string): boolean {
    const known = this.#verdicts.get(name);
    if (known !== undefined) return known;
    const folded = fold(name);
    const verdict = this.#whole.has(folded) || this.#endings.some((ending) => folded.endsWith(ending));
    if (this.#verdicts.size >= namesRemembered) this.#verdicts.clear();
    if (name.length <= longestRemembered) this.#verdicts.set(name, verdict);
    return verdict;
  }
}
