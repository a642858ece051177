// Makes a part of the page like its fresh copy, and touches only what differs, so that focus, selection
// and scroll positions stay.
"use strict";

// These attributes hold what the reader has done to the page, which the server knows nothing of.
const readersOwn = new Set(["open", "hidden", "aria-expanded"]);

// An element is the same one for as long as its id or its data-key is. Without either, it is told from
// its siblings by its tag and its first class.
function identity(element) {
  const id = element.getAttribute("id") ?? element.dataset.key;
  return element.nodeName + (id === undefined ? "." + (element.classList[0] ?? "") : "#" + id);
}

// byIdentity names each child. A text is named after the element before it, so that it comes and goes
// with that element, and never makes another move: a move loses focus, selection and scroll.
function byIdentity(parent) {
  const children = new Map();
  const counts = new Map();
  let previous = "";
  for (const child of parent.childNodes) {
    const isElement = child.nodeType === Node.ELEMENT_NODE;
    const kind = isElement ? identity(child) : `${child.nodeName} after ${previous}`;
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    const name = `${counts.get(kind)} ${kind}`;
    children.set(name, child);
    if (isElement) previous = name;
  }
  return children;
}

function morph(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (node.nodeType !== Node.ELEMENT_NODE) return morphText(node, fresh.data);
  morphAttributes(node, fresh);
  // What was fetched on request is not in the fresh copy.
  if (!node.querySelector(":scope > [data-loaded]")) morphChildren(node, fresh);
}

// morphText keeps the beginning that both texts share, and with it a selection that lies there.
function morphText(node, text) {
  let shared = 0;
  while (shared < text.length && node.data[shared] === text[shared]) shared++;
  node.replaceData(shared, node.length - shared, text.slice(shared));
}

function morphAttributes(node, fresh) {
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (readersOwn.has(name) || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
    // A control that was ever touched no longer follows these attributes by itself.
    if (name === "checked" || name === "selected") node[name] = value !== null;
  }
}

function morphChildren(parent, fresh) {
  const old = byIdentity(parent);
  const wanted = byIdentity(fresh);
  for (const [name, child] of old) if (!wanted.has(name)) child.remove();
  let next = parent.firstChild;
  for (const [name, freshChild] of wanted) {
    const kept = old.get(name);
    if (kept) morph(kept, freshChild);
    if (kept === next) next = next.nextSibling;
    else parent.insertBefore(kept ?? freshChild, next);
  }
}
