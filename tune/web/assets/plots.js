// Draws each figure that the page holds as JSON. The live page calls drawPlots again after each update.
"use strict";

const drawnFrom = new WeakMap();
const isStale = (place) => drawnFrom.get(place) !== place.nextElementSibling.textContent;
const allPlots = () => [...document.querySelectorAll(".plot")];
const inSight = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) if (isIntersecting && target.isConnected) draw(target);
});

function draw(place) {
  if (!isStale(place)) return;
  const isNew = !drawnFrom.has(place);
  drawnFrom.set(place, place.nextElementSibling.textContent);
  const { data, layout } = JSON.parse(drawnFrom.get(place));
  Plotly.react(place, data, layout, { displayModeBar: false, responsive: true, showTips: false });
  if (!isNew) return;
  // plotly would take a swipe for a zoom. A tap still reaches it, as a mouse event.
  place.addEventListener("touchstart", (event) => event.stopPropagation(), { capture: true, passive: true });
  place.on("plotly_afterplot", () => makeScalable(place));
  makeScalable(place);
}

function makeScalable(place) {
  for (const svg of place.querySelectorAll(".main-svg")) {
    svg.setAttribute("viewBox", `0 0 ${svg.getAttribute("width")} ${svg.getAttribute("height")}`);
  }
}

function forgetPlots(part) {
  for (const place of [part, ...part.querySelectorAll(".plot")].filter((each) => drawnFrom.has(each))) {
    inSight.unobserve(place);
    Plotly.purge(place);
  }
}

// One at a time, so that the page can be used meanwhile. There may be a hundred small ones, so those are redrawn
// only when they are in sight.
async function drawPlots() {
  for (const place of allPlots().filter(isStale)) {
    inSight.unobserve(place);
    inSight.observe(place);
  }
  for (const place of allPlots().filter(isStale)) {
    if (drawnFrom.has(place) && place.closest(".grid")) continue;
    draw(place);
    await new Promise((resolve) => setTimeout(resolve));
  }
}

addEventListener("beforeprint", () => allPlots().forEach(draw));
const firstDrawing = drawPlots();
