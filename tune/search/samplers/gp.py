"""Optuna's Gaussian process. It reads only completed trials, so it is shown each trial's merit."""

from collections.abc import Sequence

from optuna.samplers import GPSampler

from tune.core.ledger import Trial
from tune.search.merits import merits
from tune.search.optuna_adapter import OptunaSampler


class Gp(OptunaSampler):
    sampler_class = GPSampler

    def stand_in_costs(self, trials: Sequence[Trial]) -> dict[int, list[float]]:
        found = merits(trials, self.space.objective)
        return {number: [-merit] for number, merit in found.items()}


SAMPLER = Gp
