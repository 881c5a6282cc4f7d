"""Errors that are shown to people as one message, without a traceback."""

import difflib
import shlex
import sys
from collections.abc import Iterable

KeyPath = tuple[str | int, ...]


class TuneError(Exception):
    """A failure with a message written for the user. The command exits with 1."""


class InputError(TuneError):
    """The user's input is at fault. The command exits with 2."""


class SpecError(InputError):
    """A fault at one key of a study file. Whoever read the file adds its name and the line."""

    def __init__(self, path: KeyPath, problem: str) -> None:
        super().__init__(path, problem)
        self.path = path
        self.problem = problem

    def __str__(self) -> str:
        return f"{dotted(self.path)}: {self.problem}" if self.path else self.problem


def dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))


def nearest(word: object, valid: Iterable[str]) -> str:
    """A sentence that names the closest valid word, or all of them when none is close."""
    names = sorted(valid)
    by_folded = {name.casefold(): name for name in names}
    close = difflib.get_close_matches(str(word).casefold(), by_folded, n=1, cutoff=0.55)
    if close:
        return f"Did you mean {by_folded[close[0]]!r}?"
    return f"Valid names: {', '.join(names)}." if names else "There are none."


def missing_extra(feature: str, extra: str) -> InputError:
    # This interpreter's pip finds rl-tune installed, so it adds only the extra's packages, from any folder.
    command = shlex.join([sys.executable, "-m", "pip", "install", f"rl-tune[{extra}]"])
    return InputError(f"{feature} needs the {extra} extra. Install it with: {command}")
