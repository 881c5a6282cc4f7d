"""Other tuners print 2048 as 2048.0, which `range` and torch refuse."""

import inspect
import re
from collections.abc import Iterable
from typing import Any


def as_whole(value: Any) -> Any:
    """The value, with each whole float in it as an integer."""
    if isinstance(value, list):
        return list(map(as_whole, value))
    if isinstance(value, dict):
        return {key: as_whole(item) for key, item in value.items()}
    return int(value) if isinstance(value, float) and value.is_integer() else value


def with_whole_numbers(arguments: dict[str, Any], parameters: Iterable[inspect.Parameter]) -> dict[str, Any]:
    """The arguments, with integers where a parameter's annotation, or else its default, asks for them."""

    def takes_integers(parameter: inspect.Parameter) -> bool:
        if parameter.annotation is parameter.empty:
            return type(parameter.default) is int
        return {"int", "float"} & set(re.findall(r"\w+", str(parameter.annotation))) == {"int"}

    whole = {parameter.name for parameter in parameters if takes_integers(parameter)}
    return {name: as_whole(value) if name in whole else value for name, value in arguments.items()}
