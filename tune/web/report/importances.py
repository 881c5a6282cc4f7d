"""Which parameters can be shown to set the better trials apart from the worse.

The trials are ranked, and parameters join an additive model of the ranks one at a time: at each step the one that
explains most of what is left, as long as an F-test says that chance would not do as well. A sampler draws near its
best trials, so a parameter that does nothing also goes with good scores. It explains nothing once the real cause,
and the trials' order, are in the model.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtrc, ndtri

from tune.results.advice import on_scale
from tune.storage.trials import Trial
from tune.study.distributions import Choice, Distribution
from tune.web.report.findings import Findings

Array = NDArray[np.float64]
MIN_TRIALS = 10
CHANCE = 0.02  # that a step takes any parameter of those that do nothing
MIN_SHARE = 0.01
TRIALS_PER_KNOT, MAX_KNOTS = 12, 4


def importances(findings: Findings) -> dict[str, float]:
    """The share of the variance in rank that each explains, the largest first. Empty if the trials cannot tell."""
    ended = [
        trial
        for trial in findings.trials
        if trial.outcome in ("completed", "pruned", "diverged", "timed_out", "infeasible")
    ]
    standings = [_standing(trial, findings) for trial in ended]
    return shares_explained(
        standings, [trial.params or {} for trial in ended], list(findings.study.space.distributions.values())
    )


def _standing(trial: Trial, findings: Findings) -> tuple[float, ...]:
    """Lower is better. Pruned trials are most of what a search learns: the further one got, the better it was."""
    if trial.outcome == "completed":
        return 0, trial.cost or 0.0, trial.mean_cost or 0.0
    if trial.outcome != "pruned":
        return (2,)
    reached = findings.evaluation.objective.as_cost(findings.reached.get(trial.id, 0.0))
    return 1, -(trial.seconds or 0.0), -findings.share_evaluated(trial), reached


def shares_explained(
    standings: Sequence[Any], params: Sequence[dict[str, Any]], searched: Sequence[Distribution]
) -> dict[str, float]:
    """`standings` sort the trials, which come in the order in which they were drawn."""
    order = {standing: place for place, standing in enumerate(sorted(set(standings)))}
    if len(standings) < MIN_TRIALS or len(order) < 2:
        return {}
    places = np.array([order[standing] for standing in standings])
    ties = np.bincount(places)
    ranks = (np.cumsum(ties) - ties / 2)[places]
    # On a normal scale the far ends count for more, such as a few trials that a sampler has learnt to avoid.
    normal = ndtri(ranks / len(ranks))
    ranks -= ranks.mean()
    columns = {found.name: _columns(found, params) for found in searched}
    shares, left, model = {}, ranks, np.empty((len(ranks), 0))
    for name in _chosen(normal - normal.mean(), columns):
        added = _new_directions(columns[name], model)
        model, explained = np.hstack([model, added]), added.T @ left
        left = left - added @ explained
        shares[name] = float(explained @ explained / (ranks @ ranks))
    return {
        name: shares[name]
        for name in sorted(shares, key=lambda name: -shares[name])
        if shares[name] >= MIN_SHARE
    }


def _chosen(ranks: Array, columns: dict[str, Array]) -> list[str]:
    count, tiny = len(ranks), 1e-9 * (ranks @ ranks)
    drawn_at = np.log(np.arange(count) + 10.0)
    model = _new_directions(np.column_stack([np.ones(count), drawn_at]), np.empty((count, 0)))
    chosen: list[str] = []
    while (unexplained := (left := ranks - model @ (model.T @ ranks)) @ left) > tiny:
        tests = []
        for name in (name for name in columns if name not in chosen):
            added = _new_directions(columns[name], model)
            explained, used = float(np.sum((added.T @ left) ** 2)), added.shape[1]
            if used and (free := count - model.shape[1] - used) > 0:
                ratio = explained / used / (max(unexplained - explained, tiny) / free)
                tests.append((float(fdtrc(used, free, ratio)), -explained, name))
        if not tests:
            break
        chance, minus_explained, name = min(tests)
        if chance > CHANCE / len(tests) or -minus_explained < MIN_SHARE * (ranks @ ranks):
            break
        chosen.append(name)
        model = np.hstack([model, _new_directions(columns[name], model)])
    return chosen


def _columns(searched: Distribution, params: Sequence[dict[str, Any]]) -> Array:
    """A column for each option, or a line with bends. They are 0 on average, and in trials that did not draw it."""
    drawn = [index for index, each in enumerate(params) if searched.name in each]
    values = [params[index][searched.name] for index in drawn]
    if not drawn:
        return np.empty((len(params), 0))
    if isinstance(searched, Choice):
        own = np.array([[value == option for value in values] for option in searched.options], dtype=float).T
    else:
        x = np.array([on_scale(searched, value) for value in values])
        x = (x - x.min()) / (np.ptp(x) or 1)
        knots = min(1 + len(x) // TRIALS_PER_KNOT, MAX_KNOTS)
        bends = np.quantile(x, np.arange(knots + 1) / (knots + 1))
        own = np.maximum(x[:, None] - bends, 0)
    columns = np.zeros((len(params), own.shape[1]))
    columns[drawn] = own - own.mean(axis=0)
    return columns


def _new_directions(columns: Array, model: Array) -> Array:
    """An orthonormal basis of what the columns add to the model's, which is orthonormal too."""
    directions, lengths, _ = np.linalg.svd(columns - model @ (model.T @ columns), full_matrices=False)
    return np.asarray(directions[:, lengths > 1e-8])
