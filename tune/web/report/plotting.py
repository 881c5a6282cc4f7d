"""The look of the report's figures, which are plain data for plotly.js."""

import html
import math
from collections.abc import Sequence
from typing import Any, TypeVar

from tune.core.text import printable

Item = TypeVar("Item")
Trace = dict[str, Any]
Figure = dict[str, Any]

Point = tuple[float | None, float | None, str]  # x, y and what hovering over it shows

# After Okabe and Ito's palette, which colour-blind readers can tell apart. Each shows on white and on black.
WINNER, COMPLETED, RUNNING, FAILED = "#e06600", "#2b8ccb", "#009e73", "#cc79a7"
MUTED, INK, BROKEN = "#a3adb8", "#727e8b", "#e0264b"
WINNERS = "winner"  # The winner's traces are hidden as one, and stay so when another trial takes the lead.
CLEAR = "rgba(0,0,0,0)"


def as_text(value: object, most: int = 40) -> str:
    """Cut to `most` characters, and escaped, since plotly reads tags and entities in every label."""
    text = printable(str(value))
    return html.escape(text if len(text) <= most else f"{text[: most - 1]}…", quote=False)


def thinned(items: Sequence[Item], most: int) -> Sequence[Item]:
    """An even sample that starts with the first. A browser draws only so many points quickly."""
    return items if len(items) <= most else [items[index * len(items) // most] for index in range(most)]


def dots(name: str, points: Sequence[Point], color: str, **marker: Any) -> Trace:
    x, y, hints = zip(*points, strict=True) if points else ((), (), ())
    marker = {"color": color, "size": 8, "opacity": 0.8} | marker
    return {
        "name": name,
        "mode": "markers",
        "x": x,
        "y": y,
        "hovertext": hints,
        "hoverinfo": "text",
        "marker": marker,
    }


def lines(
    name: str,
    curves: Sequence[Sequence[Point]],
    color: str,
    width: float,
    opacity: float = 1,
    dash: str = "solid",
) -> Trace:
    """One trace with gaps, which plotly draws far faster than a trace for each curve."""
    points = [point for curve in curves for point in (*curve, (None, None, ""))]
    trace = dots(name, points, color, size=5, opacity=1, line={"width": 0})
    # A curve of one evaluation has no line to show it.
    mode = "lines+markers" if any(len(curve) == 1 for curve in curves) else "lines"
    return trace | {"mode": mode, "opacity": opacity, "line": {"color": color, "width": width, "dash": dash}}


def axis(title: str = "", **options: Any) -> dict[str, Any]:
    look = {"automargin": True, "zeroline": False, "ticklabelstandoff": 5}
    return {"title": {"text": title, "standoff": 8}} | look | options


def score_axis(title: str, traces: Sequence[Trace], along: str = "y") -> dict[str, Any]:
    """If all scores are equal but for rounding, as at a reward ceiling, plotly would show a sliver around them."""
    scores = [score for trace in traces for score in trace[along] if score is not None]
    is_flat = bool(scores) and math.isclose(min(scores), max(scores))
    return axis(as_text(title), rangemode="tozero" if is_flat else "normal")


def log_axis(low: float, high: float, kind: str, title: str = "") -> dict[str, Any]:
    """ticks.js labels it, by the `kind` of a distribution. For near_one, a value lies at 1 minus itself."""
    ends = math.log10(low), math.log10(high)
    return axis(title, type="log", range=padded(*ends), meta=kind)


def padded(low: float, high: float) -> list[float]:
    margin = 0.07 * (high - low) or 1
    return [low - margin, high + margin]


def rows(labels: Sequence[str]) -> dict[str, Any]:
    """A vertical axis on which row i, counted from the top, is at y = i."""
    span = [len(labels) - 0.5, -0.5]
    return axis(tickvals=list(range(len(labels))), ticktext=labels, range=span, fixedrange=True)


def _hover_targets(trace: Trace, x_axis: dict[str, Any]) -> list[dict[str, Any]]:
    """Of two markers under the pointer, plotly names the smaller. So an unseen annotation covers each star."""
    if trace["marker"].get("symbol") != "star":
        return []
    size = trace["marker"]["size"]
    unseen = {
        "text": " ",
        "showarrow": False,
        "width": size,
        "height": size,
        "borderpad": 0,
        "borderwidth": 0,
    }
    unseen |= {"name": WINNERS, "hoverlabel": {"bgcolor": WINNER}}
    return [
        unseen | {"x": math.log10(x) if x_axis.get("type") == "log" else x, "y": y, "hovertext": hint}
        for x, y, hint in zip(trace["x"], trace["y"], trace["hovertext"], strict=True)
    ]


def figure(
    traces: Sequence[Trace],
    x: dict[str, Any],
    y: dict[str, Any],
    height: int,
    legend: bool = True,
    **further: Any,
) -> Figure:
    """The page's style sheet colours the text and the grid."""
    layout = {
        "xaxis": x,
        "yaxis": y,
        "height": height,
        "margin": {"l": 10, "r": 20, "t": 10, "b": 10},
        "font": {"family": "system-ui, sans-serif", "size": 13},
        "paper_bgcolor": CLEAR,
        "plot_bgcolor": CLEAR,
        "annotations": [target for trace in traces for target in _hover_targets(trace, x)],
        "hovermode": "closest",
        "showlegend": legend,
        "legend": {
            "orientation": "h",
            "x": 0,
            "y": 1.02,
            "yanchor": "bottom",
            "maxheight": 400,
            "tracegroupgap": 0,
        },
    }
    return {"data": [trace for trace in traces if trace["x"]], "layout": layout | further}
