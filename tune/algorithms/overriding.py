"""Step into SB3's code where it has no hook."""

from collections.abc import Callable
from functools import partial
from typing import Any


class replaced:
    """A context that replaces one object's method. A copy of the object, or a pickle, has the class's own."""

    def __init__(self, owner: object, name: str, method: Callable[..., Any]) -> None:
        self._owner, self._name, self._method = owner, name, method

    def __enter__(self) -> None:
        attributes = vars(self._owner)
        self._before, attributes[self._name] = attributes.get(self._name), self

    def __exit__(self, *exception: object) -> None:
        if self._before is None:
            del vars(self._owner)[self._name]
        else:
            vars(self._owner)[self._name] = self._before

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._method(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (getattr(type(self._owner), self._name), self._owner)
