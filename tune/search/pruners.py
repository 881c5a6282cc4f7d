"""The pruners that a study can name."""

from typing import Any

from optuna import pruners

from tune.search.curve_pruner import CurvePruner
from tune.search.options import with_options
from tune.study.schema import Settings


def make_pruner(settings: Settings) -> pruners.BasePruner:
    count = settings.evaluation.count
    choices: dict[str, tuple[type[pruners.BasePruner], dict[str, Any]]] = {
        "auto": (CurvePruner, {"count": count}),
        "median": (pruners.MedianPruner, {"n_startup_trials": 5, "n_warmup_steps": count // 3}),
        "hyperband": (pruners.HyperbandPruner, {"min_resource": 1, "max_resource": count}),
        "halving": (
            pruners.SuccessiveHalvingPruner,
            {"min_resource": max(count // 5, 1), "reduction_factor": 2},
        ),
        "none": (pruners.NopPruner, {}),
    }
    return with_options(*choices[settings.pruner.name], settings.pruner, "pruner")
