"""Step into SB3's code where it has no hook."""

from collections.abc import Callable
from typing import Any


class replaced:
    """A context that replaces one object's method. Afterwards the object copies and pickles as it did.

    It is entered at every env step, where a generator would take too long.
    """

    def __init__(self, owner: object, name: str, method: Callable[..., Any]) -> None:
        self._attributes, self._name, self._method = vars(owner), name, method

    def __enter__(self) -> None:
        self._before = self._attributes.get(self._name)
        self._attributes[self._name] = self._method

    def __exit__(self, *exception: object) -> None:
        if self._before is None:
            del self._attributes[self._name]
        else:
            self._attributes[self._name] = self._before
