"""Secrets stay with their owner. This is the rule for messages, for files on disk and for pages."""

import contextlib
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from tune.core.errors import KeyPath, dotted

# The owner has the dashboard's key or its password, and a guest has neither. A reader was sent a report.
Audience = Literal["owner", "reader", "guest"]
MASK = "***"
HIDDEN = "(hidden)"
_PASSWORD_IN_URL = re.compile(r"(:/{1,3}[^\s:/@]*:)\S*(?=@)|(password=)[^\s&'\"]+", re.IGNORECASE)
# Under these keys, and under an import path, values go to the user's own code. So any may be a secret.
_PASSED_ON = re.compile(r"kwargs|args|set|options|params|command|.*[.:].*")
_SHORTEST_SECRET = 5
_SHORTEST_INSIDE_A_WORD = 8


def without_passwords(text: str) -> str:
    """Every message goes through this, since it may repeat an argument or a library's own words."""
    return _PASSWORD_IN_URL.sub(lambda found: (found[1] or found[2]) + MASK, text)


def masked(text: str, masks: dict[str, str]) -> str:
    """Each key becomes its value, the longest first. A short one must stand as a word of its own."""
    patterns = [
        re.escape(secret) if len(secret) >= _SHORTEST_INSIDE_A_WORD else rf"\b{re.escape(secret)}\b"
        for secret in sorted(filter(None, masks), key=len, reverse=True)
    ]
    return re.sub("|".join(patterns), lambda found: masks[found[0]], text) if patterns else text


def make_private_folder(path: Path) -> None:
    """A folder that exists keeps its mode, since its owner may have shared it on purpose."""
    path.mkdir(0o700, parents=True, exist_ok=True)


def make_private_file(path: Path) -> None:
    """An empty one, unless it exists."""
    make_private_folder(path.parent)
    with contextlib.suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)


class Disclosure:
    """What one audience may read of a study. `public` holds the words that its pages show in any case."""

    def __init__(self, audience: Audience, document: dict[str, Any], public: Collection[str] = ()) -> None:
        self.audience = audience
        self._masks = {
            form: f"<{dotted(path)}>"
            for path, value in _fixed_values(document, ())
            for form in _forms(value)
            if len(form) >= _SHORTEST_SECRET and form not in public
        }

    def ours(self, text: str) -> str:
        """For tune's own words. Anyone but the owner reads a fixed value's key in place of the value."""
        return without_passwords(text if self.audience == "owner" else masked(text, self._masks))

    def theirs(self, text: str) -> str:
        """For what may quote the user's code or data, such as a reason, a warning or a script's output."""
        return HIDDEN if self.audience == "guest" else self.ours(text)


def _fixed_values(value: Any, path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _fixed_values(item, (*path, key))
    elif type(value) in (str, int) and any(_PASSED_ON.fullmatch(str(key)) for key in path):
        yield path, str(value)


def _forms(value: str) -> Iterable[str]:
    """A program may print it escaped, or print one word of it, as of a command or a header."""
    words = [word for word in re.split(r"[\s='\"]+", value) if not word.startswith(("-", "{"))]
    return [value, repr(value)[1:-1], quote(value, safe=""), *words]
