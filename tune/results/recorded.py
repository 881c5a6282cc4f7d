"""One value for each of a run's further metrics, to stand beside its score."""

import math
from collections.abc import Mapping, Sequence

from tune.core.objective import Objective, mean


def metrics_at_score(
    objective: Objective,
    curve: Sequence[float],
    violations: Sequence[float] | None,
    metrics: Mapping[str, Sequence[float | None]],
) -> dict[str, float]:
    """Each metric's mean over the evaluations that give the run's score, so that both describe the same agent."""
    points = objective.scored_indices(curve, violations)
    at_points = {
        name: [values[index] for index in points if index < len(values)] for name, values in metrics.items()
    }
    known = {
        name: [each for each in values if each is not None and math.isfinite(each)]
        for name, values in at_points.items()
    }
    return {name: mean(values) for name, values in known.items() if values}
