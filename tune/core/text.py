"""Show numbers, and keep users' text as text on a terminal, in a YAML comment, a path, Markdown and a spreadsheet."""

import re
from collections.abc import Sequence
from typing import Any

# Python calls these unprintable, but Persian, Hindi, Japanese, emoji and more are ordinarily written with them:
# joiners, marks of direction, the soft hyphen, and no-break and wide spaces.
_ORDINARY = frozenset("\u200c\u200d\u200e\u200f\u061c\u180e\u00ad\u00a0\u202f\u3000")


def printable(text: str) -> str:
    """One line with control characters spelled out, safe in a comment or on a terminal."""
    return "".join(char if char.isprintable() or char in _ORDINARY else repr(char)[1:-1] for char in text)


def number(value: float) -> str:
    """Short enough to read at a glance."""
    return f"{value:,.0f}" if 10_000 <= abs(value) < 1e15 else f"{value:.4g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def as_file_name(name: str) -> str:
    """A user's name for something, as one part of a path."""
    return re.sub(r"[^\w.+-]|^\.", "_", name).encode()[:120].decode(errors="ignore")


def inert(cell: Any) -> Any:
    """A CSV cell that a spreadsheet will not run as a formula."""
    risky = isinstance(cell, str) and (
        cell.startswith(("\t", "\r")) or cell.lstrip().startswith(tuple("=+-@"))
    )
    return f"'{cell}" if risky else cell


def plain_markdown(text: str) -> str:
    # An underscore between two letters or digits, as in ppo_1, is never emphasis.
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def markdown_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    cells = [list(map(plain_markdown, row)) for row in [headings, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)
