"""The types of a study file's values, and one message for a fault that names its key, rule and value."""

import re
from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from tune.core.errors import KeyPath, SpecError, nearest

Model = TypeVar("Model", bound=BaseModel)


def _refuse_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {str(value).lower()}")
    return value


def short_for(key: str) -> BeforeValidator:
    """Let a plain word stand for a mapping with that one key."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


NotBool = BeforeValidator(_refuse_bool)
OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Count = Annotated[int, NotBool, Field(ge=1, le=10**12)]
Number = Annotated[float, NotBool, Field(allow_inf_nan=False)]
Positive = Annotated[Number, Field(gt=0)]
Seed = Annotated[int, NotBool, Field(ge=0, lt=2**31)]


class UnknownKey(ValueError):
    def __init__(self, key: str, valid: list[str]) -> None:
        super().__init__(f"unknown key. {nearest(key, valid)}")
        self.key = key


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, serialize_by_alias=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        valid = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data if isinstance(data, dict) else ():
            if key not in valid:
                raise UnknownKey(key, valid)
        return data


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
