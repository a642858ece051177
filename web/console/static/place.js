// Keeps what is the reader's own across refreshes, Back and changes of page: what is unfolded, what is
// typed, and where the keyboard is. Forms have autocomplete="off", so a browser restores nothing itself.
"use strict";

// Choices

// Each choice is an element that is on or off, and that the server does not know of.
const choiceKinds = [
  { selector: "details", isOn: (e) => e.open, turnOn: (e) => (e.open = true) },
  { selector: ".folder", isOn: (e) => e.ariaExpanded === "false", turnOn: (e) => (e.ariaExpanded = "false") },
  { selector: "#critical", isOn: (e) => e.checked, turnOn: (e) => (e.checked = true) },
];

// chosen names those that are on. One that leaves the page is on again when it comes back.
let chosen = new Set();

function nameInPage(element) {
  return element.hasAttribute("id") ? identity(element) : nameInPage(element.parentElement) + " " + identity(element);
}

function eachChoice(visit) {
  for (const kind of choiceKinds) {
    for (const element of document.querySelectorAll("main " + kind.selector)) visit(kind, element, nameInPage(element));
  }
}

function noteChoices() {
  eachChoice((kind, element, name) => (kind.isOn(element) ? chosen.add(name) : chosen.delete(name)));
}

function applyChoices() {
  eachChoice((kind, element, name) => chosen.has(name) && kind.turnOn(element));
  applyFolds();
  reloadChangedPayloads();
}

// Drafts

const valueProperty = (field) => (field.type === "checkbox" ? "checked" : "value");
const isRetyped = (field) => field.value !== (field.defaultValue ?? field.value) || field.checked !== field.defaultChecked;

// readDraft takes each retyped field with the value that it was typed over, which the form holds under
// seen.<name>. Restored together, they can never pass for an edit of a value that the reader did not see.
function readDraft() {
  const draft = {};
  const form = document.querySelector("form[data-draft]");
  for (const field of [...(form?.elements ?? [])].filter(isRetyped)) {
    draft[field.name] = field[valueProperty(field)];
    const seen = form.elements.namedItem("seen." + field.name);
    if (seen) draft[seen.name] = seen.value;
  }
  return draft;
}

function applyDraft(draft) {
  for (const [name, value] of Object.entries(draft)) {
    const field = document.querySelector("form[data-draft]")?.elements.namedItem(name);
    if (field) field[valueProperty(field)] = value;
  }
}

// Back and reload

const storageKey = () => "page " + location.pathname + location.search;

function savePage() {
  noteChoices();
  const draft = readDraft();
  if (chosen.size + Object.keys(draft).length === 0) sessionStorage.removeItem(storageKey());
  else sessionStorage[storageKey()] = JSON.stringify({ chosen: [...chosen], draft });
}

function restorePage() {
  const saved = JSON.parse(sessionStorage[storageKey()] ?? "{}");
  chosen = new Set(saved.chosen);
  applyChoices();
  applyDraft(saved.draft ?? {});
}

addEventListener("pagehide", savePage);

// A page that the browser kept in memory shows controls as they were left, which is not what is in force.
addEventListener("pageshow", ({ persisted }) => {
  if (!persisted) return;
  for (const form of document.forms) form.reset();
  restorePage();
  location.reload();
});

// From one page to the next

// leaveFrom notes the control that loads another view of this page, so that the reader goes on from there.
function leaveFrom(control, form) {
  const anchor = control.closest("[id]");
  sessionStorage.leftFrom = JSON.stringify({
    path: location.pathname,
    id: anchor?.getAttribute("id"),
    top: anchor?.getBoundingClientRect().top,
    turnedPage: control.closest(".pager") !== null,
    sentDraft: form?.hasAttribute("data-draft") && storageKey(),
  });
}

function arrive() {
  const from = JSON.parse(sessionStorage.leftFrom ?? "{}");
  sessionStorage.removeItem("leftFrom");
  // A notice says that the form was taken, so Back must not offer its draft again.
  if (from.sentDraft && byId("notice")) sessionStorage.removeItem(from.sentDraft);
  if (performance.getEntriesByType("navigation")[0].type !== "navigate") return restorePage();

  const anchor = from.path === location.pathname && byId(from.id);
  if (byId("refusal")) byId("refusal").focus();
  else if (anchor && from.id !== "find" && !location.hash) goOnFrom(anchor, from);
}

function goOnFrom(anchor, { top, turnedPage }) {
  const firstRow = turnedPage ? anchor.querySelector("[data-step]") : null;
  (firstRow ?? anchor.querySelector("[aria-current]") ?? anchor).focus({ preventScroll: true });
  if (turnedPage) anchor.scrollIntoView();
  else scrollBy(0, anchor.getBoundingClientRect().top - top);
}

addEventListener("click", ({ target }) => {
  const link = target.closest(":is(.pager, .segments) a[href]");
  if (link) leaveFrom(link);
});

addEventListener("submit", ({ target, submitter }) => {
  const focused = document.activeElement;
  leaveFrom(focused.form === target ? focused : (submitter ?? target), target);
});
