// Spells locales and says which one serves for which, as the worker does. Intl has no word on a locale's parent.
import { DagError } from "./connection.js";

/** The regions whose parent by CLDR is not the bare language. */
const regionalParents: Record<string, string> = {
  "en-Latn-001":
    "150 AG AI AU BB BE BM BS BW BZ CA CC CK CM CX CY DG DM ER FJ FK FM GB GD GG GH GI GM GY HK IE IL IM IN IO JE JM KE KI KN KY LC " +
    "LR LS MG MO MS MT MU MW MY NA NF NG NR NU NZ PG PH PK PN PW RW SB SC SD SG SH SL SS SX SZ TC TK TO TT TV TZ UG VC VG VU WS ZA ZM ZW",
  "en-Latn-150": "AT CH DE DK FI NL SE SI",
  "es-Latn-419": "AR BO BR BZ CL CO CR CU DO EC GT HN MX NI PA PE PR PY SV US UY VE",
  "pt-Latn-PT": "AO CH CV GQ GW LU MO MZ ST TL",
  "zh-Hant-HK": "MO",
};

/** These serve once a locale's own parents have nothing. */
const standIns: Record<string, string[]> = {
  "zh-Hant": ["zh-TW", "zh-Hant-TW", "zh-HK", "zh-Hant-HK", "zh-MO", "zh-Hant-MO"],
  "zh-Hans": ["zh-CN", "zh-Hans-CN", "zh-SG", "zh-Hans-SG"],
  "nb-Latn": ["no", "no-NO"],
  "nn-Latn": ["no", "no-NO"],
  "no-Latn": ["nb", "nb-NO"],
};

/** The languages whose codes have been withdrawn. */
const successors: Record<string, string> = { iw: "he", in: "id", ji: "yi", jw: "jv", mo: "ro" };

/** Spells a locale as Valkey keys do: pt_br is pt-BR. */
export function canonical(name: string): string {
  const [language = "", ...rest] = name.toLowerCase().split(/[_-]/);
  try {
    // Intl would rename languages that the worker keeps apart, such as Tagalog and Filipino, so it spells only the rest.
    const spelled = new Intl.Locale([/^[a-z]{2,3}$/.test(language) ? "qaa" : "", ...rest].join("-")).toString();
    return spelled.replace("qaa", successors[language] ?? language);
  } catch {
    throw new DagError("bad_request", `locale ${JSON.stringify(name)} is not a BCP 47 language tag such as en or pt-BR`);
  }
}

/** Lists the locales whose text serves for a canonical one, best first. None is in another script. */
export function chain(tag: string): string[] {
  const locale = new Intl.Locale(tag);
  const language = tag.replace(/-.*/, "");
  const script = locale.maximize().script ?? "";
  const spelled = (...parts: (string | undefined)[]) => parts.filter(Boolean).join("-");
  const plain = spelled(language, locale.script, locale.region);
  const locales = [tag];
  // Variants and extensions go one by one, as in de-CH-1996.
  for (let name = tag; name.startsWith(`${plain}-`); ) {
    name = name.slice(0, name.lastIndexOf("-"));
    locales.push(name);
  }
  for (let region = locale.region; ; region = parentRegion(`${language}-${script}-`, region)) {
    const short = spelled(language, region);
    if (new Intl.Locale(short).maximize().script === script) locales.push(short);
    locales.push(spelled(language, script, region));
    if (!region) return [...locales, ...(standIns[`${language}-${script}`] ?? [])];
  }
}

function parentRegion(prefix: string, region: string): string | undefined {
  const parent = Object.entries(regionalParents).find(([name, regions]) => name.startsWith(prefix) && regions.split(" ").includes(region));
  return parent?.[0].slice(prefix.length);
}
