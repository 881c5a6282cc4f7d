// Fetches the page again and changes only what differs, which keeps the scroll, a zoom, a selection and a video.
"use strict";

const LEAST_PAUSE_MS = 2000;
const PAUSE_PER_WORK = 4; // so that a large study keeps neither the browser nor the server busy
const PATIENCE_MS = 60000;
const hasPlots = typeof drawPlots === "function";

const keyOf = (element) => `${element.tagName} ${element.id} ${element.getAttribute("aria-label")}`;

function patch(shown, fresh) {
  if (fresh.classList.contains("plot")) {
    shown.style.minHeight = fresh.style.minHeight; // all else in it is plotly's
    return;
  }
  if (fresh.dataset.version && fresh.dataset.version === shown.dataset.version) return;
  if (shown.tagName === "DETAILS") fresh.open = shown.open; // That is for the reader to say.
  for (const name of shown.getAttributeNames()) if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  patchChildren(shown, fresh);
}

function patchChildren(shown, fresh) {
  const spare = new Map();
  for (const child of shown.children) spare.set(keyOf(child), [...(spare.get(keyOf(child)) ?? []), child]);
  const elements = [...fresh.children].map((child) => {
    const match = spare.get(keyOf(child))?.shift();
    if (match) patch(match, child);
    return match ?? child.cloneNode(true);
  });
  for (const child of [...spare.values()].flat()) {
    if (hasPlots) forgetPlots(child);
    child.remove();
  }
  // An element that is in its place is not touched, since a move disturbs the scroll.
  elements.forEach((child, index) => {
    if (shown.children[index] !== child) shown.insertBefore(child, shown.children[index] ?? null);
  });
  const texts = textsBetween(fresh);
  textsBetween(shown).forEach((nodes, index) => {
    const text = joined(texts[index]);
    if (joined(nodes) === text) return;
    for (const node of nodes) node.remove();
    shown.insertBefore(new Text(text), elements[index] ?? null);
  });
}

const joined = (nodes) => nodes.map((node) => node.nodeValue).join("");

// The text nodes before each child element, and after the last.
function textsBetween(parent) {
  const gaps = [[]];
  for (const node of parent.childNodes) node instanceof Element ? gaps.push([]) : gaps.at(-1).push(node);
  return gaps;
}

async function update() {
  const known = document.querySelector("[data-version]")?.dataset.version ?? "";
  const answer = await fetch(`${location.pathname}?known=${known}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
  const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
  if (!answer.ok) return fresh.getElementById("reason")?.textContent ?? `The dashboard answers ${answer.status}.`;
  if (document.getElementById("reason")) return location.reload();
  patchChildren(document.querySelector("main"), fresh.querySelector("main"));
  if (hasPlots) await drawPlots();
}

async function keepUpdating() {
  const notice = document.getElementById("trouble");
  if (hasPlots) await firstDrawing;
  for (let work = 0; ; ) {
    await new Promise((resolve) => setTimeout(resolve, Math.max(LEAST_PAUSE_MS, PAUSE_PER_WORK * work)));
    work = 0;
    if (document.hidden) continue;
    const began = performance.now();
    const trouble = await update().catch(() => "The dashboard does not answer.");
    if (!trouble) work = performance.now() - began;
    notice.textContent = trouble ? `${trouble} What you see may be out of date.` : "";
    notice.hidden = !trouble || document.getElementById("reason") !== null;
  }
}

keepUpdating();
