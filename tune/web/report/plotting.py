"""The look of the report's figures, which are plain data for plotly.js."""

import html
from collections.abc import Sequence
from typing import Any, TypeVar

from tune.core.text import printable

Item = TypeVar("Item")
Trace = dict[str, Any]
Figure = dict[str, Any]

Point = tuple[float | None, float | None, str]  # x, y and what hovering over it shows

# After Okabe and Ito's palette, which colour-blind readers can tell apart. Each shows on white and on black.
WINNER, COMPLETED, RUNNING, FAILED = "#e06600", "#2b8ccb", "#009e73", "#cc79a7"
MUTED, INK = "#a3adb8", "#727e8b"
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
    name: str, curves: Sequence[Sequence[Point]], color: str, width: float, opacity: float = 1
) -> Trace:
    """One trace with gaps, which plotly draws far faster than a trace for each curve."""
    points = [point for curve in curves for point in (*curve, (None, None, ""))]
    trace = dots(name, points, color, size=5, opacity=1, line={"width": 0})
    # A curve of one evaluation has no line to show it.
    mode = "lines+markers" if any(len(curve) == 1 for curve in curves) else "lines"
    return trace | {"mode": mode, "opacity": opacity, "line": {"color": color, "width": width}}


def axis(title: str = "", **options: Any) -> dict[str, Any]:
    look = {"automargin": True, "zeroline": False, "ticklabelstandoff": 5}
    return {"title": {"text": title, "standoff": 8}} | look | options


def log_axis(title: str = "", **options: Any) -> dict[str, Any]:
    return axis(title, type="log", tickformat=".4~g", **options)


def rows(labels: Sequence[str]) -> dict[str, Any]:
    """A vertical axis on which row i, counted from the top, is at y = i."""
    span = [len(labels) - 0.5, -0.5]
    return axis(tickvals=list(range(len(labels))), ticktext=labels, range=span, fixedrange=True)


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
        "uirevision": "kept",  # a zoom outlasts new data
        "hovermode": "closest",
        "showlegend": legend,
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"},
    }
    return {"data": [trace for trace in traces if trace["x"]], "layout": layout | further}
