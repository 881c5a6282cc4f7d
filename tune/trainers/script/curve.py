"""Turn the values that a script reports into the points of a curve, as they come."""

import dataclasses
import math
import statistics
from collections.abc import Iterator, Sequence

from tune.core.objective import bounded, mean
from tune.core.records import Evaluation
from tune.trainers.script.readings import Group, Reading

# From twice this many points on, each covers this fraction of the run so far, so a curve stays short.
RESOLUTION = 100
MAX_GROUPS = 200_000


class Diverged(Exception):
    pass


class Curve:
    """With a `length`, values that have steps are averaged into `count` points over it. Otherwise each is a point."""

    def __init__(self, name: str, further: Sequence[str], count: int, length: int | None) -> None:
        self._name, self._count, self._length = name, count, length
        self._further: dict[str, list[Reading]] = {name: [] for name in further}
        self._groups: list[Group] = []  # The curve can be made again from these.
        self._falls = 0  # The steps have gone far back this many times.
        self._clear()

    def _clear(self) -> None:
        self.points: list[Evaluation] = []
        self.values = 0  # This many of the metric's have come.
        self.step = 0
        self.has_steps = False
        self._open: list[Reading] = []
        self._further = {name: [] for name in self._further}
        self._latest = dict.fromkeys(self._further, math.nan)
        self._window = 0  # The open values are in this one. The first is 1.
        self._last: Reading | None = None

    @property
    def is_averaged(self) -> bool:
        return bool(self._length and self.has_steps)

    def add(self, group: Group) -> Iterator[Evaluation]:
        """The points that are complete once these readings are known. One may replace an earlier one."""
        steps = [each.step for each in group if each.name == self._name and each.step is not None]
        self._falls += any(step < self.step / 2 for step in steps)
        if self._falls > 1:  # They count within an episode or an epoch.
            yield from self._without_steps()
        if len(self._groups) < MAX_GROUPS:
            self._groups.append(group)
        yield from self._take(group)

    def forget(self, name: str) -> None:
        self._groups = [[each for each in group if each.name != name] for group in self._groups]
        if name == self._name:
            self._falls = 0
            self._again()
        else:
            self._further[name], self._latest[name] = [], math.nan

    def finish(self) -> Iterator[Evaluation]:
        """The remaining points of a run that ended well."""
        if self._last and not math.isfinite(self._last.value):
            raise Diverged(f"{self._name} is {self._last.value}")
        if self._window == 1 and self._count > 1 and not self.points:
            # Its steps are in other units than the budget, such as epochs. One mean of all would hide the curve.
            yield from self._without_steps()
        last = list(self._close(is_last=True)) if self._open else []
        yield from self.padded(last)

    def padded(self, last: list[Evaluation]) -> Iterator[Evaluation]:
        """A run that ends early keeps its last value. Nothing is saved by pruning it at these points."""
        while self.is_averaged and 0 < len(self.points) < self._count:
            last.append(self._append(self.points[-1]))
        return (dataclasses.replace(each, replayed=each is not last[-1]) for each in last)

    def _take(self, group: Group) -> Iterator[Evaluation]:
        for reading in sorted(group, key=lambda each: each.name != self._name):
            if reading.name == self._name:
                yield from self._add(reading)
            else:
                self._further[reading.name].append(reading)
        if self._is_full() and all(map(self._is_fresh, self._further.values())):
            yield from self._close()

    def _add(self, reading: Reading) -> Iterator[Evaluation]:
        self._last = reading
        if not self.values:
            if not math.isfinite(reading.value):  # such as the mean of no episodes so far
                return
            self.has_steps = reading.step is not None
        step = max(self.step, reading.step or 0) if self.has_steps else self.values + 1
        window = self._window_of(step) if self.is_averaged else 0
        if self._is_full() or (self._open and window > self._window):
            yield from self._close()
        while self.points and len(self.points) < min(window - 1, self._count):
            yield self._append(self.points[-1])  # A window with no value repeats the one before.
        self._open.append(reading)
        self.values, self.step, self._window = self.values + 1, step, window

    def _window_of(self, step: int) -> int:
        window = max(-(-step * self._count // (self._length or 1)), 1)
        if window == self._count + 1:  # The last rollout often passes the budget a little.
            return self._count
        limit = max(self._count, 2 * RESOLUTION)
        return window if window <= limit else limit + math.ceil(RESOLUTION * math.log(window / limit))

    def _is_full(self) -> bool:
        size = max((self.values - len(self._open)) // RESOLUTION, 1)
        return not self.is_averaged and len(self._open) >= size

    def _is_fresh(self, readings: list[Reading]) -> bool:
        return bool(readings) and (
            readings[-1].step is None or readings[-1].step >= (self._open[-1].step or 0)
        )

    def _close(self, is_last: bool = False) -> Iterator[Evaluation]:
        values = [each.value for each in self._open if math.isfinite(each.value)]
        if not values:
            raise Diverged(f"{self._name} is {self._open[-1].value}")
        end = self._window * (self._length or 0) / self._count if self.is_averaged else self.step
        for name, readings in self._further.items():
            is_due = [
                is_last or not self.has_steps or (each.step or 0) <= max(end, self.step) for each in readings
            ]
            due = [each.value for each, taken in zip(readings, is_due, strict=True) if taken]
            readings[:] = [each for each, taken in zip(readings, is_due, strict=True) if not taken]
            if due:  # Otherwise its latest value still holds.
                due = due if self.is_averaged else due[-len(self._open) :]
                self._latest[name] = sum(due) / len(due)
        spread = statistics.pstdev(map(bounded, values)) if len(values) > 1 else 0.0
        point = Evaluation(0, self.step, mean(values), spread, dict(self._latest))
        self._open = []
        yield self._append(point)
        # The windows before the first value had none.
        while len(self.points) < min(self._window, self._count):
            yield self._append(point)

    def _append(self, point: Evaluation) -> Evaluation:
        self.points.append(dataclasses.replace(point, number=len(self.points) + 1))
        return self.points[-1]

    def _without_steps(self) -> Iterator[Evaluation]:
        if self.is_averaged and len(self._groups) < MAX_GROUPS:
            self._length = None
            self._again()
            yield from (
                dataclasses.replace(each, replayed=each is not self.points[-1]) for each in self.points
            )

    def _again(self) -> None:
        self._clear()
        for group in self._groups:
            list(self._take(group))
