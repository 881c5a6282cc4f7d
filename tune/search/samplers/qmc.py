"""Optuna's quasi-random sampler, made safe for workers that draw at the same time."""

from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, QMCSampler, RandomSampler
from optuna.trial import FrozenTrial

from tune.search.options import with_options
from tune.search.optuna_adapter import OptunaSampler
from tune.search.samplers import Request


class _AtSlot(QMCSampler):
    """It takes the point of its slot. Optuna's own counter hands one point to several workers."""

    slot = 0
    space: dict[str, BaseDistribution]

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return self.space

    def _find_sample_id(self, *args: Any) -> int:
        return self.slot


class Qmc(OptunaSampler):
    def build(self, request: Request) -> BaseSampler:
        settings = self.space.settings
        defaults = {
            "seed": settings.seed,
            "scramble": True,
            "independent_sampler": RandomSampler(request.seed),
        }
        sampler = with_options(_AtSlot, defaults, settings.sampler, "sampler")
        sampler.slot, sampler.space = request.slot, self.scales
        return sampler


SAMPLER = Qmc
