"""A run's learning curve as a picture."""

import io

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tune.core.config import Config
from tune.core.records import Evaluation
from tune.core.text import printable


def learning_curve(config: Config, evaluations: list[Evaluation]) -> bytes:
    """A PNG of the mean test score, one standard deviation either side, and the best evaluation."""
    steps, means, spreads = np.array([(row.timesteps, row.score, row.std) for row in evaluations]).T
    feasible = [row for row in reversed(evaluations) if row.is_feasible(config.evaluation)]
    figure = Figure(figsize=(7, 4), dpi=120, layout="constrained")
    axes = figure.subplots()
    axes.plot(steps, means, marker="o", markersize=3, label="mean")
    axes.fill_between(steps, means - spreads, means + spreads, alpha=0.2, label="± one standard deviation")
    if best := min(feasible, key=lambda row: config.evaluation.objective.as_cost(row.score), default=None):
        axes.plot(best.timesteps, best.score, "*", markersize=12, label=f"best: {best.score:.6g}")
    # Without parse_math=False, a $ in the user's names would be read as a formula.
    axes.set_title(printable(f"{config.title}, seed {config.seed}"), parse_math=False)
    axes.set_ylabel(printable(config.evaluation.metric.name), parse_math=False)
    axes.set_xlabel("steps")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    axes.legend()
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    return picture.getvalue()
