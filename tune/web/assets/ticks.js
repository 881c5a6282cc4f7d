// Ticks for a logarithmic axis, at any width and zoom. plotly's own overprint, and cannot show 1 - x as x.
"use strict";

const CHARACTER_PIXELS = 7.5;
const GAP_PIXELS = 12;

function tickText(value, kind) {
  if (kind === "near_one") return String(Number((1 - value).toFixed(15)));
  const rounded = Number(value.toPrecision(12));
  if (rounded < 1e-3 || (rounded >= 1e6 && kind !== "pow2")) return rounded.toExponential().replace("+", "");
  return rounded.toLocaleString("en", { maximumFractionDigits: 15 });
}

function multiples(step, low, high) {
  const first = Math.ceil(low / step - 1e-9);
  const count = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length: Math.max(count, 0) }, (_, index) => (first + index) * step);
}

// Sets of round values that cover 10 ** low to 10 ** high, the densest first.
function* roundValues(low, high, kind) {
  const base = kind === "pow2" ? 2 : 10;
  const [from, to] = [low, high].map((end) => end / Math.log10(base));
  if (base === 10 && high - low < 1) {
    const unit = 10 ** Math.floor(Math.log10(10 ** high - 10 ** low) - 1);
    for (const step of [1, 2, 5, 10, 20, 50]) yield multiples(step * unit, 10 ** low, 10 ** high);
  }
  for (const digits of base === 10 ? [[1, 2, 5], [1, 3]] : []) {
    yield multiples(1, from - 1, to).flatMap((power) => digits.map((digit) => digit * 10 ** power));
  }
  for (let step = 1; step <= to - from + 1; step++) yield multiples(step, from, to).map((power) => base ** power);
}

function logTicks({ range, meta: kind }, pixels) {
  const [low, high] = [Math.min(...range), Math.max(...range)];
  const place = (value) => ((Math.log10(value) - low) / (high - low)) * pixels;
  const isWhole = (value) => Math.abs(value - Math.round(value)) < 1e-9 && value >= 0.5;
  let fewest = { tickvals: [], ticktext: [] };
  for (const values of roundValues(low, high, kind)) {
    const tickvals = values.filter(
      (value) => place(value) >= 0 && place(value) <= pixels && (!["log_int", "pow2"].includes(kind) || isWhole(value)),
    );
    const ticktext = tickvals.map((value) => tickText(value, kind));
    const needs = (index) => ((ticktext[index].length + ticktext[index + 1].length) * CHARACTER_PIXELS) / 2 + GAP_PIXELS;
    if (tickvals.slice(1).every((value, index) => place(value) - place(tickvals[index]) >= needs(index))) {
      // One tick gives no scale, so it serves only if no two fit.
      if (tickvals.length > 1) return { tickvals, ticktext, tickangle: 0 };
      if (!fewest.tickvals.length) fewest = { tickvals, ticktext, tickangle: 0 };
    }
  }
  return fewest;
}
