"""Which parameters set the best trials apart, by Optuna's PED-ANOVA.

Optuna looks at completed trials only, and cannot order those that tie at the reward ceiling. So it is given
ranks instead, with pruned, diverged and timed-out trials last: they are most of what a search learns.
"""

import warnings

import optuna
from optuna.distributions import BaseDistribution, FloatDistribution
from optuna.importance import PedAnovaImportanceEvaluator

from tune.config.distributions import Range
from tune.search.methods.scales import stored_distribution
from tune.search.results.advice import on_scale
from tune.web.report.findings import Findings

MIN_TRIALS = 10
MIN_LEADERS = 10  # where there are enough trials: a few leaders are often close together by chance


def importances(findings: Findings) -> dict[str, float]:
    """Shares that add up to 1, the largest first. Empty if the trials cannot tell."""
    costs = sorted({(trial.cost, trial.mean_cost) for trial in findings.best_first})
    rank_of = {cost: rank for rank, cost in enumerate(costs)}
    ranked = [(rank_of[trial.cost, trial.mean_cost], trial) for trial in findings.best_first]
    ranked += [
        (len(costs), trial)
        for trial in findings.trials
        if trial.outcome in ("pruned", "diverged", "timed_out", "infeasible")
    ]
    leaders = min(max(len(ranked) // 10, MIN_LEADERS), len(ranked) // 3, len(findings.best_first))
    if len(ranked) < MIN_TRIALS or not leaders or ranked[leaders - 1][0] == ranked[-1][0]:
        return {}

    searched = findings.study.space.distributions
    # Optuna has no distribution that is dense near 1.
    rescaled = {
        name: found
        for name, found in searched.items()
        if isinstance(found, Range) and found.kind == "near_one"
    }
    scales: dict[str, BaseDistribution] = {
        name: stored_distribution(found) for name, found in searched.items()
    }
    for name, found in rescaled.items():
        scales[name] = FloatDistribution(on_scale(found, found.low), on_scale(found, found.high))
    study = optuna.create_study()
    for rank, trial in ranked:
        params = {
            name: on_scale(rescaled[name], value) if name in rescaled else value
            for name, value in (trial.params or {}).items()
        }
        distributions = {name: scales[name] for name in params}
        study.add_trial(optuna.trial.create_trial(value=rank, params=params, distributions=distributions))

    evaluator = PedAnovaImportanceEvaluator(target_quantile=(leaders - 0.5) / len(ranked))  # it rounds up
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of a branch drawn only once
        weights = evaluator.evaluate(study)
    total = sum(weights.values())
    return {name: weight / total for name, weight in weights.items()} if total and len(weights) > 1 else {}
