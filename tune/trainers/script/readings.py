"""Find named numbers in what a script prints or reports."""

import contextlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tune.trainers.script.command import flattened

STEP_NAMES = (
    *("global_step", "num_timesteps", "total_timesteps", "timesteps", "timestep"),
    *("total_steps", "env_steps", "step", "steps"),
)
_DIGITS = r"(?:\d{1,3}(?:,\d{3})++(?!\d)|\d++(?:_\d{3})*+)"
_NUMBER = rf"[-+]?(?i:(?:{_DIGITS}(?:\.\d*+)?+|\.\d++)(?:e[-+]?\d++)?+|nan|inf(?:inity)?)"
# It may be wrapped, as in [21.] or tensor(0.5). 1.2k, 0,53, 12:30 and [1. 2.] are not the numbers they begin with,
# and 50%| is a progress bar. A table's row is | NAME | VALUE |.
_VALUE = (
    rf"""['"]?[ \t]*(?:[=:]|\|(?= *\S+ *\|\s*$))[ \t]*(?:[\w.]+\()?(?P<list>\[+ *)?['"]?(?P<value>{_NUMBER})"""
    r"(?(list) *\]|s?(?!\w|[.,:-]\d|%\|))"
)
_START = r"(?<![\w/@-])(?<!\w\.)"
_ANY = re.compile(rf"{_START}(?P<name>[^\W\d][\w/.@-]{{0,99}}+){_VALUE}")
_STEPS = [re.compile(rf"""{_START}{name}['"]?[ =:]+({_DIGITS})(?!\w|\.\d)""", re.I) for name in STEP_NAMES]
# `train loss` and `val loss` are two metrics, and so are the accuracies on those two lines.
_PHASE = re.compile(
    rf"{_START}(train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?|eval(?:uation)?)(?![\w/.-])", re.I
)
_STATISTIC = re.compile(r"\b(best|max|min|mean|avg|average) $", re.I)


class Reading(NamedTuple):
    name: str
    value: float
    step: int | None
    source: str  # It is "reports", "events", "output" or "errors".
    label: str = ""  # It tells apart two metrics of one name in that source.


Group = list[Reading]  # These were reported together.


def numbers_in(record: dict[str, Any]) -> dict[str, float]:
    numbers = {}
    for name, value in flattened(record):
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            numbers[name] = float(value[0] if isinstance(value, list) and len(value) == 1 else value)
    return numbers


def of_record(record: dict[str, Any], names: Sequence[str], source: str, step: int | None = None) -> Group:
    numbers = numbers_in(record)
    if step is None:
        step = next((int(numbers[name]) for name in STEP_NAMES if abs(numbers.get(name, 1e99)) < 1e18), None)
    return [Reading(name, numbers[name], step, source) for name in names if name in numbers]


def _record_in(line: str) -> dict[str, Any] | None:
    with contextlib.suppress(ValueError, RecursionError):
        if line.lstrip().startswith("{"):
            return dict(json.loads(line))
    return None


def names_in(lines: Iterable[str]) -> Iterator[str]:
    for line in lines:
        record = _record_in(line)
        yield from (match["name"] for match in _ANY.finditer(line)) if record is None else numbers_in(record)


class OutputReader:
    def __init__(self, names: Sequence[str], source: str = "output") -> None:
        self._names, self._source = names, source
        self._hint = re.compile("|".join(re.escape(re.split(r"[ .]", name)[-1]) for name in names))
        self._patterns = {}
        for name in names:
            first, _, rest = name.partition(" ")
            phase, last = (first, rest) if rest and _PHASE.fullmatch(first) else ("", name)
            self._patterns[name] = phase.lower(), re.compile(_START + re.escape(last) + _VALUE)

    def read(self, text: str) -> Iterator[Group]:
        for line in filter(self._hint.search, text.split("\n")) if self._hint.search(text) else ():
            # A progress bar redraws its line, and only the last drawing of each value counts.
            drawings = ({each.name: each for each in self._in(part)} for part in line.split("\r"))
            if last := {name: each for drawing in drawings for name, each in drawing.items()}:
                yield list(last.values())

    def _in(self, line: str) -> Iterator[Reading]:
        if (record := _record_in(line)) is not None:
            yield from of_record(record, self._names, self._source)
            return
        for name, (phase, pattern) in self._patterns.items():
            found = [
                (_label(line[: match.start()], phase), match["value"]) for match in pattern.finditer(line)
            ]
            found = [(label, value) for label, value in found if label is not None]
            if found:
                step = next((match[1] for each in _STEPS if (match := each.search(line))), None)
                label, value = next((each for each in found if not each[0]), found[0])
                if label and len(labels := {each for each, _ in found if each}) > 1:
                    raise Ambiguous(name, [f"{each} {name}" for each in sorted(labels)])
                at = int(_number(step[:18])) if step else None
                yield Reading(name, _number(value), at, self._source, label or "")


def _label(before: str, wanted_phase: str) -> str | None:
    """It is None for a value of another phase than the one that the metric's name gives."""
    phase = "".join(_PHASE.findall(before)[-1:])
    if wanted_phase and phase.lower() != wanted_phase:
        return None
    statistic = _STATISTIC.search(before[-12:])
    return " ".join(filter(None, ["" if wanted_phase else phase, statistic and statistic[1]]))


def _number(text: str) -> float:
    return float(text.replace(",", ""))


class Ambiguous(Exception):
    def __init__(self, name: str, meanings: Sequence[str]) -> None:
        options = " and ".join(map(repr, meanings))
        super().__init__(f"{name} stands for more than one metric: {options}. Name the one that you mean")


class OneSource:
    """Each metric is read from where it first appears, so that no value counts twice and no two metrics mix.

    Standard error counts only until the metric appears elsewhere, and `train loss` only until a plain `loss` does.
    `forget` is then given the name, since its values so far were not the metric's.
    """

    def __init__(self, forget: Callable[[str], None]) -> None:
        self._first: dict[str, Reading] = {}
        self._forget = forget

    def drop(self, source: str) -> None:
        for name in [name for name, first in self._first.items() if first.source == source]:
            del self._first[name]
            self._forget(name)

    def accepts(self, reading: Reading) -> bool:
        first = self._first.setdefault(reading.name, reading)
        is_same_source = reading.source == first.source
        if (first.label and not reading.label) if is_same_source else first.source == "errors":
            first = self._first[reading.name] = reading
            self._forget(reading.name)
        if reading.source != first.source or reading.label == first.label:
            return reading.source == first.source
        # A summary comes under a further word, or in a folder below, as from TensorBoard's add_hparams.
        if not first.label or reading.label.startswith((f"{first.label}/", f"{first.label} ")):
            return False
        joint = "/" if reading.source == "events" else " "
        names = [f"{each.label.rpartition('/')[2]}{joint}{each.name}".strip() for each in (first, reading)]
        raise Ambiguous(reading.name, names)
