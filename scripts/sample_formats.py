"""Write one of everything that users store into a zip, which the tests of every later version must open.

    .venv/bin/python scripts/sample_formats.py tests/formats/NAME.zip

Run it after a change to any format, and keep the older samples as they are.
"""

import argparse
import contextlib
import json
import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent))

from tests.support.postgres import Postgres

ENV = """
import os
import time
from pathlib import Path

from gymnasium.envs.classic_control import PendulumEnv


class Swing(PendulumEnv):
    steps = 0

    def step(self, action):
        self.steps += 1
        if "SWING_FAILS" in os.environ and self.steps > 50:
            raise RuntimeError("so that the run keeps its checkpoint")
        if "SWING_STALLS" in os.environ and self.steps == 70:
            runs = Path(os.environ["SWING_STALLS"])
            runs.write_text(runs.read_text()[1:])
            time.sleep(0 if runs.read_text() else 600)
        return super().step(action)
"""
STUDY = """
algo: ppo
env: {id: "swing.py:Swing", n_envs: 1, normalize: true, max_episode_steps: 10, stateful: [], stagger: 0}
params:
  n_steps: 16
  n_epochs: 1
  learning_rate: {log_uniform: [1e-4, 1e-2]}
  lr_schedule: linear
  policy_kwargs: {net_arch: [4]}
budget: {trials: 3, timesteps: 96, checkpoint_seconds: 1e-6}
evaluation: {count: 2, episodes: 2, deterministic: true}
confirm: {runs: 2, holdout: 2}
keep: {agents: 1}
silence: [nothing-learnt]
"""
TASKS = """
extends: sample.yaml
tasks:
  light: {env: {kwargs: {g: 5.0}}}
  heavy: {}
"""
TIMED = """
extends: sample.yaml
budget: {trials: 1, train_seconds: 0.2, total_hours: 1, checkpoint_seconds: 600}
"""

TUNE = [sys.executable, "-P", "-B", "-m", "tune"]
# Studies that are left half run: the run in which their worker gets a signal, and that signal.
CUT_OFF = {
    "searching": (2, signal.SIGTERM),
    "killed": (3, signal.SIGKILL),
    "confirming": (5, signal.SIGTERM),
    "holding-out": (7, signal.SIGKILL),
}


def tune(command: str, expect: int = 0, **environment: str) -> str:
    arguments = [*TUNE, *command.split()]
    done = subprocess.run(arguments, stdout=subprocess.PIPE, text=True, env=os.environ | environment)
    if done.returncode != expect:
        sys.exit(f"`tune {command}` exited with {done.returncode}.")
    return done.stdout


def cut_off(name: str, run: int, number: signal.Signals) -> None:
    counter = Path("counter").resolve()
    counter.write_text("." * run)
    environment = os.environ | {"SWING_STALLS": str(counter), "TUNE_HEARTBEAT_SECONDS": "0.5"}
    with subprocess.Popen([*TUNE, "worker", "--study", name], env=environment) as worker:
        while counter.read_text():
            time.sleep(0.1)
        time.sleep(3)  # for its checkpoint to arrive
        worker.send_signal(number)
    counter.unlink()


def make_studies(folder: Path) -> None:
    """One that is finished after a retry, and one at each point where a study can stand still."""
    for name, (run, number) in ({"sample": (2, signal.SIGTERM)} | CUT_OFF).items():
        tune(f"start --study sample.yaml --name {name} --workers 0")
        cut_off(name, run, number)
        if name == "sample":
            tune("worker --study sample")
        elif number == signal.SIGTERM:
            tune(f"stop --study {name}")
    tune("start --study sample.yaml --name halted --workers 1", expect=1, SWING_FAILS="1")
    tune("start --study suite.yaml --workers 1")
    tune("start --study timed.yaml --workers 1 --from sample --keep-trials")
    tune("start --study ppo-lstm --name submitted --workers 0")
    for status in json.loads(tune("list --json")):
        listed = tune(f"trials --study {status['name']} --format json")
        (folder / status["name"]).mkdir(parents=True)
        (folder / status["name"] / "status.json").write_text(json.dumps(status, indent=2))
        (folder / status["name"] / "trials.json").write_text(listed)


def make_samples() -> None:
    Path("swing.py").write_text(ENV)
    Path("sample.yaml").write_text(STUDY)
    Path("suite.yaml").write_text(TASKS)
    Path("timed.yaml").write_text(TIMED)
    with Postgres() as postgres:
        os.environ["TUNE_STORAGE"] = postgres.url("postgres")
        make_studies(Path("postgres"))
        dump = [postgres.binaries / "pg_dump", "--inserts", "--no-owner", os.environ.pop("TUNE_STORAGE")]
        Path("postgres/dump.sql").write_bytes(subprocess.check_output(dump))
    make_studies(Path("sqlite"))
    tune("export --study sample -o export.yaml")
    tune("train export.yaml --out finished")
    tune("train export.yaml --out unfinished --set budget.checkpoint_seconds=1e-6", expect=1, SWING_FAILS="1")
    tune("export --study suite -o suite-export.yaml")
    tune("train suite-export.yaml --out suite-runs")
    with contextlib.closing(sqlite3.connect(".tune/tune.db")) as database:
        database.execute("VACUUM")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("output", type=Path)
    output = parser.parse_args().output.resolve()
    if output.exists():
        parser.error(f"{output} exists, and a sample is never replaced.")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        make_samples()
        with zipfile.ZipFile(output, "x", zipfile.ZIP_LZMA) as archive:
            for path in sorted(Path().rglob("*")):
                if path.is_file() and path.suffix not in (".png", ".pyc", ".lock"):
                    archive.write(path)


if __name__ == "__main__":
    main()
