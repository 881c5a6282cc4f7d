"""Optuna's quasi-random sampler, made safe for workers that draw at the same time."""

from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import QMCSampler
from optuna.trial import FrozenTrial


class SlotQMCSampler(QMCSampler):
    """Takes the point of its slot. Optuna's own counter hands one point to several workers."""

    slot = 0
    space: dict[str, BaseDistribution]

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return self.space

    def _find_sample_id(self, *args: Any) -> int:
        return self.slot
