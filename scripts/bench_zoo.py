"""Give tune and RL Zoo's tuner the same CPU time, then retrain each winner in plain SB3 on new seeds.

    python scripts/bench_zoo.py [--results FILE] [--cpu-seconds 180] [--repeats 3] [--seeds 2]

Needs rl_zoo3. Each search is one line of the results file, so the same command resumes after a stop,
and prints the table again once all have run. docs/benchmarks.md explains the method.
"""

import os

from tune.core.machine import single_threaded

os.environ.update(single_threaded())  # before numpy loads, and for both tuners

import argparse
import contextlib
import io
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import optuna
from cpu_budget import STUDY, TUNE, CpuMeter, end_search_in_time, running
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, sync_envs_normalization

from tune.study.loading import load_study
from tune.study.schema import Confirm
from tune.trainers.sb3.model.arguments import constructor_arguments

FIRST_RETRAINING_SEED = 7_000_000
TEST_SEED = 9_000_000
TEST_EPISODES = 20


@dataclass(frozen=True)
class Search:
    """What identifies a line of the results file."""

    tuner: str
    algo: str
    env: str
    repeat: int
    steps: int
    cpu_budget: float
    seeds: int


@dataclass(frozen=True)
class Winner:
    origin: str
    outcomes: dict[str, int]
    cpu_seconds: float
    n_envs: int
    norm_obs: bool
    norm_reward: bool
    arguments: dict[str, Any]


def search_with_tune(search: Search, folder: Path) -> Winner:
    url = f"sqlite:///{folder}/tune.db"
    storage = f"--storage={url}"

    def tune(command: str, *options: str) -> str:
        arguments = [*TUNE, command, f"--study={STUDY}", storage, *options]
        return subprocess.run(arguments, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout

    start = [*TUNE, "start", f"--study={search.algo}", f"--name={STUDY}", storage, "--workers=1"]
    start += ["--trials=100000", f"--timesteps={search.steps}"]
    start += [f"--set=env.id={search.env}", f"--set=seed={search.repeat}"]
    meter = CpuMeter()
    with running(start, folder) as process:
        end_search_in_time(url, search.cpu_budget, Confirm().holdout, meter, process)
        meter.reaches(search.cpu_budget, process)
        cpu_seconds = meter.seconds()
    status = json.loads(tune("status", "--json"))
    tune("export", "--output=winner.yaml")
    config = load_study(folder / "winner.yaml").space.fixed_config()
    origin = "confirmed winner" if status["confirmed"] else "best trial"
    outcomes = {name: count for name, count in status["outcomes"].items() if count}
    env, arguments = config.env, constructor_arguments(config)
    return Winner(
        origin, outcomes, cpu_seconds, env.n_envs, env.normalize.obs, env.normalize.reward, arguments
    )


def search_with_zoo(search: Search, folder: Path) -> Winner:
    storage = f"sqlite:///{folder}/zoo.db"
    command = [sys.executable, "-m", "rl_zoo3.train", "--optimize-hyperparameters", "--no-optim-plots"]
    command += [f"--algo={search.algo}", f"--env={search.env}", f"--n-timesteps={search.steps}"]
    command += [f"--seed={search.repeat}", f"--storage={storage}", f"--study-name={STUDY}", "--device=cpu"]
    meter = CpuMeter()
    with running(command, folder) as process:
        meter.reaches(search.cpu_budget, process)
        cpu_seconds = meter.seconds()
    study = optuna.create_study(storage=storage, study_name=STUDY, load_if_exists=True)
    names = {"COMPLETE": "completed", "PRUNED": "pruned", "FAIL": "crashed", "RUNNING": "interrupted"}
    outcomes = Counter(names[trial.state.name] for trial in study.trials)
    # With no finished trial, a user still has the entry that Zoo ships for the env.
    tuned = HYPERPARAMS_CONVERTER[search.algo](study.best_params) if outcomes["completed"] else {}
    manager = ExperimentManager(
        argparse.Namespace(),
        search.algo,
        search.env,
        str(folder),
        n_timesteps=search.steps,
        hyperparams=tuned,
    )
    with contextlib.redirect_stdout(io.StringIO()):
        arguments = manager._preprocess_hyperparams(manager.read_hyperparameters()[0])[0]
    origin = "best trial" if tuned else "shipped entry"
    norms = (
        manager.normalize and manager.normalize_kwargs.get(key, True) for key in ("norm_obs", "norm_reward")
    )
    return Winner(origin, dict(outcomes), cpu_seconds, manager.n_envs, *norms, arguments)


TUNERS = {"tune": search_with_tune, "zoo": search_with_zoo}


def retrain(search: Search, winner: Winner, seed: int) -> dict[str, Any]:
    """Train with the libraries' own classes, and score the final agent."""

    def make_envs(count: int, first_seed: int, training: bool) -> VecEnv:
        envs = make_vec_env(search.env, count, first_seed)
        if not (winner.norm_obs or winner.norm_reward):
            return envs
        norm_reward = training and winner.norm_reward
        return VecNormalize(envs, training, winner.norm_obs, norm_reward, gamma=winner.arguments["gamma"])

    started = time.process_time()
    envs, test_envs = make_envs(winner.n_envs, seed, True), make_envs(TEST_EPISODES, TEST_SEED, False)
    algorithm = RecurrentPPO if search.algo == "ppo_lstm" else PPO
    model = algorithm(env=envs, seed=seed, device="cpu", **winner.arguments).learn(search.steps)
    sync_envs_normalization(envs, test_envs)
    reward, _ = evaluate_policy(model, test_envs, TEST_EPISODES)
    cpu_seconds = time.process_time() - started
    return {"seed": seed, "reward": reward, "steps": model.num_timesteps, "cpu_seconds": cpu_seconds}


def measure(search: Search) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="bench-zoo-") as folder:
        winner = TUNERS[search.tuner](search, Path(folder))
    # Env i of a run gets its seed plus i, so the runs' seeds lie far apart.
    seeds = [FIRST_RETRAINING_SEED + 10_000 * search.repeat + 100 * index for index in range(search.seeds)]
    retrained = [retrain(search, winner, seed) for seed in seeds]
    return {"search": asdict(search), "winner": asdict(winner), "retrained": retrained}


def read_results(path: Path) -> dict[Search, dict[str, Any]]:
    lines = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    return {Search(**line["search"]): line for line in lines}


def print_table(results: dict[Search, dict[str, Any]]) -> None:
    print("| Task | Tuner | Repeat | CPU s | Trials completed, pruned | Retrained | Rewards | Mean |")
    print("| --- | --- | --- | --- | --- | --- | --- | --- |")
    groups: dict[str, list[float]] = {}
    for search in sorted(results, key=lambda search: (search.env, search.tuner, search.repeat)):
        winner, label = results[search]["winner"], f"{search.algo}, {search.env} | {search.tuner}"
        rewards = [run["reward"] for run in results[search]["retrained"]]
        groups.setdefault(label, []).append(fmean(rewards))
        trials = ", ".join(str(winner["outcomes"].get(name, 0)) for name in ("completed", "pruned"))
        each = ", ".join(f"{reward:.0f}" for reward in rewards)
        cells = [label, search.repeat, round(winner["cpu_seconds"]), trials, winner["origin"], each]
        print(f"| {' | '.join(map(str, cells))} | {fmean(rewards):.0f} |")
    print("\n| Task | Tuner | Repeats | Mean reward | Worst repeat | Best repeat |")
    print("| --- | --- | --- | --- | --- | --- |")
    for label, means in groups.items():
        print(f"| {label} | {len(means)} | {fmean(means):.0f} | {min(means):.0f} | {max(means):.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--results", type=Path, default=Path("bench_zoo.jsonl"))
    parser.add_argument("--cpu-seconds", type=float, default=180, help="for each search")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=2, help="retrainings of each winner")
    parser.add_argument("--lstm-steps", type=int, default=20_000, help="per CartPoleNoVel trial; 0 skips it")
    parser.add_argument("--pendulum-steps", type=int, default=50_000, help="per Pendulum trial; 0 skips it")
    args = parser.parse_args()
    tasks = [("ppo_lstm", "CartPoleNoVel-v1", args.lstm_steps), ("ppo", "Pendulum-v1", args.pendulum_steps)]
    searches = [
        Search(tuner, algo, env, repeat, steps, args.cpu_seconds, args.seeds)
        for repeat in range(1, args.repeats + 1)
        for algo, env, steps in tasks
        for tuner in TUNERS
        if steps
    ]
    done = read_results(args.results)
    if waiting := [search for search in searches if search not in done]:
        # The engine compiles its kernels once per installation, which is no part of a search.
        subprocess.run([*TUNE, "check", "ppo-lstm"], check=True, stdout=subprocess.DEVNULL)
    for search in waiting:
        print(search, file=sys.stderr, flush=True)
        line = json.dumps(measure(search), default=repr)
        with args.results.open("a") as file:
            print(line, file=file)
    done = read_results(args.results)
    print_table({search: done[search] for search in searches})


if __name__ == "__main__":
    main()
