"""Measure what tune itself costs: a trivial search, the commands that read, and one run of a script.

    .venv/bin/python scripts/bench_overhead.py [FOLDER_OF_ANOTHER_VERSION]

Each figure is a median, in CPU seconds of all the processes involved. Versions take turns.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

HERE = Path(__file__).resolve().parent.parent
TRIVIAL = {
    "algo": "ppo",
    "env": {"id": "CartPole-v1", "n_envs": 2},
    "params": {"n_steps": 32, "n_epochs": 2, "learning_rate": {"log_uniform": [1e-4, 1e-2]}},
    "budget": {"trials": 2, "timesteps": 256},
    "evaluation": {"count": 2, "episodes": 2},
    "confirm": False,
}
SCRIPT = {
    "command": ["echo", "score={x}"],
    "params": {"x": {"uniform": [0, 1]}},
    "evaluation": {"metric": {"name": "score", "goal": "maximize"}},
    "confirm": False,
}
SCRIPT_TRIALS = 40


def cost(version: Path, folder: str, *arguments: str) -> tuple[float, float]:
    """CPU seconds and seconds on the clock."""

    def clocks() -> tuple[float, float]:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime, time.monotonic()

    environment = {name: value for name, value in os.environ.items() if not name.startswith("TUNE_")}
    environment |= {"PYTHONPATH": str(version), "PYTHONDONTWRITEBYTECODE": ""}
    before, command = clocks(), [sys.executable, "-P", "-m", "tune", *arguments]
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    after = clocks()
    return after[0] - before[0], after[1] - before[1]


def trivial_search(version: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "s.yaml").write_text(json.dumps(TRIVIAL))
        commands = {
            "start, 1 worker": ["start", "--study=s.yaml", "--workers=1"],
            "start, 2 workers": ["start", "--study=s.yaml", "--workers=2", "--name=two"],
            "status": ["status", "--study=s"],
        }
        return {name: cost(version, folder, *arguments)[0] for name, arguments in commands.items()}


def script_run() -> list[float]:
    """What each further trial of `echo` adds to a search on one worker."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "s.yaml").write_text(json.dumps(SCRIPT))
        few, many = (
            cost(
                HERE, folder, "start", "--study=s.yaml", "--workers=1", f"--name={count}", f"--trials={count}"
            )
            for count in (1, 1 + SCRIPT_TRIALS)
        )
    return [(after - before) / SCRIPT_TRIALS for before, after in zip(few, many, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("other", nargs="?", type=lambda name: Path(name).resolve())
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    versions = [HERE, *filter(None, [options.other])]
    # The first round fills the caches of bytecode and kernels.
    rounds = [list(map(trivial_search, versions)) for _ in range(1 + options.repeats)][1:]
    for name in rounds[0][0]:
        ours, *other = (median(each[index][name] for each in rounds) for index in range(len(versions)))
        print(
            f"{name}: {ours:.2f}", *(f"against {theirs:.2f}, {ours / theirs:.2f} of it" for theirs in other)
        )
    cpu, clock = map(median, zip(*(script_run() for _ in range(options.repeats)), strict=True))
    print(f"a run of a script: {cpu:.3f}, and {clock:.3f} on the clock")


if __name__ == "__main__":
    main()
