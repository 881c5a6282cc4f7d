"""Give the samplers auto, tpe and random the same CPU time on real tasks, and score their winners on new seeds.

Each search is one line of the results file, so the same command resumes after a stop, and prints the table
again once all have run. docs/benchmarks.md explains the method.
"""

import os

from tune.core.machine import single_threaded

os.environ.update(single_threaded())  # before numpy loads

import argparse
import json
import math
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

from cpu_budget import STUDY, TUNE, CpuMeter, end_search_in_time, running

import tune

SAMPLERS = ("auto", "tpe", "random")


class Task(NamedTuple):
    study: dict[str, Any]
    untrained: float  # the rewards that count as 0 and as 1 in the mean over the tasks
    solved: float


# The runs are too short for most configs to solve the task, so that a better search can show.
TASKS = {
    "ppo2, CartPoleNoVel-v1": Task(
        {"extends": "ppo2", "params": {"policy_kwargs": {"n_lstm": 32}}, "budget": {"timesteps": 10_000}},
        untrained=20,
        solved=500,
    ),
    "ppo, Pendulum-v1": Task(
        {"extends": "ppo", "env": {"id": "Pendulum-v1", "normalize": True}, "budget": {"timesteps": 25_000}},
        untrained=-1200,
        solved=-150,
    ),
    "sac, Pendulum-v1": Task(
        {
            "extends": "sac",
            "params": {"learning_starts": 200, "policy_kwargs": {"net_arch": [64, 64]}},
            "budget": {"timesteps": 1_600},
        },
        untrained=-1200,
        solved=-150,
    ),
}


@dataclass(frozen=True)
class Search:
    """What identifies a line of the results file."""

    task: str
    sampler: str
    repeat: int
    cpu_budget: float
    seeds: int


def write_study(search: Search, folder: Path) -> Path:
    settings = {"sampler": search.sampler, "seed": search.repeat, "confirm": {"holdout": search.seeds}}
    path = folder / f"{STUDY}.yaml"
    path.write_text(json.dumps(TASKS[search.task].study | settings))
    return path


def measure(search: Search) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="bench-search-") as name:
        folder, meter = Path(name), CpuMeter()
        url = f"sqlite:///{folder}/tune.db"
        start = [*TUNE, "start", f"--study={write_study(search, folder)}", f"--storage={url}"]
        # A search that learnt nothing exits with 1, and its holdout still counts.
        with running([*start, "--workers=1", "--trials=100000"], folder, check=False) as process:
            end_search_in_time(url, search.cpu_budget, 0, meter, process)
            study = tune.open_study(STUDY, url)
            while study.status().stage in ("search", "confirm") and meter.reaches(
                meter.seconds() + 0.5, process
            ):
                pass
            cpu_seconds = meter.seconds()
            process.wait()
        status, holdout = study.status(), [run for run in study.runs() if run.phase == "holdout"]
        if len(holdout) != search.seeds:
            raise SystemExit((folder / "tuner.log").read_text())
    untrained = TASKS[search.task].untrained
    return {
        "search": asdict(search),
        "cpu_seconds": cpu_seconds,
        "outcomes": status.outcomes,
        "scores": [untrained if run.holdout_score is None else run.holdout_score for run in holdout],
    }


def read_results(path: Path) -> dict[Search, dict[str, Any]]:
    lines = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    return {Search(**line["search"]): line for line in lines}


def with_error(values: list[float], digits: int) -> str:
    error = stdev(values) / math.sqrt(len(values)) if len(values) > 1 else math.nan
    return f"{fmean(values):.{digits}f} ± {error:.{digits}f}"


def print_table(results: dict[Search, dict[str, Any]]) -> None:
    print("| Task | Sampler | Winner's reward | Worst repeat | Trials | CPU seconds |")
    print("| --- | --- | --- | --- | --- | --- |")
    shares: dict[str, dict[int, list[float]]] = {sampler: {} for sampler in SAMPLERS}
    for name in dict.fromkeys(search.task for search in results):
        task = TASKS[name]
        for sampler in SAMPLERS:
            own = {
                key.repeat: line
                for key, line in results.items()
                if (key.task, key.sampler) == (name, sampler)
            }
            rewards = {repeat: fmean(line["scores"]) for repeat, line in own.items()}
            for repeat, reward in rewards.items():
                share = (reward - task.untrained) / (task.solved - task.untrained)
                shares[sampler].setdefault(repeat, []).append(share)
            trials = fmean(sum(line["outcomes"].values()) for line in own.values())
            cpu_seconds = fmean(line["cpu_seconds"] for line in own.values())
            print(
                f"| {name} | {sampler} | {with_error([*rewards.values()], 0)} | {min(rewards.values()):.0f} "
                f"| {trials:.0f} | {cpu_seconds:.0f} |"
            )
    for sampler, by_repeat in shares.items():
        print(f"| All, from 0 to 1 | {sampler} | {with_error([*map(fmean, by_repeat.values())], 2)} | | | |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--results", type=Path, default=Path("bench_search.jsonl"))
    parser.add_argument("--cpu-seconds", type=float, default=75, help="for each search and its confirmation")
    parser.add_argument("--repeats", type=int, default=8)
    parser.add_argument("--seeds", type=int, default=6, help="holdout runs of each winner")
    parser.add_argument("--only", default="", metavar="TEXT", help="only the tasks whose name holds this")
    args = parser.parse_args()
    if min(args.repeats, args.seeds, args.cpu_seconds) <= 0:
        parser.error("--cpu-seconds, --repeats and --seeds must be above 0.")
    searches = [
        Search(task, sampler, repeat, args.cpu_seconds, args.seeds)
        for repeat in range(1, args.repeats + 1)
        for task in TASKS
        if args.only in task
        for sampler in SAMPLERS
    ]
    done = read_results(args.results)
    waiting = [search for search in searches if search not in done]
    # The engine compiles its kernels once per installation, which is no part of a search.
    for study in ("ppo-lstm", "ppo", "sac") if waiting else ():
        subprocess.run([*TUNE, "check", study], check=True, stdout=subprocess.DEVNULL)
    for search in waiting:
        print(search, file=sys.stderr, flush=True)
        line = json.dumps(measure(search))
        with args.results.open("a") as file:
            print(line, file=file)
    done = read_results(args.results)
    print_table({search: done[search] for search in searches})


if __name__ == "__main__":
    main()
