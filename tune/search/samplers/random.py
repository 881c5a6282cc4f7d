"""Random search."""

from optuna.samplers import RandomSampler

from tune.search.optuna_adapter import OptunaSampler


class Random(OptunaSampler):
    sampler_class = RandomSampler


SAMPLER = Random
