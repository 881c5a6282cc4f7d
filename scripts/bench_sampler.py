"""Replay tune's samplers, with its pruner and confirmation, in two worlds made of recorded learning curves.

The folder holds the tables of bench_replay.py, each with a NAME.space.json. It needs scikit-learn.
docs/benchmarks.md describes the method.
"""

import os

from tune.core.machine import single_threaded

os.environ.update(single_threaded())  # before numpy loads

import argparse
import functools
import json
import statistics
import sys
import zlib
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import optuna
from bench_replay import BUDGETS, TableError, confirm, load_tables, reveal
from curve_worlds import WORLDS, Table, World, read_table

from tune.core.ledger import Trial
from tune.search import curve_pruner, finalists
from tune.search.samplers import StudySampler
from tune.study.region import Params

SAMPLERS = ("auto", "random", "tpe")
# Each sampler's share of the repeats. TPE draws slowly, and is the furthest from the others.
REPEATS = {"auto": 1.0, "random": 1.0, "tpe": 0.2}

Cell = tuple[str, str, int]  # a world, a sampler and a budget


def search(world: World, sampler: StudySampler, count: int) -> dict[int, float]:
    """The winner's regret for each budget, in runs. A short search is the beginning of a longer one."""
    trials: list[Trial] = []
    curves: list[list[float]] = []
    regrets = {}
    for budget in sorted(BUDGETS):
        while (left := budget * count - sum(map(len, curves))) > finalists.default_runs(len(curves)) * count:
            params = sampler.draw(trials, len(trials), {})
            run = world.run(params)
            curves.append(reveal(run, lambda shown: curve_pruner.should_prune(shown, curves, count)))
            trials.append(ended_trial(len(trials), params, curves[-1], count))
        runs = min(finalists.default_runs(len(curves)), -(-left // count))
        fork = world.fork()
        evidence = confirm(curves, count, runs, lambda trial, _, fork=fork: fork.run(trials[trial].params))
        winner = finalists.choose_winner(*evidence)
        regrets[budget] = world.regret(trials[winner].params)
    return regrets


def ended_trial(number: int, params: Params, curve: list[float], count: int) -> Trial:
    if len(curve) < count:
        return Trial(number, params, "pruned", curve)
    return Trial(number, params, "completed", curve, -max(curve))


def measure(table: Table, samplers: Sequence[str], repeats: int, seed: int) -> dict[Cell, float]:
    print(f"Replaying {table.name}", file=sys.stderr)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    regrets: dict[Cell, list[float]] = {}
    for name, make_world in WORLDS.items():
        world = make_world(table)
        for sampler in samplers:
            for repeat in range(max(round(repeats * REPEATS[sampler]), 1)):
                # Seeded by name, so that a table's figures do not depend on what else is in the folder.
                chance = np.random.default_rng([seed, zlib.crc32(f"{table.name} {name}".encode()), repeat])
                drawing = StudySampler(table.space(sampler, int(chance.integers(2**31))))
                world.begin(chance)
                for budget, regret in search(world, drawing, table.rewards.shape[2]).items():
                    regrets.setdefault((name, sampler, budget), []).append(regret)
    return {cell: statistics.fmean(values) for cell, values in regrets.items()}


def print_results(results: dict[str, dict[Cell, float]], as_json: bool) -> None:
    cells = list(next(iter(results.values())))
    nested: dict[str, dict[str, dict[str, float]]] = {}
    for world, sampler, budget in cells:
        mean = statistics.fmean(row[world, sampler, budget] for row in results.values())
        nested.setdefault(world, {}).setdefault(sampler, {})[str(budget)] = mean
    if as_json:
        print(json.dumps(nested))
        return
    samplers, width = list(next(iter(nested.values()))), max(map(len, [*results, "nearest, 32 runs"]))

    def show(label: str, values: Sequence[float]) -> None:
        print(label.ljust(width), *(f"{value:7.3f}" for value in values))

    print(" " * width, *(sampler.rjust(7) for sampler in samplers))
    for name, row in results.items():
        show(name, [statistics.fmean(row[cell] for cell in cells if cell[1] == each) for each in samplers])
    print()
    for world, by_sampler in nested.items():
        for runs in map(str, BUDGETS):
            show(f"{world}, {runs} runs", [by_sampler[each][runs] for each in samplers])
    means = [
        [row[cell] for row in results.values() for cell in cells if cell[1] == each] for each in samplers
    ]
    show("mean", [*map(statistics.fmean, means)])


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--curves", type=Path, required=True, metavar="DIR", help="the folder of tables")
    parser.add_argument("--json", action="store_true", help="print only the means over the tables, as JSON")
    parser.add_argument("--repeats", type=int, default=16, help="per table and world (default: 16)")
    parser.add_argument("--seed", type=int, default=0, help="(default: 0)")
    parser.add_argument("--samplers", nargs="+", choices=SAMPLERS, default=SAMPLERS)
    parser.add_argument("--jobs", type=int, default=2, help="processes (default: 2)")
    args = parser.parse_args(argv)
    if min(args.repeats, args.jobs) < 1 or args.seed < 0:
        parser.error("--repeats and --jobs must be at least 1, and --seed at least 0.")
    try:
        tables = [read_table(args.curves, *item) for item in load_tables(args.curves).items()]
    except TableError as error:
        parser.error(str(error))
    replay = functools.partial(measure, samplers=args.samplers, repeats=args.repeats, seed=args.seed)
    with ProcessPoolExecutor(args.jobs) as pool:
        print_results(
            dict(zip((table.name for table in tables), pool.map(replay, tables), strict=True)), args.json
        )
    return 0


if __name__ == "__main__":
    sys.exit(main())
