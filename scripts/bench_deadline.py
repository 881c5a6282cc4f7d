"""Run three real studies under `budget.total_hours`, and print how much of that time `tune start` took."""

import argparse
import json
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from cpu_budget import STUDY, TUNE

import tune

STUDIES: dict[str, dict[str, Any]] = {
    "ppo-lstm, shipped": {"extends": "ppo-lstm"},
    "ppo on two envs, train_seconds": {
        "extends": "ppo",
        "tasks": {
            "cartpole": {"env": "CartPole-v1", "range": [20, 500]},
            "acrobot": {"env": "Acrobot-v1", "range": [-500, -80]},
        },
        "budget": {"train_seconds": 0.5},
        "evaluation": {"count": 5, "episodes": 5},
    },
    # The library's default networks are four times as wide as these.
    "sac, slow baseline": {
        "extends": "sac",
        "params": {"learning_starts": 200, "batch_size": 64, "policy_kwargs": {"net_arch": [64, 64]}},
        "budget": {"timesteps": 2_000},
        "confirm": {"baseline": "defaults"},
    },
}


def measure(name: str, seconds: float, workers: int) -> str:
    with tempfile.TemporaryDirectory(prefix="bench-deadline-") as folder:
        file, url = Path(folder, f"{STUDY}.yaml"), f"sqlite:///{folder}/tune.db"
        file.write_text(json.dumps(STUDIES[name]))
        subprocess.run([*TUNE, "check", file], check=True, stdout=subprocess.DEVNULL)  # compiles the kernels
        options = [f"--storage={url}", f"--workers={workers}", f"--set=budget.total_hours={seconds / 3600}"]
        began = time.monotonic()
        subprocess.run([*TUNE, "start", f"--study={file}", *options], check=True, cwd=folder, stdout=2)
        share = (time.monotonic() - began) / seconds
        study = tune.open_study(STUDY, url)
        runs = Counter(run.phase for run in study.runs() if run.outcome)
    counts = " | ".join(str(runs[phase]) for phase in ("search", "confirm", "holdout", "baseline"))
    return f"| {name} | {share:.0%} | {counts} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120, help="for each study (default: 120)")
    parser.add_argument("--workers", type=int, default=2, help="(default: 2)")
    args = parser.parse_args()
    rows = [measure(name, args.seconds, args.workers) for name in STUDIES]
    print("| Study | Time used | Search runs | Confirmation | Holdout | Baseline |")
    print("| --- | --- | --- | --- | --- | --- |", *rows, sep="\n")


if __name__ == "__main__":
    main()
