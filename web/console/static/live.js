// Keeps the parts of a page that are marked data-live up to date, and says so when it cannot.
"use strict";

// A worker that has not answered in this time is called silent, though its answer is still awaited.
const silentAfterMs = 4000;
const giveUpAfterMs = 40000;

// trouble is the header's word for why the page is not current, and detail says more.
const live = { paused: false, trouble: "", detail: "", etag: "", heardAt: new Date(), aimedAt: -Infinity };

function showLive() {
  const state = live.paused ? "Paused" : live.trouble || "Live";
  byId("live").textContent = byId("live").dataset.state = state;
  root.classList.toggle("outdated", live.trouble !== "");
  const text = live.trouble && `${live.detail} What you see is from ${live.heardAt.toISOString().slice(11, 19)} UTC.`;
  if (byId("outdated").textContent !== text) byId("outdated").textContent = text;
}

function report(trouble, detail) {
  Object.assign(live, { trouble, detail });
  if (!trouble) live.heardAt = new Date();
  showLive();
}

function togglePause() {
  live.paused = !live.paused;
  showLive();
}

async function refresh() {
  const response = await fetch(document.body.dataset.refresh, {
    headers: { "X-Live": "1", "If-None-Match": live.etag },
    signal: AbortSignal.timeout(giveUpAfterMs),
  });
  if (response.status === 304) return report("");
  if (response.status === 401) return sessionEnded();
  const page = parse(await response.text());
  if (!page.body.dataset.refresh) {
    const cause = page.getElementById("cause")?.textContent ?? `The answer has the status ${response.status}.`;
    return report(response.status === 404 ? "Removed" : "Retrying", cause.replace(/\.?$/, "."));
  }
  // Rows do not move under a pointer that is aiming at one.
  const aiming = performance.now() - live.aimedAt < 1500 && !live.trouble;
  if (live.paused || aiming) return report("");
  live.etag = response.headers.get("ETag");
  adopt(page);
  report("");
}

function sessionEnded() {
  if (!document.querySelector("form[data-draft]")) return location.assign(document.body.dataset.refresh);
  report("Signed out", "Your session has ended. Saving asks for the token, and keeps what you typed.");
}

function adopt(page) {
  const focused = document.activeElement;
  const followed = followedRow();
  noteChoices();
  for (const region of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(region.id);
    if (fresh) morph(region, fresh);
  }
  document.title = page.title;
  // A page that follows a run names the next address to be refreshed from.
  document.body.dataset.refresh = page.body.dataset.refresh;
  applyChoices();
  // Rows that change their order have to move.
  if (document.activeElement !== focused) focused?.focus({ preventScroll: true });
  keepFollowing(followed);
}

function followedRow() {
  const row = document.querySelector(".followed");
  const box = row?.getBoundingClientRect();
  return { row, inSight: !row || (box.bottom >= 0 && box.top <= innerHeight) };
}

// keepFollowing scrolls to the newest node, unless the reader has scrolled away from the one before.
function keepFollowing(before) {
  const { row } = followedRow();
  if (row !== before.row && before.inSight) row?.scrollIntoView({ block: "nearest" });
}

async function stayLive() {
  keepFollowing({ inSight: true });
  for (let wait = 200; ; wait = 1000) {
    await new Promise((resolve) => setTimeout(resolve, wait));
    if (live.paused || document.hidden) continue;
    const watchdog = setTimeout(report, silentAfterMs, "No answer", "The worker does not answer.");
    await refresh().catch(() => report("Offline", "The worker cannot be reached."));
    clearTimeout(watchdog);
  }
}
