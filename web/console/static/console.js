// Every page works without this script. It adds live updates, folding, shortcuts and the theme switch.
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

// Live updates

// These attributes hold what the reader has done to the page, which the server knows nothing of.
const readersOwn = new Set(["open", "hidden", "aria-expanded"]);

// morph makes a node like its fresh copy and touches only what differs, so that focus, selection,
// scroll positions and unfolded parts stay.
function morph(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  if (node.hasAttribute("data-loaded") || node.isEqualNode(fresh)) return;
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (readersOwn.has(name) || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  morphChildren(node, fresh);
}

function morphChildren(parent, fresh) {
  const identity = (node) => node.nodeName + "#" + (node.getAttribute?.("id") ?? "");
  const old = new Map();
  for (const child of parent.childNodes) {
    if (!old.has(identity(child))) old.set(identity(child), []);
    old.get(identity(child)).push(child);
  }
  const wanted = [...fresh.childNodes].map((child) => {
    const kept = old.get(identity(child))?.shift();
    if (kept) morph(kept, child);
    return kept ?? child;
  });
  for (const gone of [...old.values()].flat()) gone.remove();
  wanted.forEach((child, i) => {
    if (parent.childNodes[i] !== child) parent.insertBefore(child, parent.childNodes[i] ?? null);
  });
}

const live = { paused: false, etag: "", aimedAt: -Infinity };

function showLive(state) {
  byId("live").textContent = state;
  byId("live").dataset.state = state;
}

async function refresh() {
  const response = await fetch(document.body.dataset.refresh, { headers: { "X-Live": "1", "If-None-Match": live.etag } });
  if (response.status === 401) return location.assign(document.body.dataset.refresh);
  if (response.status === 304) return showLive("Live");
  if (!response.ok) return showLive(response.status === 404 ? "Removed" : "Retrying");
  const page = parse(await response.text());
  // Rows do not move under a pointer that is aiming at one.
  if (live.paused || performance.now() - live.aimedAt < 1500) return;
  live.etag = response.headers.get("ETag");
  for (const region of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(region.id);
    if (fresh) morph(region, fresh);
  }
  // A run that outgrows one page names another address to be refreshed from.
  document.body.dataset.refresh = page.body.dataset.refresh ?? document.body.dataset.refresh;
  applyFolds();
  showLive("Live");
}

async function stayLive() {
  for (let wait = 200; ; wait = 1000) {
    await new Promise((resolve) => setTimeout(resolve, wait));
    if (!live.paused && !document.hidden) await refresh().catch(() => showLive("Offline"));
  }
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
  if (!node.offsetParent) byId("critical").checked = false;
  node.querySelector("details").open = true;
  node.querySelector("summary").focus({ preventScroll: true });
  node.scrollIntoView({ block: "center" });
}

async function loadPayload(link) {
  link.textContent = "Loading…";
  const payload = await fetch(link.href).then((response) => response.text()).then((html) => parse(html).getElementById("payload"), () => null);
  if (!payload) return location.assign(link.href);
  payload.removeAttribute("id");
  link.parentElement.dataset.loaded = "";
  link.replaceWith(payload);
  payload.focus({ preventScroll: true });
}

// Pointer and keyboard

const clicks = {
  "#theme": switchTheme,
  "#live": () => showLive((live.paused = !live.paused) ? "Paused" : "Live"),
  "#fold-all": () => fold(document.querySelectorAll(".folder"), !anyUnfolded()),
  ".folder": (folder) => fold([folder], folder.getAttribute("aria-expanded") === "false"),
  "#jump[href^='#']": (link) => reveal(link.hash.slice(1)),
  "[data-load]": loadPayload,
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

// A form loads a new page, on which the keyboard carries on where it was.
addEventListener("submit", () => (sessionStorage.focus = document.activeElement.id));

// Addresses stay short enough to paste into a chat.
addEventListener("formdata", ({ target, formData }) => {
  if (target.method !== "get") return;
  for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
});

addEventListener("DOMContentLoaded", () => {
  if (sessionStorage.focus && sessionStorage.focus !== "find") byId(sessionStorage.focus)?.focus();
  sessionStorage.removeItem("focus");
  if (location.hash) reveal(location.hash.slice(1));
  if (byId("notice")) {
    const address = new URL(location);
    address.searchParams.delete("done");
    history.replaceState(null, "", address);
  }
  if (document.body.dataset.refresh) stayLive();
});
