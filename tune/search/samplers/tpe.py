"""Optuna's tree-structured Parzen estimator."""

from optuna.samplers import TPESampler

from tune.search.optuna_adapter import OptunaSampler


class Tpe(OptunaSampler):
    sampler_class = TPESampler


SAMPLER = Tpe
