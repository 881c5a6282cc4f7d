"""The part of a search space that `require` allows, and random draws from it."""

import math
import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tune.core.errors import SpecError, nearest
from tune.study.distributions import INTEGER_KINDS, Choice, Distribution, Picker, draw_tree
from tune.study.rules import Labelled, Rule

MAX_DRAWS = 20_000
MAX_WORK = 5_000_000  # This many characters of rules, tried on draws that fail, take a few seconds.
Params = dict[str, Any]


def random_value(distribution: Distribution, chance: random.Random) -> Any:
    if isinstance(distribution, Choice):
        return chance.choice(list(distribution.options))
    kind, low, high = distribution.kind, distribution.low, distribution.high
    if distribution.step:
        return distribution.at_step(chance.randint(0, distribution.steps))
    if kind == "int":
        return chance.randint(int(low), int(high))
    if kind == "pow2":
        return 2 ** chance.randint(round(math.log2(low)), round(math.log2(high)))
    if kind == "uniform":
        return chance.uniform(low, high)
    bounds = {"near_one": (1 - high, 1 - low), "log_int": (low - 0.5, high + 0.5)}.get(kind, (low, high))
    value = math.exp(chance.uniform(*map(math.log, bounds)))
    value = min(max(1 - value if kind == "near_one" else value, low), high)
    return round(value) if kind in INTEGER_KINDS else value


class Region:
    """`fixed` gives, for each task, the values of the rules' names that are not drawn."""

    def __init__(
        self,
        rules: list[Rule],
        distributions: dict[str, Distribution],
        draw: Callable[[Picker], Params],
        fixed: Iterable[Params],
    ) -> None:
        self.rules = rules
        self._distributions = distributions
        self._draw = draw
        self._names = {name for rule in rules for name in rule.names}
        # Tasks seldom differ in what a rule names, and then it is tried once for them all.
        cases = (
            (rule, {name: values[name] for name in rule.names if name in values})
            for values in fixed
            for rule in rules
        )
        self._cases = list({repr((rule.text, values)): (rule, values) for rule, values in cases}.values())

    def _first_broken(self, params: Params, cases: list[tuple[Rule, Params]]) -> int | None:
        drawn = {}
        for name in self._names & params.keys():
            searched = self._distributions[name]
            value = draw_tree(searched, lambda found: params[found.name])
            drawn[name] = Labelled(params[name], value) if isinstance(searched, Choice) else value
        return next(
            (index for index, (rule, fixed) in enumerate(cases) if not rule.holds(drawn | fixed)), None
        )

    def broken_rule(self, params: Params) -> Rule | None:
        index = self._first_broken(params, self._cases)
        return None if index is None else self._cases[index][0]

    def draws(self, seed: int, keeping: Params, limit: int = MAX_DRAWS) -> Iterator[Params]:
        """The allowed ones among `limit` random draws, each with the values in `keeping`."""
        chance, cases, work = random.Random(seed), list(self._cases), 0
        for _ in range(limit):
            params = self._draw(
                lambda found: keeping[found.name] if found.name in keeping else random_value(found, chance)
            )
            if (index := self._first_broken(params, cases)) is None:
                yield params
                continue
            work += len(params) + sum(len(rule.text) for rule, _ in cases[: index + 1])
            if work > MAX_WORK or params.keys() <= keeping.keys():
                return
            cases.insert(0, cases.pop(index))  # The rule that broke this draw is likely to break the next.

    def mended(self, params: Params, seed: int, fixed: Params | None = None) -> Params:
        """The draw itself if it is allowed. Else the rules' parameters are drawn again, and others only if need be."""
        if self.broken_rule(params) is None:
            return params
        others = {name: value for name, value in params.items() if name not in self._names}
        tries = [
            (seed, others | (fixed or {})),
            (seed, others),
            (seed, {}),
            (0, {}),
        ]  # validation has tried the last
        for found in (params for each in tries for params in self.draws(*each)):
            return found
        raise self._never_met()

    def validate(self) -> None:
        for rule in self.rules:
            for name, text in rule.compared_texts():
                choice = self._distributions.get(name)
                if isinstance(choice, Choice) and text not in [*choice.options, *choice.options.values()]:
                    raise SpecError(
                        rule.path, f"{name} is never {text!r}. {nearest(text, map(str, choice.options))}"
                    )
        if self.rules and next(self.draws(0, {}), None) is None:
            raise self._never_met()

    def _never_met(self) -> SpecError:
        chance = random.Random(0)
        some = (self._draw(lambda found: random_value(found, chance)) for _ in range(20))
        broken = [self.broken_rule(params) for params in some]
        rule = max(self.rules, key=broken.count)
        together = " together with the other rules" if len(self.rules) > 1 else ""
        return SpecError(rule.path, f"none of {MAX_DRAWS:,} draws meets {rule.text!r}{together}.")
