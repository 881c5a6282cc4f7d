"""Draw a trial's parameters with one of Optuna's samplers.

The database holds real values, such as gamma = 0.99 and n_steps = 256. The sampler is shown the same
trials on the scales that suit it, 1 - gamma and log2(n_steps), in memory. So drawing takes no lock.
"""

import copy
import math
import warnings
from collections.abc import Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, GPSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState, create_trial

from tune.config.distributions import INTEGER_KINDS, Choice, Distribution
from tune.config.seeds import derived_seed
from tune.config.space import SearchSpace
from tune.search.methods.options import with_options
from tune.storage.optuna.qmc import SlotQMCSampler
from tune.storage.optuna.study_view import study_view

MAX_PROPOSALS = 8  # after which a draw that breaks `require` is mended at random


def stored_distribution(distribution: Distribution) -> BaseDistribution:
    if isinstance(distribution, Choice):
        return CategoricalDistribution(list(distribution.options))
    low, high, log = (
        distribution.low,
        distribution.high,
        distribution.kind in ("log_uniform", "log_int", "pow2"),
    )
    if distribution.kind in INTEGER_KINDS:
        return IntDistribution(int(low), int(high), log=log, step=int(distribution.step or 1))
    return FloatDistribution(low, high, log=log, step=distribution.step)


def _sampler_distribution(distribution: Distribution) -> BaseDistribution:
    if isinstance(distribution, Choice) or distribution.kind not in ("near_one", "pow2"):
        return stored_distribution(distribution)
    low, high = (_to_sampler(distribution, bound) for bound in (distribution.low, distribution.high))
    return (
        IntDistribution(low, high) if distribution.kind == "pow2" else FloatDistribution(high, low, log=True)
    )


def _to_sampler(distribution: Distribution, value: Any) -> Any:
    kind = None if isinstance(distribution, Choice) else distribution.kind
    return 1 - value if kind == "near_one" else round(math.log2(value)) if kind == "pow2" else value


def _from_sampler(distribution: Distribution, value: Any) -> Any:
    if isinstance(distribution, Choice):
        return value
    real = (
        1 - value
        if distribution.kind == "near_one"
        else 2 ** int(value)
        if distribution.kind == "pow2"
        else value
    )
    return _typed(distribution, min(max(real, distribution.low), distribution.high))


def _typed(distribution: Distribution, value: Any) -> Any:
    if isinstance(distribution, Choice):
        return next(label for label in distribution.options if label == value)
    if distribution.step:
        return distribution.at_step(round((value - distribution.low) / distribution.step))
    return int(value) if distribution.kind in INTEGER_KINDS else float(value)


class StudySampler:
    """Keep one for as long as the study is worked on: it remembers the trials that it has translated."""

    def __init__(self, space: SearchSpace) -> None:
        self.space = space
        self._scales = {name: _sampler_distribution(found) for name, found in space.distributions.items()}
        self._finished: dict[int, FrozenTrial] = {}

    def _make_sampler(self, slot: int, again: int) -> BaseSampler:
        settings = self.space.settings
        name, seed = (
            settings.sampler.name,
            derived_seed(settings.seed, "sampler", (slot, again) if again else slot),
        )
        if name != "qmc":
            sampler_class = {"tpe": TPESampler, "random": RandomSampler, "gp": GPSampler}[name]
            return with_options(sampler_class, {"seed": seed}, settings.sampler, "sampler")
        defaults = {"seed": settings.seed, "scramble": True, "independent_sampler": RandomSampler(seed)}
        sampler = with_options(SlotQMCSampler, defaults, settings.sampler, "sampler")
        sampler.slot, sampler.space = slot, self._scales
        return sampler

    def draw(self, trials: Sequence[FrozenTrial], slot: int, fixed: dict[str, Any]) -> dict[str, Any]:
        """Optuna's parameters, within `require`. Values in `fixed` are taken as they are, where they can be."""
        for again in range(MAX_PROPOSALS):
            params = self._proposal(trials, slot, again, fixed)
            if self.space.region.broken_rule(params) is None:
                return params
        kept = {name: value for name, value in params.items() if name in fixed}
        return self.space.region.mended(params, derived_seed(self.space.settings.seed, "require", slot), kept)

    def _proposal(
        self, trials: Sequence[FrozenTrial], slot: int, again: int, fixed: dict[str, Any]
    ) -> dict[str, Any]:
        trial = create_trial(state=TrialState.RUNNING)
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            sampler = self._make_sampler(slot, again)
            # A trial that has drawn nothing yet would shrink the space that the sampler models jointly.
            history = [self._translated(past) for past in trials if past.params]
            # Samplers leave notes on parameters not yet stored. Ours are stored at once, so none is kept.
            study = study_view(lambda: history, sampler=sampler)
            joint = sampler.sample_relative(study, trial, sampler.infer_relative_search_space(study, trial))

            def pick(distribution: Distribution) -> Any:
                name, scale = distribution.name, self._scales[distribution.name]
                if name in fixed and distribution.holds(fixed[name]):
                    return _typed(distribution, fixed[name])
                if scale.single():
                    return distribution.samples()[0]
                value = (
                    joint[name] if name in joint else sampler.sample_independent(study, trial, name, scale)
                )
                return _from_sampler(distribution, value)

            return self.space.draw(pick)

    def _translated(self, trial: FrozenTrial) -> FrozenTrial:
        if trial.number in self._finished:
            return self._finished[trial.number]
        known = self.space.distributions
        shown = copy.copy(trial)
        shown.params = {
            name: _to_sampler(known[name], value)
            for name, value in trial.params.items()
            if name in known and known[name].holds(value)
        }
        shown.distributions = {name: self._scales[name] for name in shown.params}
        if trial.state.is_finished():
            self._finished[trial.number] = shown
        return shown
