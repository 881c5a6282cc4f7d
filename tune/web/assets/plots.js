// Draws each figure that the page holds as JSON. The live page calls drawPlots again after each update.
"use strict";

const Y_AXIS_PIXELS = 85;
const LEGEND_ROW_PIXELS = 35;
const drawnFrom = new WeakMap();
// The reader's zoom and hidden curves, by the figure's label. plotly would match curves by their place in the list.
const views = new Map();
let held = null; // The plot that is being dragged over, which an update must not disturb.

const sourceOf = (place) => `${place.clientWidth} ${place.nextElementSibling.textContent}`;
const isStale = (place) => drawnFrom.get(place) !== sourceOf(place);
const allPlots = (part = document) => [...part.querySelectorAll("div.plot")];
const keyOfTrace = (trace) => trace.legendgroup ?? trace.name;
const inSight = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) if (isIntersecting) drawIfStale(target);
});

function viewOf(place) {
  const label = place.getAttribute("aria-label");
  if (!views.has(label)) views.set(label, { ranges: {}, hidden: new Set(), legendHeight: 0 });
  return views.get(label);
}

function drawIfStale(place) {
  if (place.isConnected && place !== held && isStale(place)) draw(place);
}

function draw(place) {
  const isNew = !drawnFrom.has(place);
  const view = viewOf(place);
  drawnFrom.set(place, sourceOf(place));
  const { data, layout } = JSON.parse(place.nextElementSibling.textContent);
  for (const trace of data) trace.visible = view.hidden.has(keyOfTrace(trace)) ? "legendonly" : true;
  for (const note of layout.annotations) note.visible = !view.hidden.has(note.name);
  for (const [axis, range] of Object.entries(view.ranges)) layout[axis].range = [...range];
  layout.width = place.clientWidth;
  layout.height += view.legendHeight;
  if (layout.xaxis.type === "log") Object.assign(layout.xaxis, logTicks(layout.xaxis, layout.width - Y_AXIS_PIXELS));
  const options = { displayModeBar: false, doubleClick: false, showTips: false };
  Plotly.react(place, data, layout, options);
  // plotly gives level curves an axis with no height, on which rounding errors would look like progress.
  const [low, high] = place._fullLayout.yaxis.range;
  if (Math.abs(high - low) < 1e-12 * Math.abs(high)) {
    const yaxis = { ...layout.yaxis, autorange: false, range: [low - Math.abs(low) / 20, high + Math.abs(high) / 20] };
    Plotly.react(place, data, { ...layout, yaxis }, options);
  }
  if (isNew) listenTo(place);
  makeScalable(place);
  // On a phone the legend takes several rows, which must not come out of the plot's own height.
  const legendHeight = Math.max((place._fullLayout.legend?._height ?? 0) - LEGEND_ROW_PIXELS, 0);
  if (legendHeight > view.legendHeight) {
    view.legendHeight = legendHeight;
    draw(place);
  }
}

function listenTo(place) {
  const view = viewOf(place);
  const redraw = () => setTimeout(() => drawnFrom.has(place) && draw(place));
  // plotly would take a swipe for a zoom. A tap still reaches it, as a mouse event.
  place.addEventListener("touchstart", (event) => event.stopPropagation(), { capture: true, passive: true });
  place.addEventListener("mousedown", () => (held = place), { capture: true });
  place.on("plotly_afterplot", () => makeScalable(place));
  place.on("plotly_relayout", (changes) => {
    const axes = Object.keys(changes).flatMap((key) => key.match(/^[xy]axis(?=\.range)/) ?? []);
    for (const axis of axes) view.ranges[axis] = [...place.layout[axis].range];
    if (axes.length) redraw();
  });
  place.on("plotly_doubleclick", () => {
    view.ranges = {};
    redraw();
  });
  place.on("plotly_restyle", () => {
    for (const trace of place.data) view.hidden[trace.visible === "legendonly" ? "add" : "delete"](keyOfTrace(trace));
    redraw();
  });
}

function makeScalable(place) {
  for (const svg of place.querySelectorAll(".main-svg")) {
    svg.setAttribute("viewBox", `0 0 ${svg.getAttribute("width")} ${svg.getAttribute("height")}`);
  }
}

function forgetPlots(part) {
  for (const place of [part, ...allPlots(part)].filter((each) => drawnFrom.delete(each))) {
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
    drawIfStale(place);
    await new Promise((resolve) => setTimeout(resolve));
  }
}

addEventListener("mouseup", () => (held = null), { capture: true });
addEventListener("resize", drawPlots);
addEventListener("beforeprint", () => allPlots().forEach(drawIfStale));
const firstDrawing = drawPlots();
