"""Replay recorded learning curves through tune's pruning and confirmation, beside RL Zoo's rule.

Each table in the folder is a .csv or .csv.gz with the columns config, seed, eval_1 ... eval_K and a row
for every config and seed. docs/benchmarks.md describes the method.
"""

import argparse
import functools
import json
import math
import statistics
import sys
import warnings
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from tune.search import curve_pruner, finalists, intervals

BUDGETS = (32, 64)
TUNER_SEEDS = 5
HOLDOUT_SEEDS = 5
ZOO_STARTUP_TRIALS = 10
ZOO_WARMUP_SHARE = 1 / 3

# A tuner gets rewards[config, seed, evaluation] and a budget in runs, and names a config.
Tuner = Callable[[np.ndarray, int], int]
# By completed trial: its curve in the search, and those of its confirmation runs.
Evidence = tuple[dict[int, list[float]], dict[int, list[list[float]]]]


class TableError(Exception):
    """The folder or one of its tables cannot be replayed."""


def load_tables(folder: Path) -> dict[str, np.ndarray]:
    """Return rewards[config, seed, evaluation] for each table in the folder, by file name."""
    if not folder.is_dir():
        raise TableError(f"{folder} is not a folder.")
    paths = sorted([*folder.glob("*.csv"), *folder.glob("*.csv.gz")])
    if not paths:
        raise TableError(f"{folder} holds no .csv or .csv.gz table.")
    return {path.name: load_table(path) for path in paths}


def load_table(path: Path) -> np.ndarray:
    try:
        with warnings.catch_warnings(action="ignore"):  # an empty file is reported below
            header = np.loadtxt(path, delimiter=",", dtype=str, max_rows=1, ndmin=1).tolist()
            rows = np.loadtxt(path, delimiter=",", skiprows=1, ndmin=2)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise TableError(f"{path} is not a table of numbers: {error}") from error
    if header[:2] != ["config", "seed"] or len(header) < 3 or rows.shape[1] != len(header):
        raise TableError(f"{path} needs the header config,seed,eval_1,... and rows with those columns.")
    if not np.isfinite(rows).all():
        raise TableError(f"{path} holds a number that is not finite.")
    configs, seeds = len(np.unique(rows[:, 0])), len(np.unique(rows[:, 1]))
    if not len(rows) == len(np.unique(rows[:, :2], axis=0)) == configs * seeds:
        raise TableError(f"{path} needs exactly one row for every config and seed.")
    if seeds <= TUNER_SEEDS:
        raise TableError(f"{path} has {seeds} seeds; the tuner takes {TUNER_SEEDS} and scoring needs more.")
    table = rows[np.lexsort((rows[:, 1], rows[:, 0])), 2:].reshape(configs, seeds, -1)
    top, median = top_and_median(table)
    if top == median:
        raise TableError(f"{path} has no regret to measure: its median config is as good as its best.")
    return table


def top_and_median(table: np.ndarray) -> tuple[float, float]:
    finals = table[:, :, -1].mean(axis=1)
    return float(finals.max()), float(np.median(finals))


def tune_ours(rewards: np.ndarray, budget: int, confirm_runs: int | None = None) -> int:
    return finalists.choose_winner(*search_and_confirm(rewards, budget, confirm_runs))


def search_and_confirm(rewards: np.ndarray, budget: int, confirm_runs: int | None = None) -> Evidence:
    """Search while the budget still covers the confirmation of the trials so far, then confirm."""

    def planned_runs() -> int:
        return finalists.default_runs(len(curves)) if confirm_runs is None else confirm_runs

    configs, seeds, count = rewards.shape
    points_left = budget * count
    curves: list[list[float]] = []
    while len(curves) < configs and points_left > planned_runs() * count:
        curve = reveal(rewards[len(curves), 0], lambda shown: curve_pruner.should_prune(shown, curves, count))
        curves.append(curve)
        points_left -= len(curve)

    # A run may start while any budget is left, and is then paid for in full.
    runs = min(planned_runs(), math.ceil(points_left / count))
    return confirm(curves, count, runs, lambda trial, done: rewards[trial, 1 + done], seeds - 1)


def confirm(
    curves: Sequence[list[float]],
    count: int,
    runs: int,
    rerun: Callable[[int, int], np.ndarray],
    max_reruns: int = TUNER_SEEDS - 1,
) -> Evidence:
    """`rerun` takes a trial, and the number of its confirmation runs so far."""
    search = {trial: curve for trial, curve in enumerate(curves) if len(curve) == count}
    reruns: dict[int, list[list[float]]] = {trial: [] for trial in search}
    for runs_left in range(runs, 0, -1):
        trial = finalists.next_to_confirm(search, reruns, {}, runs_left, max_reruns=max_reruns)
        if trial is None:
            break
        reruns[trial].append(rerun(trial, len(reruns[trial])).tolist())
    return search, reruns


def tune_zoo(rewards: np.ndarray, budget: int) -> int:
    """Spend the whole budget on the search, and name the completed trial with the best last point."""
    configs, _, count = rewards.shape
    points_left = budget * count
    completed: dict[int, list[float]] = {}
    for trial in range(configs):
        if points_left <= 0:
            break
        curve = reveal(rewards[trial, 0], lambda shown: zoo_prunes(shown, [*completed.values()], count))
        points_left -= len(curve)
        if len(curve) == count:
            completed[trial] = curve
    return max(completed, key=lambda trial: completed[trial][-1])


def zoo_prunes(curve: Sequence[float], completed: Sequence[Sequence[float]], count: int) -> bool:
    """Optuna's MedianPruner with RL Zoo's settings, without the cost of a study for each repeat."""
    if len(completed) < ZOO_STARTUP_TRIALS or len(curve) < int(count * ZOO_WARMUP_SHARE):
        return False
    return max(curve) < statistics.median(other[len(curve) - 1] for other in completed)


def reveal(run: np.ndarray, prunes: Callable[[list[float]], bool]) -> list[float]:
    """Return the part of a run that is seen before it is pruned or ends."""
    curve: list[float] = run.tolist()
    return next((curve[:step] for step in range(1, len(curve)) if prunes(curve[:step])), curve)


def mean_regret(table: np.ndarray, tuner: Tuner, budget: int, repeats: int, seed: Sequence[int]) -> float:
    """Return the mean of (top - score) / (top - median), scoring on seeds that the tuner never sees."""
    random = np.random.default_rng(seed)
    top, median = top_and_median(table)
    scores = []
    for _ in range(repeats):
        shuffled = table[random.permutation(table.shape[0])][:, random.permutation(table.shape[1])]
        winner = tuner(shuffled[:, :TUNER_SEEDS], budget)
        scores.append(shuffled[winner, TUNER_SEEDS:, -1].mean())
    return (top - statistics.fmean(scores)) / (top - median)


def coverage(finals: np.ndarray, noise: float, seen: list[float], random: np.random.Generator) -> float:
    """Return how often the interval holds a config's mean, given holdout scores drawn from its seeds."""
    hits = 0
    for scores in finals:
        truth = statistics.mean(scores.tolist())
        holdout = random.choice(scores, HOLDOUT_SEEDS).tolist()
        centre, interval = intervals.mean_interval(holdout, noise, intervals.limits_of(holdout, seen))
        low, high = interval or (centre, centre)  # without an interval, the reader has only the mean
        hits += low <= truth <= high
    return hits / len(finals)


def measure_regret(
    table: np.ndarray, repeats: int, seed: Sequence[int], confirm_runs: int | None
) -> dict[tuple[str, str], float]:
    ours = functools.partial(tune_ours, confirm_runs=confirm_runs)
    return {
        (method, str(budget)): mean_regret(table, tuner, budget, repeats, seed)
        for method, tuner in (("ours", ours), ("zoo", tune_zoo))
        for budget in BUDGETS
    }


def measure_coverage(table: np.ndarray, repeats: int, seed: Sequence[int]) -> dict[tuple[str, str], float]:
    """Each repeat takes the noise and the limits from a search of its own."""
    random = np.random.default_rng(seed)
    finals = table[:, :, -1]
    best = finals[np.argsort(-finals.mean(axis=1), kind="stable")][: math.ceil(len(finals) / 10)]
    shares: dict[str, list[float]] = {}
    for _ in range(repeats):
        shuffled = table[random.permutation(table.shape[0])][:, random.permutation(table.shape[1])]
        search, reruns = search_and_confirm(shuffled[:, :TUNER_SEEDS], min(BUDGETS))
        noise = finalists.seed_noise(
            (trial, curve) for trial in search for curve in (search[trial], *reruns[trial])
        )
        winner = shuffled[[finalists.choose_winner(search, reruns)] * len(best), :, -1]
        seen = [score for trial in search for curve in (search[trial], *reruns[trial]) for score in curve]
        for name, some in {"all": finals, "top tenth": best, "winner": winner}.items():
            shares.setdefault(name, []).append(coverage(some, noise, seen, random))
    return {("coverage", name): statistics.fmean(values) for name, values in shares.items()}


def print_results(results: dict[str, dict[tuple[str, str], float]], as_json: bool) -> None:
    columns = list(next(iter(results.values())))
    means = {column: statistics.fmean(row[column] for row in results.values()) for column in columns}
    if as_json:
        nested: dict[str, dict[str, float]] = {}
        for (group, key), mean in means.items():
            nested.setdefault(group, {})[key] = mean
        print(json.dumps(nested))
        return
    width = max(map(len, results))
    titles = [" ".join(column) for column in columns]
    print("table".ljust(width), *titles, sep="  ")
    for name, row in {**results, "mean": means}.items():
        cells = (f"{value:{len(title)}.3f}" for title, value in zip(titles, row.values(), strict=True))
        print(name.ljust(width), *cells, sep="  ")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--curves", type=Path, required=True, metavar="DIR", help="the folder of tables")
    parser.add_argument("--json", action="store_true", help="print only the means over the tables, as JSON")
    parser.add_argument("--repeats", type=int, default=100, help="repeats per table (default: 100)")
    parser.add_argument("--seed", type=int, default=0, help="seed of the shuffles (default: 0)")
    parser.add_argument("--confirm-runs", type=int, metavar="N", help="as confirm.runs in a study file")
    parser.add_argument("--coverage", action="store_true", help="measure the 95%% interval instead of regret")
    args = parser.parse_args(argv)
    if args.repeats < 1:
        parser.error(f"--repeats must be at least 1, but got {args.repeats}.")
    if args.seed < 0:
        parser.error(f"--seed cannot be negative, but got {args.seed}.")
    if args.confirm_runs is not None and not 0 <= args.confirm_runs < min(BUDGETS):
        parser.error(f"--confirm-runs must be from 0 to {min(BUDGETS) - 1}, but got {args.confirm_runs}.")
    try:
        tables = load_tables(args.curves)
    except TableError as error:
        parser.error(str(error))

    regret = functools.partial(measure_regret, confirm_runs=args.confirm_runs)
    measure = measure_coverage if args.coverage else regret
    results = {}
    for name, table in tables.items():
        print(f"Replaying {name}", file=sys.stderr)
        # Seeded by name, so that a table's figures do not depend on what else is in the folder.
        results[name] = measure(table, args.repeats, (args.seed, zlib.crc32(name.encode())))
    print_results(results, args.json)
    return 0


if __name__ == "__main__":
    sys.exit(main())
