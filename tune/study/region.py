"""The part of a search space that `require` allows, and random draws from it."""

import math
import random
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tune.core.errors import SpecError, nearest
from tune.study.distributions import INTEGER_KINDS, Choice, Distribution, draw_tree
from tune.study.rules import Labelled, Rule, read_rules
from tune.trainers.sb3.catalogue import canonical_name, find_algorithm

if TYPE_CHECKING:
    from tune.study.space import SearchSpace

MAX_DRAWS = 20_000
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
    def __init__(self, space: "SearchSpace") -> None:
        self._space = space
        self.rules = read_rules(space.document.get("require"))
        self._names = {name for rule in self.rules for name in rule.names}

    @cached_property
    def _fixed_values(self) -> list[dict[str, Any]]:
        """For each task, the rules' names that are not searched or that it sets, with their values."""
        names, found = sorted(self._names - self._space.distributions.keys()), []
        for task in self._space.tasks.by_name.values():
            corners = [
                scalars(task.applied_to(self._space.values_of(params))) for params in self._space.corners
            ]
            fixed = {name: corners[0][name] for name in names if name in corners[0]}
            fixed = {
                name: value
                for name, value in fixed.items()
                if all(other.get(name) == value for other in corners)
            }
            for rule in self.rules:
                for name in (name for name in rule.names if name in names and name not in fixed):
                    hint = nearest(name, {*self._space.distributions, *corners[0]})
                    raise SpecError(rule.path, f"{name} is neither searched nor fixed in the study. {hint}")
            own = leaves(task.model_dump(exclude_unset=True), "")
            fixed |= {name: value for name, value in own if name in self._names and value is not None}
            found += [] if fixed in found else [fixed]
        return found

    def broken_rule(self, params: Params) -> Rule | None:
        if not self.rules:
            return None
        searched, drawn = self._space.distributions, {}
        for name in self._names & params.keys():
            value = draw_tree(searched[name], lambda found: params[found.name])
            drawn[name] = Labelled(params[name], value) if isinstance(searched[name], Choice) else value
        broken = (
            rule for fixed in self._fixed_values for rule in self.rules if not rule.holds(drawn | fixed)
        )
        return next(broken, None)

    def draws(self, seed: int, keeping: Params) -> Iterator[Params]:
        """The allowed ones among MAX_DRAWS random draws, each with the values in `keeping`."""
        chance = random.Random(seed)
        for _ in range(MAX_DRAWS):
            params = self._space.draw(
                lambda found: keeping[found.name] if found.name in keeping else random_value(found, chance)
            )
            if self.broken_rule(params) is None:
                yield params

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
                choice = self._space.distributions.get(name)
                if isinstance(choice, Choice) and text not in [*choice.options, *choice.options.values()]:
                    raise SpecError(
                        rule.path, f"{name} is never {text!r}. {nearest(text, map(str, choice.options))}"
                    )
        if self.rules and next(self.draws(0, {}), None) is None:
            raise self._never_met()

    def _never_met(self) -> SpecError:
        chance = random.Random(0)
        some = (self._space.draw(lambda found: random_value(found, chance)) for _ in range(200))
        broken = [self.broken_rule(params) for params in some]
        rule = max(self.rules, key=broken.count)
        together = " together with the other rules" if len(self.rules) > 1 else ""
        return SpecError(rule.path, f"none of {MAX_DRAWS:,} draws meets {rule.text!r}{together}.")


def leaves(value: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from (
            leaves(item, f"{prefix}{key}.") if isinstance(item, dict | list) else [(f"{prefix}{key}", item)]
        )


def scalars(values: dict[str, Any]) -> dict[str, Any]:
    """A config's plain values, named as they would be if they were searched."""
    sections = {key: values[key] for key in ("algo", "env", "test_env", "budget") if key in values}
    defaults = {"env.n_envs": find_algorithm(canonical_name(values["algo"])).n_envs}
    return defaults | dict(leaves(sections, "")) | dict(leaves(values["params"], ""))
