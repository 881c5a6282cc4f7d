"""Draw a trial's parameters with the study's sampler. It sees the trials in memory, so drawing takes no lock."""

import copy
import statistics
import warnings
from collections.abc import Sequence
from typing import Any

import optuna
from optuna.samplers import BaseSampler, GPSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState, create_trial

from tune.core.objective import bounded
from tune.search.auto_sampler import AutoSampler
from tune.search.merits import merits
from tune.search.options import with_options
from tune.search.scales import from_sampler, sampler_distribution, to_sampler, typed
from tune.storage.optuna.qmc import SlotQMCSampler
from tune.storage.optuna.study_view import study_view
from tune.storage.optuna.trials import GUIDE_NOTE
from tune.study.distributions import Distribution
from tune.study.seeds import derived_seed
from tune.study.space import SearchSpace

MAX_PROPOSALS = 8  # after which a draw that breaks `require` is mended at random


class StudySampler:
    """Keep one for as long as the study is worked on: it remembers the trials that it has translated."""

    def __init__(self, space: SearchSpace) -> None:
        self.space = space
        self._scales = {name: sampler_distribution(found) for name, found in space.distributions.items()}
        self._finished: dict[int, FrozenTrial] = {}

    def _make_sampler(self, slot: int, seed: int) -> BaseSampler:
        settings = self.space.settings
        name = settings.sampler.name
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
        settings = self.space.settings
        seed = derived_seed(settings.seed, "sampler", (slot, again) if again else slot)
        if settings.sampler.name == "auto":
            auto = with_options(AutoSampler, {"space": self.space, "seed": seed}, settings.sampler, "sampler")
            return auto.choose(trials, fixed)
        trial = create_trial(state=TrialState.RUNNING)
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            sampler = self._make_sampler(slot, seed)
            # A trial that has drawn nothing yet would shrink the space that the sampler models jointly.
            history = self._valued([self._translated(past) for past in trials if past.params])
            # Samplers leave notes on parameters not yet stored. Ours are stored at once, so none is kept.
            study = study_view(lambda: history, sampler=sampler)
            joint = sampler.sample_relative(study, trial, sampler.infer_relative_search_space(study, trial))

            def pick(distribution: Distribution) -> Any:
                name, scale = distribution.name, self._scales[distribution.name]
                if name in fixed and distribution.holds(fixed[name]):
                    return typed(distribution, fixed[name])
                if scale.single():
                    return distribution.samples()[0]
                value = (
                    joint[name] if name in joint else sampler.sample_independent(study, trial, name, scale)
                )
                return from_sampler(distribution, value)

            return self.space.draw(pick)

    def _valued(self, trials: list[FrozenTrial]) -> list[FrozenTrial]:
        """Give a cost to the trials that the sampler would otherwise ignore or misread."""
        if self.space.settings.sampler.name == "gp":  # it reads only completed trials
            merit = merits(trials, self.space.settings.evaluation.count)
            costs = {number: -value for number, value in merit.items()}
        else:
            guides = [trial for trial in trials if GUIDE_NOTE in trial.system_attrs]
            completed = (trial for trial in trials if guides and trial.state == TrialState.COMPLETE)
            own = [bounded(trial.value or 0.0) for trial in completed] or [0.0]
            centre, spread = statistics.mean(own), statistics.pstdev(own) or 1.0
            costs = {trial.number: centre - spread * trial.system_attrs[GUIDE_NOTE] for trial in guides}
        return [
            _completed(trial, costs[trial.number]) if trial.number in costs else trial for trial in trials
        ]

    def _translated(self, trial: FrozenTrial) -> FrozenTrial:
        if trial.number in self._finished:
            return self._finished[trial.number]
        known = self.space.distributions
        shown = copy.copy(trial)
        shown.params = {
            name: to_sampler(known[name], value)
            for name, value in trial.params.items()
            if name in known and known[name].holds(value)
        }
        shown.distributions = {name: self._scales[name] for name in shown.params}
        if trial.state.is_finished():
            self._finished[trial.number] = shown
        return shown


def _completed(trial: FrozenTrial, cost: float) -> FrozenTrial:
    shown = copy.copy(trial)
    shown.state, shown.value, shown.system_attrs = TrialState.COMPLETE, cost, {}
    return shown
