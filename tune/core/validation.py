"""Turn pydantic's findings into one message that names the key, the rule and the value."""

import re
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from tune.core.errors import KeyPath, SpecError, nearest
from tune.study.schema import UnknownKey

Model = TypeVar("Model", bound=BaseModel)


def validated(model: type[Model], data: Any, path: KeyPath = ()) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise _explain(error, path) from error


def coerced(adapter: TypeAdapter[Any], value: Any, path: KeyPath) -> Any:
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        raise _explain(error, path) from error


def _explain(error: ValidationError, base: KeyPath) -> SpecError:
    first = error.errors()[0]
    # A union adds its member's type to the location, and that is no key of the file.
    path = (*base, *(part for part in first["loc"] if not re.search(r"\[|^constrained-", str(part))))
    value, context = first["input"], first.get("ctx", {})
    cause = context.get("error")
    if isinstance(cause, UnknownKey):
        return SpecError((*path, cause.key), str(cause))
    if cause:
        return SpecError(path, f"{cause}.")
    if first["type"] == "missing":
        return SpecError(path, "this key is required.")
    rule = first["msg"].replace("Input should", "must").replace("a valid ", "a ").replace("a int", "an int")
    if first["type"] in ("model_type", "dict_type"):
        rule = "must be a mapping of keys to values"
    rule = re.sub(r", (unable to|got a).*", "", rule)
    hint = ""
    if first["type"] == "literal_error" and isinstance(value, str):
        suggestion = nearest(value, re.findall(r"'(.*?)'", context["expected"]))
        hint = f" {suggestion}" if suggestion.endswith("?") else ""
    elif isinstance(value, str) and re.fullmatch(r"[\d, .']+", value):
        hint = " Write numbers with a decimal point and no separators: 0.5, 100000."
    return SpecError(path, f"{rule}, not {repr(value)[:200]}.{hint}")
