"use strict";
const EVERY_MS = 2000;
const PATIENCE_MS = 4000;
const live = document.getElementById("live");
let heard = Date.now();

function fallSilent(why) {
  const since = new Date(heard).toLocaleString();
  const text = `${why} What follows is from ${since}, and may no longer be true. Still trying.`;
  const line = document.querySelector("#silence p");
  if (line.textContent !== text) line.textContent = text;
  document.body.classList.add("stale");
  document.title = "No answer · latmond";
  live.textContent = "offline";
}

// Changes only what differs, so that the scroll position and a selection survive.
function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.nodeType !== Node.ELEMENT_NODE) return old.replaceWith(fresh);
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
  const olds = [...old.childNodes];
  const freshes = [...fresh.childNodes];
  freshes.forEach((node, at) => (at < olds.length ? update(olds[at], node) : old.append(node)));
  olds.slice(freshes.length).forEach((node) => node.remove());
}

function show(page) {
  for (const time of page.querySelectorAll("time")) time.title = new Date(time.dateTime).toLocaleString();
  update(document.getElementById("status"), page.getElementById("status"));
  document.title = page.title;
  document.body.classList.remove("stale");
  live.textContent = "live";
  heard = Date.now();
}

// After a sleep or a long time in the background, what is shown is old.
function checkAge() {
  const old = Date.now() - heard > 2 * EVERY_MS + PATIENCE_MS;
  if (old && !document.hidden && !document.body.classList.contains("stale")) fallSilent("No recent reply.");
}

async function refresh() {
  checkAge();
  try {
    // Not location.href: fetch refuses a URL with a password in it.
    const url = location.origin + location.pathname + location.search;
    const reply = await fetch(url, { cache: "no-store", signal: AbortSignal.timeout(PATIENCE_MS) });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (!reply.ok) fallSilent(`The reply was HTTP ${reply.status}.`);
    else if (!page.querySelector("#status > #verdict")) fallSilent("Something else answers at this address.");
    else show(page);
  } catch {
    fallSilent("It has stopped, or cannot be reached.");
  }
  setTimeout(refresh, EVERY_MS);
}

document.addEventListener("visibilitychange", checkAge);
show(document);
setTimeout(refresh, EVERY_MS);
