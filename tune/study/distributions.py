"""Distributions in a study file: parse them out of a tree of values, and draw that tree."""

import difflib
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from tune.core.errors import KeyPath, SpecError, dotted

INTEGER_KINDS = ("int", "log_int", "pow2")
RANGE_KINDS = ("uniform", "log_uniform", "near_one", *INTEGER_KINDS)
STEPPED_KINDS = ("uniform", "int")
KINDS = (*RANGE_KINDS, "choice", "value")
MAX_NAME_LENGTH = 400  # Postgres gives Optuna 512 characters for a name

Label = str | int | float | bool | None


@dataclass(frozen=True)
class Range:
    name: str
    kind: str
    low: float
    high: float
    step: float | None = None  # then `high` is a whole number of them above `low`

    @property
    def steps(self) -> int:
        return round((self.high - self.low) / (self.step or 1))

    def at_step(self, index: int) -> float:
        """In decimals, so that three steps of 0.1 are 0.3."""
        value = Decimal(str(self.low)) + index * Decimal(str(self.step))
        return int(value) if self.kind == "int" else float(value)

    def holds(self, value: Any) -> bool:
        if not is_number(value) or not self.low <= value <= self.high:
            return False
        if self.step:
            return math.isclose(
                value, self.at_step(round((value - self.low) / self.step)), abs_tol=1e-9 * self.step
            )
        if self.kind == "pow2":
            return math.log2(value).is_integer()
        return self.kind not in INTEGER_KINDS or float(value).is_integer()

    def samples(self) -> list[Any]:
        """Values that stand for the whole range when it is validated."""
        if self.step:
            return [self.low, self.high, self.at_step(min(1, self.steps))]
        if self.kind in INTEGER_KINDS:
            return [self.low, self.high]
        return [self.low, self.high, self.low + (self.high - self.low) / math.pi]

    def describe(self) -> str:
        return f"{self.kind} [{self.low:g}, {self.high:g}]" + (
            f" in steps of {self.step:g}" if self.step else ""
        )


@dataclass(frozen=True)
class Choice:
    name: str
    options: dict[Label, Any]  # Optuna records the label

    def holds(self, value: Any) -> bool:
        return not isinstance(value, list | dict) and value in self.options

    def samples(self) -> list[Any]:
        return list(self.options)

    def describe(self) -> str:
        return f"choice {json.dumps(list(self.options))}"


@dataclass(frozen=True)
class Verbatim:
    value: Any


Distribution = Range | Choice
Picker = Callable[[Distribution], Any]  # gives a number for a Range and a label for a Choice


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def is_distribution(value: Any) -> bool:
    if not isinstance(value, dict) or len(value) != 1 + ("step" in value):
        return False
    (kind,) = value.keys() - {"step"}
    return kind in KINDS and ("step" not in value or (kind in RANGE_KINDS and isinstance(value[kind], list)))


def parse_tree(value: Any, path: KeyPath, name: KeyPath) -> Any:
    """Replace each distribution under `value`, which is at `path` in the file and `name` in Optuna."""
    if is_distribution(value):
        ((kind, argument),) = (item for item in value.items() if item[0] != "step")
        if len(dotted(name)) > MAX_NAME_LENGTH:
            raise SpecError(path, f"a searched value's name may have at most {MAX_NAME_LENGTH} characters.")
        if kind == "value":
            return Verbatim(argument)
        if kind == "choice":
            return _parse_choice(argument, path, name)
        found = _parse_range(kind, argument, path, dotted(name))
        return _stepped(found, value["step"], path) if "step" in value else found
    if isinstance(value, dict):
        if problem := _botched_distribution(value):
            raise SpecError(path, f"{problem} For a plain mapping, wrap it in {{value: ...}}.")
        return {key: parse_tree(item, (*path, key), (*name, key)) for key, item in value.items()}
    if isinstance(value, list):
        return list(_parse_items(value, path, name))
    return value


def _parse_items(items: list[Any], path: KeyPath, name: KeyPath) -> Iterator[Any]:
    """A wrapper's or a callback's arguments are named by its class, where that is unique in its list."""
    uses = Counter(map(_component_name, items))
    for index, item in enumerate(items):
        if (short_name := _component_name(item)) and uses[short_name] == 1:
            ((reference, arguments),) = item.items()
            yield {reference: parse_tree(arguments, (*path, index, reference), (*name, short_name))}
        else:
            yield parse_tree(item, (*path, index), (*name, index))


def _component_name(item: Any) -> str:
    match = isinstance(item, dict) and len(item) == 1 and re.search(r"[.:]([^\W\d]\w*)$", next(iter(item)))
    return match[1] if match else ""


def _botched_distribution(mapping: dict[str, Any]) -> str | None:
    """What is wrong with a mapping that was probably meant as a distribution."""
    for key in (key for key, argument in mapping.items() if isinstance(argument, list)):
        if len(mapping) > 1 and key in KINDS[:-1]:
            return f"{key} takes no other key{' than step' if key in STEPPED_KINDS else ''}."
        if len(mapping.keys() - {"step"}) == 1 and (
            close := difflib.get_close_matches(key.lower(), KINDS[:-1], 1, 0.82)
        ):
            return f"unknown distribution {key!r}. Did you mean {close[0]!r}?"
    return None


def _parse_choice(argument: Any, path: KeyPath, name: KeyPath) -> Choice:
    if not isinstance(argument, list | dict) or not argument:
        raise SpecError(path, f"choice needs a list or a mapping with at least one item, not {argument!r}.")
    if isinstance(argument, dict):
        labels, items = list(argument), list(argument.values())
    else:
        labels, items = argument, argument
        # Optuna can hold only scalars, and takes 1, 1.0 and true for the same choice.
        if any(isinstance(item, list | dict) for item in items) or len(set(items)) < len(items):
            labels = [item if isinstance(item, str) else json.dumps(item) for item in items]
        if len(set(labels)) < len(labels):
            raise SpecError(path, f"choice lists the same item twice: {argument!r}.")
    options = {
        label: parse_tree(item, path, (*name, label if isinstance(argument, dict) else index))
        for index, (label, item) in enumerate(zip(labels, items, strict=True))
    }
    return Choice(dotted(name), options)


def _parse_range(kind: str, bounds: Any, path: KeyPath, name: str) -> Range:
    if not (isinstance(bounds, list) and len(bounds) == 2 and all(map(is_number, bounds))):
        raise SpecError(path, f"{kind} needs two numbers, [low, high], not {bounds!r}.")
    low, high = bounds
    if low > high:
        raise SpecError(path, f"{kind} needs low <= high, not {bounds}.")
    if max(-low, high) > (2**53 if kind in INTEGER_KINDS else 1e300):
        raise SpecError(path, f"{kind} has a bound that is too large: {bounds}.")
    if kind in ("log_uniform", "log_int", "pow2") and low <= 0:
        raise SpecError(path, f"{kind} needs bounds above 0, not {bounds}.")
    if kind == "near_one" and high >= 1:
        raise SpecError(path, f"near_one needs bounds below 1, not {bounds}.")
    if kind not in INTEGER_KINDS:
        return Range(name, kind, float(low), float(high))
    if low != int(low) or high != int(high):
        raise SpecError(path, f"{kind} needs whole numbers, not {bounds}.")
    if kind == "pow2":
        low, high = 2 ** math.ceil(math.log2(low)), 2 ** math.floor(math.log2(high))
        if low > high:
            raise SpecError(path, f"there is no power of two in {bounds}.")
    return Range(name, kind, int(low), int(high))


def _stepped(found: Range, step: Any, path: KeyPath) -> Range:
    if found.kind not in STEPPED_KINDS:
        raise SpecError(
            path, f"step goes with uniform or int. For chosen values of {found.kind}, use choice."
        )
    if not is_number(step) or step <= 0 or (found.kind == "int" and step != int(step)):
        raise SpecError(
            path, f"step must be a {'whole ' * (found.kind == 'int')}number above 0, not {step!r}."
        )
    low, high, size = (Decimal(str(number)) for number in (found.low, found.high, step))
    if size > high - low > 0 or (high - low) / size > 2**53:
        raise SpecError(
            path, f"a step of {step:g} does not suit a range from {found.low:g} to {found.high:g}."
        )
    found = replace(found, step=int(step) if found.kind == "int" else float(step))
    return replace(found, high=found.at_step(int((high - low) / size)))


def draw_tree(tree: Any, pick: Picker) -> Any:
    match tree:
        case Range():
            return pick(tree)
        case Choice():
            return draw_tree(tree.options[pick(tree)], pick)
        case Verbatim():
            return tree.value
        case dict():
            return {key: draw_tree(item, pick) for key, item in tree.items()}
        case list():
            return [draw_tree(item, pick) for item in tree]
    return tree


def distributions_in(tree: Any) -> Iterator[Distribution]:
    if isinstance(tree, Range | Choice):
        yield tree
    children = tree.options if isinstance(tree, Choice) else tree
    if isinstance(children, dict | list):
        for child in children.values() if isinstance(children, dict) else children:
            yield from distributions_in(child)


def escape_tree(value: Any, keep_nulls: bool = False) -> Any:
    """Write plain values so that reading them as a study file gives them back."""
    if is_distribution(value) or (isinstance(value, dict) and _botched_distribution(value)):
        return {"value": value}
    if isinstance(value, dict):
        return {
            key: {"value": None} if item is None and not keep_nulls else escape_tree(item, keep_nulls)
            for key, item in value.items()
        }
    if isinstance(value, list):
        # Lists are never merged, so a null inside one deletes nothing.
        return [escape_tree(item, keep_nulls=True) for item in value]
    return value
