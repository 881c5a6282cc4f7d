"""Compare tune's confirmed front with Optuna's, at equal cost, on problems whose front is known.

Each method names some configs. Its score is the hypervolume of their true values, as a share of the true front's.
docs/benchmarks.md describes the method.
"""

import os

from tune.core.machine import single_threaded

os.environ.update(single_threaded())  # before numpy loads

import argparse
import functools
import itertools
import math
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import optuna

from tune.core.ledger import Run
from tune.search.choosing import planned_rounds
from tune.search.front import Front
from tune.search.pareto import Point, hypervolume
from tune.search.pruners import make_pruner
from tune.search.rehearsal import MemoryHistory
from tune.search.rounds import rounds_of
from tune.search.samplers import StudySampler
from tune.study.region import Params
from tune.study.space import SearchSpace

COUNT = 10
NAMES = [f"x{index}" for index in range(6)]
BEST = np.array([0.3, 0.7, 0.4])  # A config is on the front if x2, x3 and x4 have these values.
SEED_NOISE, EVALUATION_NOISE = 0.05, 0.05
REFERENCE = -0.1


def _on_a_sphere(first: float, second: float) -> Point:
    up, along = first * math.pi / 2, second * math.pi / 2
    return math.sin(up), math.cos(up) * math.cos(along), math.cos(up) * math.sin(along)


# x0 and x1 say where along the front a config lies. Every objective runs from 0 to 1 there.
FRONTS: dict[str, Callable[[float, float], Point]] = {
    "bulging": lambda first, _: (math.sqrt(first), 1 - first),
    "hollow": lambda first, _: (first, (1 - first) ** 2),
    "three objectives": _on_a_sphere,
}


@dataclass(frozen=True)
class Problem:
    front: Callable[[float, float], Point]
    chance: np.random.Generator

    def truth(self, params: Params) -> np.ndarray:
        values = np.array([params[name] for name in NAMES])
        return np.array(self.front(*values[:2])) - ((values[2:5] - BEST) ** 2).sum()

    def run(self, params: Params) -> list[list[float]]:
        """An untrained agent is poor in the first objective and flatters the others. x5 sets only its pace."""
        final = self.truth(params)
        final += self.chance.normal(0, SEED_NOISE, len(final))
        start = np.array([-0.5] + [1.0] * (len(final) - 1))
        learnt = 1 - np.exp(-np.arange(1, COUNT + 1) / (1 + 4 * params["x5"]))
        curves = start[:, None] + np.outer(final - start, learnt / learnt[-1])
        return list((curves + self.chance.normal(0, EVALUATION_NOISE, curves.shape)).tolist())


def space_for(objectives: int, seed: int) -> SearchSpace:
    metrics = [{"name": f"f{index}", "goal": "maximize"} for index in range(objectives)]
    params = {name: {"uniform": [0, 1]} for name in NAMES}
    return SearchSpace(
        {"function": "unused.py:train", "params": params, "evaluation": {"objectives": metrics}, "seed": seed}
    )


def with_tune(problem: Problem, space: SearchSpace, budget: int) -> list[Params]:
    """Its confirmation is paid for out of the budget. An evaluation costs a tenth of a run."""
    sampler, pruner, history = StudySampler(space), make_pruner(space), MemoryHistory()
    left = budget * COUNT
    while left >= (planned_rounds(space.settings, len(history.runs()) + 1) + 1) * COUNT:
        slot = len(history.runs())
        params = sampler.draw(history.trials(), slot, {})
        first, *others = problem.run(params)
        for step in range(1, COUNT + 1):
            curves = {"rewards": first[:step], "other_curves": [each[:step] for each in others]}
            run = Run(slot, slot, slot, "search", slot, outcome="pruned", **curves)
            if pruner.should_prune(run, history):
                break
        else:
            run = replace(run, outcome="completed", cost=space.objective.cost_of(first))
        history.add(params, run)
        left -= step
    completed, reruns = [run for run in history.runs() if run.outcome == "completed"], list[Run]()
    while True:
        front = Front(completed, rounds_of(reruns, "confirm"), space.tasks, space.objective)
        if left < COUNT or (trial := front.next_to_confirm(front.searched, {}, left // COUNT)) is None:
            return [history.trials()[member].params for member in front.members()]
        first, *others = problem.run(history.trials()[trial].params)
        curves = {"rewards": first, "other_curves": others}
        reruns.append(Run(0, trial, trial, "confirm", len(reruns), outcome="completed", **curves))
        left -= COUNT


def with_optuna(
    sampler: Callable[..., optuna.samplers.BaseSampler], problem: Problem, space: SearchSpace, budget: int
) -> list[Params]:
    """It cannot prune, so it has one trial for each run. They are scored as tune's are."""

    def scores(trial: optuna.Trial) -> list[float]:
        first, *others = problem.run({name: trial.suggest_float(name, 0, 1) for name in NAMES})
        return space.objective.scores_of(first, others, None)

    directions = ["maximize"] * len(space.settings.evaluation.objectives)
    study = optuna.create_study(directions=directions, sampler=sampler(seed=space.settings.seed))
    study.optimize(scores, n_trials=budget)
    return [trial.params for trial in study.best_trials]


METHODS: dict[str, Callable[[Problem, SearchSpace, int], list[Params]]] = {
    "tune": with_tune,
    # Its default population of 50 would leave it little more than a random search.
    "NSGA-II": functools.partial(
        with_optuna, functools.partial(optuna.samplers.NSGAIISampler, population_size=10)
    ),
    "TPE": functools.partial(with_optuna, optuna.samplers.TPESampler),
}


def measure(name: str, method: str, budget: int, seeds: Sequence[int]) -> list[float]:
    front, shares = FRONTS[name], []
    objectives = len(front(0, 0))
    reference = [REFERENCE] * objectives
    grid = itertools.product(*[np.linspace(0, 1, 400 if objectives == 2 else 20)] * (objectives - 1))
    whole = hypervolume([front(place[0], place[-1]) for place in grid], reference)
    for seed in seeds:
        problem = Problem(front, np.random.default_rng(seed))
        named = METHODS[method](problem, space_for(objectives, seed), budget)
        shares.append(hypervolume([tuple(problem.truth(params)) for params in named], reference) / whole)
    return shares


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=20, help="(default: 20)")
    parser.add_argument("--budget", type=int, default=60, help="in whole runs (default: 60)")
    parser.add_argument("--seed", type=int, default=0, help="of the first repeat (default: 0)")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    args = parser.parse_args(argv)
    if min(args.repeats, args.budget) < 2 or args.seed < 0:
        parser.error("--repeats and --budget must be at least 2, and --seed at least 0.")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    print("Mean share of the true hypervolume ± its standard error")
    print(" " * 16, *(method.rjust(14) for method in args.methods))
    for name in FRONTS:
        seeds = range(args.seed, args.seed + args.repeats)
        shares = [measure(name, method, args.budget, seeds) for method in args.methods]
        cells = (
            f"{statistics.mean(each):.3f} ± {statistics.stdev(each) / len(each) ** 0.5:.3f}"
            for each in shares
        )
        print(name.ljust(16), *(cell.rjust(14) for cell in cells), flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
