"""Record tables of real learning curves from tune's shipped studies, for bench_sampler.py and bench_replay.py.

The runs are short, so that most configs fall short of the best. The same command resumes after a stop.
"""

import argparse
import csv
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from curve_worlds import point_of
from sklearn.ensemble import ExtraTreesRegressor

import tune
from tune.study.distributions import Choice, Distribution
from tune.study.loading import load_study

SMALL = {"policy_kwargs": {"net_arch": [64, 64]}}
QUICK_START = SMALL | {"learning_starts": 200}
# The sampler's constants may be chosen on the first. The others are only for measuring it.
TABLES: dict[str, tuple[str, Any, int, dict[str, Any]]] = {
    "fitting/sac_pendulum": ("sac", "Pendulum-v1", 1_600, QUICK_START),
    "held_out/ppo_cartpole": ("ppo", "CartPole-v1", 6_000, {"n_steps": {"pow2": [16, 128]}}),
    "held_out/ppo_pendulum": ("ppo", {"id": "Pendulum-v1", "normalize": True}, 25_000, SMALL),
    "held_out/a2c_cartpole": ("a2c", "CartPole-v1", 20_000, {}),
    "held_out/dqn_cartpole": ("dqn", "CartPole-v1", 10_000, SMALL),
    "held_out/td3_pendulum": ("td3", "Pendulum-v1", 2_500, QUICK_START),
}
CONFIGS, SEEDS, EVALUATIONS, EPISODES = 64, 6, 10, 3


def study_of(name: str) -> dict[str, Any]:
    base, env, timesteps, params = TABLES[name]
    return {
        "extends": base,
        "env": env,
        "params": params,
        "budget": {"trials": CONFIGS, "timesteps": timesteps},
        "evaluation": {"count": EVALUATIONS, "episodes": EPISODES},
        "seeds_per_trial": SEEDS,
        "sampler": "qmc",
        "pruner": "none",
        "confirm": False,
        "keep": {"agents": 0},
    }


def described(found: Distribution) -> dict[str, Any]:
    return (
        {"choice": list(found.options)}
        if isinstance(found, Choice)
        else {found.kind: [found.low, found.high]}
    )


def record(name: str, folder: Path) -> None:
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    study = tune.start(study_of(name), name=path.name, storage=f"sqlite:///{folder}/tune.db")
    curves = defaultdict(list)
    for run in study.runs():
        if run.outcome == "completed":
            curves[run.trial].append(run.rewards)
    trials = [trial for trial in study.trials() if len(curves[trial.number]) == SEEDS]
    with path.with_suffix(".csv").open("w") as file:
        rows = csv.writer(file)
        rows.writerow(["config", "seed", *(f"eval_{number + 1}" for number in range(EVALUATIONS))])
        for config, trial in enumerate(trials):
            rows.writerows([config, seed, *curve] for seed, curve in enumerate(curves[trial.number]))

    distributions = load_study(study_of(name)).space.distributions
    points = [point_of(distributions, trial.params).tolist() for trial in trials]
    scores = [np.max(curves[trial.number], axis=1).mean() for trial in trials]
    weights = np.sqrt(ExtraTreesRegressor(256, random_state=0).fit(points, scores).feature_importances_)
    parameters = [
        {"name": key.rpartition(".")[2], "distribution": described(found), "weight": weight}
        for (key, found), weight in zip(distributions.items(), weights, strict=True)
    ]
    path.with_suffix(".space.json").write_text(json.dumps({"parameters": parameters, "configs": points}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", metavar="TEXT", help="only the tables whose name holds this")
    options = parser.parse_args()
    for name in TABLES:
        if options.only in name:
            record(name, options.folder.resolve())


if __name__ == "__main__":
    main()
