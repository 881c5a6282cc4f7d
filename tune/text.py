"""Keep users' text as text on a terminal, in a YAML comment and in a spreadsheet."""

from typing import Any


def printable(text: str) -> str:
    """One line with control characters spelled out, safe in a comment or on a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def inert(cell: Any) -> Any:
    """A CSV cell that a spreadsheet will not run as a formula."""
    risky = isinstance(cell, str) and (
        cell.startswith(("\t", "\r")) or cell.lstrip().startswith(tuple("=+-@"))
    )
    return f"'{cell}" if risky else cell
