"""Run `tune start --env ID --time LENGTH` on its defaults, and score each winner's holdout.

Results are appended to a file, from which the same command resumes. docs/benchmarks.md gives the method.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import Any

from cpu_budget import TUNE, CpuMeter

import tune

# Each has the score of RL Zoo's tuned PPO, from Zoo's benchmark.md.
QUICK = {
    "CartPoleNoVel-v1": 500,
    "Acrobot-v1": -73.5,
    "MountainCar-v0": -110,
    "MountainCarContinuous-v0": 88,
    "Pendulum-v1": -172,
    "LunarLander-v3": 242,
}
LONG = {"Hopper-v5": 2410, "BipedalWalker-v3": 213, "HalfCheetah-v5": 5819}
UNSEEN = [
    "Taxi-v4",
    "minigrid:MiniGrid-LavaGapS6-v0",
    "minigrid:MiniGrid-Unlock-v0",
    "gymnasium_robotics:PointMaze_UMaze-v3",
    "Reacher-v5",
]
SUITES = {"quick": (list(QUICK), 180, 3), "long": (list(LONG), 900, 1), "unseen": (UNSEEN, 180, 1)}
MOST_COUNTED = 1.1
UNTUNED_EPISODES = 50


def search(env: str, seconds: int, seed: int, folder: Path) -> dict[str, Any]:
    storage = f"sqlite:///{folder}/tune.db"
    command = [*TUNE, "start", f"--env={env}", f"--time={seconds}s", f"--set=seed={seed}"]
    began, meter = time.monotonic(), CpuMeter()
    with (folder / "output.log").open("w") as log:
        subprocess.run([*command, f"--storage={storage}"], cwd=folder, stdout=log, stderr=log)
    row = {"time": (time.monotonic() - began) / seconds, "cpu": meter.seconds()}
    if not (studies := tune.list_studies(storage)):
        raise SystemExit((folder / "output.log").read_text())
    status, runs = studies[0].status(), studies[0].runs()
    scores = [run.holdout_score for run in runs if run.phase == "holdout" and run.holdout_score is not None]
    return row | {
        "holdout": fmean(scores) if scores else None,
        "confirmed": status.confirmed is not None,
        "algo": studies[0].best_config()["algo"] if status.best else None,
        "random": status.references and status.references.random,
        "testing": sum(run.evaluation_cpu_seconds or 0 for run in runs) / row["cpu"],
    }


def untuned_ppo(env: str, cpu_seconds: float, seed: int) -> float:
    """SB3's PPO on its defaults. Its last agent is scored by its likeliest actions or by sampling, whichever wins."""
    import gymnasium as gym
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor

    def make() -> gym.Env:
        made = gym.make(env)
        if isinstance(made.observation_space, gym.spaces.Dict):  # SB3 cannot read text.
            kept = [key for key, space in made.observation_space.items() if space.shape is not None]
            made = gym.wrappers.FlattenObservation(gym.wrappers.FilterObservation(made, kept))
        return Monitor(made)

    torch.set_num_threads(1)
    end = time.process_time() + cpu_seconds
    model = PPO("MlpPolicy", make(), seed=seed).learn(10**9, lambda *_: time.process_time() < end)
    return max(
        float(evaluate_policy(model, make(), UNTUNED_EPISODES, deterministic=way)[0]) for way in (True, False)
    )


def scaled(row: dict[str, Any]) -> float:
    """0 is random actions and 1 is RL Zoo's. A study without a confirmed winner counts as 0."""
    top = (QUICK | LONG)[row["env"]]
    return (row["holdout"] - row["random"]) / (top - row["random"]) if row["confirmed"] else 0.0


def show(rows: list[dict[str, Any]]) -> None:
    print(
        "| Env | Random | Holdout of each seed | RL Zoo, or untuned PPO | Scaled | Time used | Tests' CPU |"
    )
    means = []
    for env in dict.fromkeys(row["env"] for row in rows):
        own, top = [row for row in rows if row["env"] == env], (QUICK | LONG).get(env)
        means += [fmean(map(scaled, own))] if top else []
        cells = [
            env,
            f"{fmean(row['random'] for row in own):.4g}",
            ", ".join(
                f"{row['holdout']:.4g} ({row['algo']})" if row["confirmed"] else "no winner" for row in own
            ),
            f"{top or fmean(row['untuned'] for row in own):.4g}",
            f"{means[-1]:.2f}" if top else "",
            f"{min(row['time'] for row in own):.0%} to {max(row['time'] for row in own):.0%}",
            f"{fmean(row['testing'] for row in own):.0%}",
        ]
        print(f"| {' | '.join(cells)} |")
    if means:
        print(
            f"Mean, with each env at most {MOST_COUNTED}: {fmean(min(each, MOST_COUNTED) for each in means):.2f}"
        )
    print(f"Tests took {fmean(row['testing'] for row in rows):.1%} of the CPU time.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", nargs="?", choices=SUITES, default="quick")
    parser.add_argument("--only", default="", metavar="TEXT", help="only the envs whose id holds this")
    parser.add_argument("--seeds", type=int, help="default: 3 for the quick suite, else 1")
    parser.add_argument("--results", type=Path, default=Path("bench_start.jsonl"))
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="keep each study's database and output there"
    )
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    envs, seconds, seeds = SUITES[options.suite]
    wanted = [(env, seed) for seed in range(options.seeds or seeds) for env in envs if options.only in env]
    options.results.touch()
    done = {
        (row["env"], row["seed"]): row for row in map(json.loads, options.results.read_text().splitlines())
    }

    def record(row: dict[str, Any]) -> None:
        done[row["env"], row["seed"]] = row
        with options.results.open("a") as file:
            print(json.dumps(row), file=file)
        print(row, file=sys.stderr)

    with tempfile.TemporaryDirectory() as temporary:
        for env, seed in (each for each in wanted if each not in done):
            folder = Path(tempfile.mkdtemp(prefix=f"{env}_{seed}_", dir=options.keep or temporary)).resolve()
            record({"env": env, "seed": seed} | search(env, seconds, seed, folder))
    rows = [done[each] for each in wanted if each[0] in UNSEEN and "untuned" not in done[each]]
    with ProcessPoolExecutor(2) as pool:
        scores = [pool.submit(untuned_ppo, row["env"], row["cpu"], row["seed"]) for row in rows]
        for row, score in zip(rows, scores, strict=True):
            record(row | {"untuned": score.result()})
    show([done[each] for each in wanted])


if __name__ == "__main__":
    main()
