"""Write one of everything that users store into a zip, which the tests of every later version must open.

    .venv/bin/python scripts/sample_formats.py tests/formats/NAME.zip

Run it after a change to any format, and keep the older samples as they are.
"""

import argparse
import contextlib
import os
import sqlite3
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ENV = """
import os

from gymnasium.envs.classic_control import PendulumEnv


class Swing(PendulumEnv):
    steps = 0

    def step(self, action):
        self.steps += 1
        if "SWING_FAILS" in os.environ and self.steps > 50:
            raise RuntimeError("so that the run keeps its checkpoint")
        return super().step(action)
"""
STUDY = """
algo: ppo
env: {id: "swing.py:Swing", n_envs: 1, normalize: true, max_episode_steps: 10}
params:
  n_steps: 16
  n_epochs: 1
  learning_rate: {log_uniform: [1e-4, 1e-2]}
  lr_schedule: linear
  policy_kwargs: {net_arch: [4]}
budget: {trials: 3, timesteps: 96}
evaluation: {count: 2, episodes: 2}
confirm: {runs: 1, holdout: 2}
keep: {agents: 1}
"""


def tune(command: str, expect: int = 0, **environment: str) -> str:
    arguments = [sys.executable, "-P", "-B", "-m", "tune", *command.split()]
    done = subprocess.run(arguments, stdout=subprocess.PIPE, text=True, env=os.environ | environment)
    if done.returncode != expect:
        sys.exit(f"`tune {command}` exited with {done.returncode}.")
    return done.stdout


def make_samples() -> None:
    Path("swing.py").write_text(ENV)
    Path("sample.yaml").write_text(STUDY)
    tune("start --study sample.yaml --workers 1")
    Path("status.json").write_text(tune("status --study sample --json"))
    Path("trials.json").write_text(tune("trials --study sample --format json"))
    tune("export --study sample -o export.yaml")
    tune("train export.yaml --out finished")
    tune("train export.yaml --out unfinished --set budget.checkpoint_seconds=1e-6", expect=1, SWING_FAILS="1")
    with contextlib.closing(sqlite3.connect(".tune/tune.db")) as database:
        database.execute("VACUUM")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("output", type=Path)
    output = parser.parse_args().output.resolve()
    if output.exists():
        parser.error(f"{output} exists, and a sample is never replaced.")
    os.environ.pop("TUNE_STORAGE", None)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        make_samples()
        with zipfile.ZipFile(output, "x", zipfile.ZIP_DEFLATED) as archive:
            for path in sorted(Path().rglob("*")):
                if path.is_file() and path.suffix not in (".png", ".pyc", ".lock"):
                    archive.write(path)


if __name__ == "__main__":
    main()
