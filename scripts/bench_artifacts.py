"""Measure what a large data file and large checkpoints cost, with real processes and a throwaway Postgres.

    .venv/bin/python scripts/bench_artifacts.py [memory] [link]

memory: peak memory with a 250 MB data file and 200 MB checkpoints, against the same study with neither. The first
        worker gets SIGTERM in mid-upload, and a second goes on from its checkpoint
link:   a 30 MB data file over a link of 20 Mbit/s

TUNE_ARTIFACTS chooses the store, as it does for tune.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.support.postgres import Postgres
from tests.support.slow_link import slow_link
from tests.support.studies import tiny, toy_env

MB = 2**20
TUNE = [sys.executable, "-P", "-m", "tune"]
BUFFER_STEPS = 1100  # each holds two observations of 100 kB, which hardly compress


def write_study(data_megabytes: int, checkpoint_seconds: float) -> None:
    with Path("data.bin").open("wb") as file:
        file.writelines(os.urandom(MB) for _ in range(data_megabytes))
    params = {"n_steps": None, "n_epochs": None, "policy_kwargs": {"net_arch": [2]}, "batch_size": 2}
    study = tiny(
        algo="dqn",
        engine="sb3",
        env=toy_env("Toy", width=26_500, pause=0.005) | {"n_envs": 1},
        params=params | {"buffer_size": BUFFER_STEPS, "learning_starts": 10, "train_freq": 100},
        budget={"trials": 1, "timesteps": 10**6, "checkpoint_seconds": checkpoint_seconds},
        files=["data.bin"],
    )
    Path("study.yaml").write_text(json.dumps(study))


def kilobytes(process: psutil.Process, field: str) -> int:
    with contextlib.suppress(OSError, IndexError):  # it has ended
        return int(Path(f"/proc/{process.pid}/status").read_text().partition(f"{field}:")[2].split()[0])
    return 0


class Watch:
    def __init__(self, postgres: Postgres) -> None:
        self.postgres = postgres
        self.server = psutil.Process(int((postgres.data / "postmaster.pid").read_text().split()[0]))
        self.peaks: dict[str, int] = defaultdict(int)
        self.longest_silence = 0.0

    def value(self, query: str) -> float:
        return self.postgres.sql(query)[0][0] or 0

    def run(self, command: str, enough: Callable[[], object] = lambda: False) -> None:
        with subprocess.Popen([*TUNE, *command.split()], stdout=subprocess.DEVNULL) as process:
            own, name = psutil.Process(process.pid), command.split()[0]
            while process.poll() is None and not enough():
                groups = {name: [own], "training": own.children(recursive=True) if name == "worker" else []}
                for group, members in groups.items():
                    self.note(group, max((kilobytes(each, "VmHWM") for each in members), default=0))
                self.note("Postgres", sum(kilobytes(each, "RssAnon") for each in self.server.children()))
                if name == "worker":
                    silence = self.value(
                        "SELECT extract(epoch from now())::float8 - min(beat_at) FROM tune_workers"
                    )
                    self.longest_silence = max(self.longest_silence, silence)
                time.sleep(0.1)
            process.terminate()

    def note(self, name: str, size: int) -> None:
        self.peaks[name] = max(self.peaks[name], size >> 10)


def memory(large: bool) -> None:
    write_study(250 if large else 0, 20 if large else 10**6)
    checkpoints = "SELECT max(size) FROM tune_contents JOIN tune_artifacts USING (id)"
    uploads = "SELECT count(*) FROM tune_contents WHERE attempt_id IS NOT NULL"
    with Postgres(durable=True) as postgres:
        os.environ["TUNE_STORAGE"], watch = postgres.url("postgres"), Watch(postgres)

        def buffer_is_full() -> bool:
            return watch.value("SELECT max(timesteps) FROM tune_workers") > 2 * BUFFER_STEPS

        watch.run("start --study study.yaml --workers 0")
        if large:
            watch.run("worker", lambda: watch.value(checkpoints) > 200 * MB and watch.value(uploads))
        watch.run("worker", buffer_is_full)
        print(f"{'Large' if large else 'Usual'}: peak MB {dict(watch.peaks)}")
        megabytes = watch.value(checkpoints) >> 20
        print(f"  longest time between beats {watch.longest_silence:.1f} s, checkpoint {megabytes} MB")
        attempts = postgres.sql("SELECT outcome, resumed FROM tune_attempts ORDER BY number")
        print(f"  attempts (outcome, resumed): {attempts}")


def link() -> None:
    write_study(30, 10**6)
    with Postgres(durable=True) as postgres, slow_link(postgres.port, 20e6 / 8) as port:
        began, storage = time.monotonic(), f"--storage={postgres.url('postgres', port=port)}"
        subprocess.run([*TUNE, "start", "--study=study.yaml", "--workers=0", storage], check=True)
        size = postgres.sql("SELECT sum(size) FROM tune_files")[0][0]
        print(
            f"Link: {size / MB:.0f} MB were submitted in {time.monotonic() - began:.0f} s, with the study's check"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=["memory", "link"])
    parts = parser.parse_args().parts
    if unknown := set(parts) - {"memory", "link"}:
        parser.error(f"unknown parts: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        if "memory" in parts:
            memory(large=False)
            memory(large=True)
        if "link" in parts:
            link()


if __name__ == "__main__":
    main()
