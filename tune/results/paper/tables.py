"""A comparison as Markdown, CSV or LaTeX."""

import csv
import io
import math
import re
from dataclasses import astuple, dataclass

from tune.core.text import inert, markdown_table, number, plain_markdown, printable
from tune.results.paper.comparison import Comparison, Row
from tune.results.paper.estimates import Estimate

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # which a row's \\ would take for its argument
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
}


@dataclass(frozen=True)
class Table:
    caption: str
    headings: list[str]
    rows: list[list[str | int | Estimate | None]]


def tables_of(comparison: Comparison) -> list[Table]:
    """The scores, and with several configs the probabilities of improvement."""
    rows = comparison.rows
    recorded = _recorded_names(comparison)
    with_left_out = any(row.left_out for row in rows)
    scores = Table(
        comparison.method,
        ["Config", "Task", "Runs", *["Left out"] * with_left_out, "Mean", "IQM", *recorded],
        [
            [
                row.config,
                task_name(comparison, row),
                row.runs,
                *[row.left_out] * with_left_out,
                row.mean,
                row.iqm,
                *(row.metrics.get(name, "") for name in recorded),
            ]
            for row in rows
        ],
    )
    improvements = Table(
        "The probability that a run of X beats a run of Y on the same task. A tie counts as half.",
        ["X", "Y", "Tasks", "P(X beats Y)"],
        [[each.config, each.against, each.tasks, each.probability] for each in comparison.improvements],
    )
    return [table for table in (scores, improvements) if table.rows]


def _recorded_names(comparison: Comparison) -> list[str]:
    return list(dict.fromkeys(name for row in comparison.rows for name in row.metrics))


def task_name(comparison: Comparison, row: Row) -> str:
    return row.task or f"all tasks{', scaled' * comparison.scaled}"


def cell_text(cell: str | int | Estimate | None) -> str:
    if not isinstance(cell, Estimate):
        return "no score" if cell is None else printable(str(cell))
    if cell.low is None or cell.high is None:
        return number(cell.value)
    decimals = max(1 - math.floor(math.log10(cell.high - cell.low)), 0)  # two digits of the interval's width
    is_plain = decimals < 9 and max(-cell.low, cell.high) < 1e15
    value, low, high = (f"{each:z.{decimals}f}" if is_plain else f"{each:.6g}" for each in astuple(cell))
    return f"{value} ({low}, {high})"


def as_markdown(comparison: Comparison) -> str:
    parts = []
    for table in tables_of(comparison):
        cells = [list(map(cell_text, row)) for row in table.rows]
        parts += [markdown_table(table.headings, cells), plain_markdown(table.caption)]
    notes = "\n".join(f"- {plain_markdown(note)}" for note in comparison.notes)
    return "\n\n".join(filter(None, [*parts, notes])) + "\n"


def as_csv(comparison: Comparison) -> str:
    """Unrounded. The rows of probabilities follow those of scores, and each leaves the other's columns empty."""

    def columns(name: str, estimate: Estimate | None) -> dict[str, float | None]:
        values = astuple(estimate) if estimate else (None, None, None)
        return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))

    records = [
        {"config": row.config, "task": task_name(comparison, row), "runs": row.runs, "left_out": row.left_out}
        | columns("mean", row.mean)
        | columns("iqm", row.iqm)
        | {
            key: value
            for name in _recorded_names(comparison)
            for key, value in columns(f"metrics.{name}", row.metrics.get(name)).items()
        }
        for row in comparison.rows
    ]
    headings = [*records[0], "against", *columns("probability", None)]
    records += [
        {"config": each.config, "against": each.against} | columns("probability", each.probability)
        for each in comparison.improvements
    ]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [inert(printable(cell)) if isinstance(cell, str) else cell for cell in row]
        for row in [headings, *(map(record.get, headings) for record in records)]
    )
    return text.getvalue()


def as_latex(comparison: Comparison) -> str:
    lines = [r"% Needs \usepackage{booktabs}.", *(f"% {_comment(note)}" for note in comparison.notes)]
    for table in tables_of(comparison):
        alignment = "".join("l" if isinstance(cell, str) else "r" for cell in table.rows[0])
        heading = " & ".join(map(_latex_text, table.headings)) + r" \\"
        rows = (" & ".join(map(_latex_cell, row)) + r" \\" for row in table.rows)
        lines += [r"\begin{table}", r"\centering", rf"\caption{{{_latex_text(table.caption)}}}"]
        lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", heading, r"\midrule", *rows]
        lines += [r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def _comment(text: str) -> str:
    return printable(text).replace("^^", "^ ^")  # TeX reads ^^M as the end of a line


def _latex_cell(cell: str | int | Estimate | None) -> str:
    text = cell_text(cell)
    return re.sub(r"(?<!e)-", "$-$", text) if isinstance(cell, Estimate) else _latex_text(text)


def _latex_text(text: str) -> str:
    escaped = printable(text).translate(str.maketrans(_LATEX))
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)  # a pair would be set as a dash or a quotation mark


FORMATS = {"markdown": as_markdown, "csv": as_csv, "latex": as_latex}
