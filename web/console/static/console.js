// Every page works without this script. It adds folding, shortcuts and the theme switch, and starts the others.
"use strict";

const root = document.documentElement;
const byId = (id) => document.getElementById(id);
const parse = (html) => new DOMParser().parseFromString(html, "text/html");

// Before the first paint, so that neither flickers.
root.classList.add("has-script");
if (localStorage.theme) root.dataset.theme = localStorage.theme;

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  if (root.dataset.theme === system) localStorage.removeItem("theme");
  else localStorage.theme = root.dataset.theme;
}

// The tree

const anyUnfolded = () => document.querySelector(".node:not([hidden]) .folder[aria-expanded=true]");

function applyFolds() {
  let foldedAt = Infinity;
  for (const node of document.querySelectorAll("#nodes > li")) {
    const depth = Number(node.dataset.depth);
    node.hidden = depth > foldedAt;
    if (!node.hidden) foldedAt = node.querySelector(".folder[aria-expanded=false]") ? depth : Infinity;
  }
  if (byId("fold-all")) byId("fold-all").textContent = anyUnfolded() ? "Fold all" : "Unfold all";
}

function fold(folders, expanded) {
  for (const folder of folders) folder.setAttribute("aria-expanded", expanded);
  applyFolds();
}

function reveal(id) {
  const node = byId(id);
  if (!node?.matches(".node")) return;
  if (node.hidden) fold(document.querySelectorAll(".folder"), true);
  if (!node.offsetParent && byId("critical")) byId("critical").checked = false;
  node.querySelector("details").open = true;
  node.querySelector("summary").focus({ preventScroll: true });
  node.scrollIntoView({ block: "center" });
}

// Large fields

// fetchPayload gives the field that a .payload stands for, marked with the version of its entry, or null.
async function fetchPayload(holder) {
  const { source, version } = holder.dataset;
  const html = await fetch(source).then((response) => response.text(), () => "");
  const payload = parse(html).getElementById("payload");
  payload?.removeAttribute("id");
  payload?.setAttribute("data-loaded", version);
  return payload;
}

async function openPayload(link) {
  const holder = link.closest(".payload");
  link.textContent = "Loading…";
  const payload = await fetchPayload(holder);
  if (!payload) return location.assign(link.href);
  holder.querySelector("[data-load]")?.replaceWith(payload);
  payload.focus({ preventScroll: true });
}

// reloadChangedPayloads fetches again what was loaded from an entry that has since been written anew.
function reloadChangedPayloads() {
  for (const shown of document.querySelectorAll("[data-loaded]")) {
    const { version } = shown.parentElement.dataset;
    if (shown.dataset.loaded === version) continue;
    fetchPayload(shown.parentElement).then((payload) => payload && morph(shown, payload));
  }
}

// Pointer and keyboard

const clicks = {
  "#theme": switchTheme,
  "#live": () => togglePause(),
  "#fold-all": () => fold(document.querySelectorAll(".folder"), !anyUnfolded()),
  ".folder": (folder) => fold([folder], folder.getAttribute("aria-expanded") === "false"),
  "#jump[href^='#']": (link) => reveal(link.hash.slice(1)),
  "[data-load]": openPayload,
  "[data-script]": (button) => {
    byId("script").value = button.dataset.script;
    byId("script").focus();
  },
};

function step(by) {
  const rows = [...document.querySelectorAll("[data-step]")].filter((row) => row.offsetParent);
  rows[Math.max(0, rows.indexOf(document.activeElement) + by)]?.focus();
}

const keys = {
  "/": () => (byId("search") ?? byId("find"))?.select(),
  f: () => byId("jump")?.click(),
  j: () => step(1),
  k: () => step(-1),
};

addEventListener("click", (event) => {
  for (const [selector, act] of Object.entries(clicks)) {
    const target = event.target.closest(selector);
    if (!target) continue;
    event.preventDefault();
    act(target);
  }
});

addEventListener("keydown", (event) => {
  const typing = event.target.matches("input:not([type=checkbox]), textarea, select");
  if (typing || event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(keys, event.key)) return;
  event.preventDefault();
  keys[event.key]();
});

addEventListener("pointermove", (event) => {
  if (event.target.closest?.("[data-steady] tbody")) live.aimedAt = performance.now();
});

addEventListener("change", ({ target }) => {
  if (target.matches("[data-submit-on-change] :is(select, [type=checkbox])")) target.form.requestSubmit();
});

// The switches of a list share one box for the reason. Addresses stay short enough to paste into a chat.
addEventListener("formdata", ({ target, formData }) => {
  if (target.hasAttribute("data-takes-reason")) formData.set("reason", byId("switch-reason").value);
  if (target.method !== "get") return;
  for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
});

addEventListener("DOMContentLoaded", () => {
  arrive();
  if (location.hash) reveal(location.hash.slice(1));
  if (new URLSearchParams(location.search).has("done")) {
    const address = new URL(location);
    address.searchParams.delete("done");
    history.replaceState(null, "", address);
  }
  if (document.body.dataset.refresh) stayLive();
  // A search that has found nothing so far goes on by itself.
  const further = document.querySelector("[data-go-on]");
  if (further) location.replace(further.href);
});
