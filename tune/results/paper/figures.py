"""A comparison's figures, as SVG or PDF."""

import contextlib
import io
import itertools
import math
import textwrap
import warnings
from collections.abc import Sequence

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from tune.core.errors import InputError
from tune.core.text import printable
from tune.results.paper.comparison import Comparison
from tune.results.paper.estimates import Estimate
from tune.results.paper.tables import task_name

WIDTH = 6.5  # inches: the text of a page
COLUMNS = 3
# Okabe and Ito's palette, which colour-blind readers can tell apart. The dashes do so in grey print.
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_DASHES = ("-", "--", "-.", ":")
_STYLE = {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,  # Scores near -500 would read as small numbers, with -5e2 beside the axis.
    "text.parse_math": False,  # a $ in a user's name is no formula
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "tune",  # with no date, the same runs then give the same file
}


def draw(comparison: Comparison, kind: str) -> dict[str, bytes]:
    """Each figure's file, by its name: curves, scores, and with several configs improvement."""
    configs = dict.fromkeys(row.config for row in comparison.rows)
    looks = dict(zip(configs, zip(itertools.cycle(_COLORS), itertools.cycle(_DASHES)), strict=False))
    fonts = _fonts_for(
        "".join([comparison.metric, *configs, *(row.task or "" for row in comparison.rows)]), kind
    )
    with matplotlib.rc_context(_STYLE | {"font.family": fonts}), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")  # An SVG is drawn with its reader's fonts.
        figures = {"curves": _curves(comparison, looks), "scores": _scores(comparison, looks)}
        figures |= {"improvement": _improvement(comparison)} if comparison.improvements else {}
        return {name: _saved(figure, kind) for name, figure in figures.items()}


def _fonts_for(text: str, kind: str) -> list[str]:
    """The usual font, and then any of this machine's that have characters which it lacks."""
    missing, names = set(printable(text)), list[str]()
    for path in itertools.chain(
        [font_manager.findfont("DejaVu Sans")], sorted(font_manager.findSystemFonts())
    ):
        with contextlib.suppress(OSError, RuntimeError, NotImplementedError):  # Some fonts hold only bitmaps.
            font = font_manager.get_font(path)
            if found := {character for character in missing if font.get_char_index(ord(character))}:
                font_manager.fontManager.addfont(path)
                missing, names = missing - found, [*names, font.family_name]
        if not missing:
            break
    if missing and kind == "pdf":
        raise InputError(
            f"No font on this machine has {''.join(sorted(missing))[:20]}, and a PDF must hold its own. "
            "Install one, such as Noto Sans CJK (fonts-noto-cjk) for Chinese, Japanese and Korean, "
            "or use --figure-format svg."
        )
    return [*names, "sans-serif"]


def _saved(figure: Figure, kind: str) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=kind, metadata={"Date" if kind == "svg" else "CreationDate": None})
    return file.getvalue()


def _label(text: str) -> str:
    return textwrap.fill(printable(text), 32)


def _curves(comparison: Comparison, looks: dict[str, tuple[str, str]]) -> Figure:
    tasks = list(dict.fromkeys(curve.task for curve in comparison.curves))
    columns = min(len(tasks), COLUMNS)
    rows = math.ceil(len(tasks) / columns)
    height = rows * (3 if columns == 1 else 2.1) + 0.2 * math.ceil(len(looks) / COLUMNS)
    figure, lines = Figure(figsize=(WIDTH, height), layout="constrained"), {}
    for place, task in enumerate(tasks):
        axes = figure.add_subplot(rows, columns, place + 1, title=_label(task), xlabel="training steps")
        for curve in (curve for curve in comparison.curves if curve.task == task):
            color, dashes = looks[curve.config]
            marker = "o" if len(curve.steps) == 1 else ""
            (lines[curve.config],) = axes.plot(curve.steps, curve.mean, color=color, ls=dashes, marker=marker)
            axes.fill_between(curve.steps, curve.low, curve.high, color=color, alpha=0.18, linewidth=0)
        axes.set_ylabel("" if place % columns else _label(comparison.metric))
        axes.set_xlim(left=0)
        axes.xaxis.set(
            major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator(4, steps=[1, 2, 5, 10])
        )
        axes.grid(alpha=0.25)
    names = list(map(_label, lines))
    figure.legend(list(lines.values()), names, loc="outside upper center", ncols=COLUMNS, frameon=False)
    return figure


def _scores(comparison: Comparison, looks: dict[str, tuple[str, str]]) -> Figure:
    """Over all the tasks if there is such a score, and else on each."""
    scored = [row for row in comparison.rows if row.mean]
    shown = [row for row in scored if row.task is None] or scored
    panels = [list(rows) for _, rows in itertools.groupby(shown, lambda row: row.task)]
    heights = [0.9 + 0.25 * len(rows) for rows in panels]
    figure = Figure(figsize=(WIDTH, sum(heights)), layout="constrained")
    grid = figure.subplots(len(panels), 2, squeeze=False, sharex="row", sharey="row", height_ratios=heights)
    for pair, rows in zip(grid, panels, strict=True):
        for axes, title, values in zip(
            pair, ("Mean", "IQM"), zip(*((r.mean, r.iqm) for r in rows), strict=True), strict=True
        ):
            _intervals(axes, [row.config for row in rows], values, [looks[row.config][0] for row in rows])
            axes.set(title=title, xlabel=_label(f"{comparison.metric} on {task_name(comparison, rows[0])}"))
    return figure


def _improvement(comparison: Comparison) -> Figure:
    pairs = comparison.improvements
    figure = Figure(figsize=(WIDTH, 0.7 + 0.3 * len(pairs)), layout="constrained")
    axes = figure.add_subplot(xlabel="P(X beats Y)", xlim=(-0.02, 1.02))
    names = [f"X: {pair.config}, Y: {pair.against}" for pair in pairs]
    _intervals(axes, names, [pair.probability for pair in pairs], [_COLORS[0]] * len(pairs))
    axes.axvline(0.5, color="grey", linestyle=":", linewidth=1)
    return figure


def _intervals(axes: Axes, names: Sequence[str], values: Sequence[Estimate], colors: Sequence[str]) -> None:
    for place, (estimate, color) in enumerate(zip(values, colors, strict=True)):
        if estimate.low is not None and estimate.high is not None:
            axes.plot(
                [estimate.low, estimate.high],
                [place] * 2,
                color=color,
                lw=9,
                alpha=0.5,
                solid_capstyle="butt",
            )
        axes.plot(estimate.value, place, "|", color="black", markersize=11, markeredgewidth=1.5)
    axes.set_yticks(range(len(names)), list(map(_label, names)))
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(axis="x", alpha=0.25)
