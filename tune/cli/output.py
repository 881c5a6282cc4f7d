"""Progress goes to standard error and results to standard output. Users' text stays text in both."""

import contextlib
import csv
import itertools
import json
import logging
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from tune.core.privacy import without_passwords
from tune.core.text import inert, printable


def say(text: str) -> None:
    """A line of progress."""
    print(_safe(text), file=sys.stderr, flush=True)


def show(text: str) -> None:
    """A result."""
    print(_safe(text), flush=True)


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def show_csv(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    for row in itertools.chain([headings], rows):
        writer.writerow([inert(printable(cell)) if isinstance(cell, str) else cell for cell in row])


def table(headings: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    cells = [[printable("-" if cell is None else str(cell)) for cell in row] for row in [headings, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _safe(text: str) -> str:
    return "\n".join(map(printable, without_passwords(text).split("\n")))


class _SayHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Whoever read our output may have gone, and a trial may still have to be handed back.
        with contextlib.suppress(OSError):
            say(record.getMessage())


def configure_logging(level: int) -> None:
    log = logging.getLogger("tune")
    log.handlers = [_SayHandler()]
    log.setLevel(level)
    log.propagate = False
