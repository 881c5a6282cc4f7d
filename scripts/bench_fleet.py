"""Measure what the fleet costs around its trials, on a throwaway Postgres.

    .venv/bin/python scripts/bench_fleet.py [busy] [growth] [listing] [overhead] [scaling]

busy:     the share of their time that 150 workers spend in trials, through PgBouncer, with a sleeping stand-in
growth:   the time between two trials, a worker's memory and `status`, as that study grows to 5,000 trials
listing:  the time and memory of `trials --format csv` on 3,000 trials of 100 parameters
overhead: the time of a real trial that hardly trains, and the memory of a worker with its processes
scaling:  trials per minute of one and of two real workers, and of bare training; it needs two idle cores
"""

import argparse
import contextlib
import gc
import itertools
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the tune command sets it, before numpy loads

import tune
from tests.support.postgres import PgBouncer, Postgres
from tune.core.config import Config
from tune.core.messages import CheckJob, Message, Resolved
from tune.core.records import Evaluation, Job, RunResult, RunSpec
from tune.runtime.lifecycle.submit import submit
from tune.runtime.process.launcher import ForkServer
from tune.runtime.worker.loop import Worker
from tune.storage.connecting import open_database
from tune.study.loading import load_study
from tune.study.space import read_config

SIZES = (500, 1000, 2000, 5000)
GROWTH_TRIALS = 10
PARTS = ["busy", "growth", "listing", "overhead", "scaling"]
# Each table's column that says which trial a row belongs to, and the ids to shift with it.
PER_TRIAL_TABLES = {
    "trials": ("trial_id", "number"),
    "trial_params": ("trial_id",),
    "trial_values": ("trial_id",),
    "trial_intermediate_values": ("trial_id",),
    "trial_user_attributes": ("trial_id",),
    "tune_trials": ("id", "slot", "optuna_id", "number"),
    "tune_runs": ("id", "trial_id", "slot"),
    "tune_attempts": ("run_id", "optuna_id", "number"),
}
FORK = multiprocessing.get_context("fork")


class SleepingChild:
    """Sends a trial's messages on time. Rewards tie until the last, so the pruner reads but never prunes."""

    def __init__(self, job: Job, seconds: float) -> None:
        count, now = job.config.evaluation.count, time.monotonic()
        messages: list[Message] = [Resolved(job.config, "a stand-in", [])]
        messages += [
            Evaluation(k, k, random.random() if k == count else 0.0, 0.0) for k in range(1, count + 1)
        ]
        self.due = [(now + seconds * k / count, message) for k, message in enumerate(messages)]
        self.due = [] if isinstance(job, CheckJob) else self.due

    def receive(self, timeout: float) -> Message | None:
        if not self.due:
            return RunResult("completed")
        time.sleep(max(min(self.due[0][0] - time.monotonic(), timeout), 0))
        return self.due.pop(0)[1] if time.monotonic() >= self.due[0][0] else None

    def stop(self) -> None:
        self.due = []


class SleepingLauncher:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.launched_at: list[float] = []

    def launch(self, job: Job, seconds: float | None = None, memory_mb: int | None = None) -> SleepingChild:
        self.launched_at += [] if isinstance(job, CheckJob) else [time.monotonic()]
        return SleepingChild(job, self.seconds)

    def close(self) -> None:
        pass


def set_budget(url: str, trials: int, *overrides: str) -> None:
    with open_database(url) as db:
        file = load_study("ppo-lstm", [f"budget.trials={trials}", "confirm=false", *overrides])
        submit(db, file, "fleet", launcher=SleepingLauncher(0))


def work(url: str, seconds: float) -> tuple[float, list[float], float]:
    """One real worker loop. Returns when it began, when each trial began, and its memory in MB."""
    random.seed()
    launcher, began = SleepingLauncher(seconds), time.monotonic()
    with open_database(url) as db:
        Worker(db, launcher, "fleet").run()
        return began, launcher.launched_at, psutil.Process().memory_info().rss / 2**20


def busy(url: str, workers: int, seconds: float, rounds: int) -> None:
    set_budget(url, workers * rounds)
    gc.freeze()  # else each fork's first collection copies all the memory that it shares with this process
    with ProcessPoolExecutor(workers, FORK) as pool:
        reports = list(pool.map(work, [url] * workers, [seconds] * workers))
    in_trials = sum(len(launches) * seconds for _, launches, _ in reports)
    alive = sum(launches[-1] + seconds - began for began, launches, _ in reports)
    first = statistics.median(launches[0] - began for began, launches, _ in reports)
    gaps = [gap for _, launches, _ in reports for gap in gaps_between(launches, seconds)]
    completed = tune.open_study("fleet", url).status().outcomes["completed"]
    print(
        f"{workers} workers started {len(gaps) + workers} trials of {seconds:g} s, and completed {completed}"
    )
    print(
        f"  in trials: {in_trials / alive:.1%} of the time from a worker's start to the end of its last trial"
    )
    print(f"             {in_trials / (in_trials + sum(gaps)):.1%} from the start of its first trial")
    print(
        f"  median wait for the first trial {first:.2f} s, and between trials {statistics.median(gaps):.2f} s"
    )


def gaps_between(launches: list[float], seconds: float) -> list[float]:
    return [later - earlier - seconds for earlier, later in itertools.pairwise(launches)]


def copy_trials(postgres: Postgres, total: int) -> None:
    """Grow the study by copying its own trials in SQL, since running thousands would take hours."""
    while (have := postgres.sql("SELECT count(*) FROM trials")[0][0]) < total:
        for table, ids in PER_TRIAL_TABLES.items():
            columns = postgres.sql(
                f"SELECT attname FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attnum > 0 "
                "ORDER BY attnum"
            )
            names = [name for (name,) in columns][table.startswith("trial_") :]  # not such a row's own id
            changed = {"id": "gen_random_uuid()"} | {name: f"{name} + {have}" for name in ids}
            values = ", ".join(changed.get(name, name) for name in names)
            where = f"WHERE {ids[0]} <= {min(have, total - have)}"
            postgres.sql(f"INSERT INTO {table} ({', '.join(names)}) SELECT {values} FROM {table} {where}")
    for sequence in ("trials_trial_id_seq", "tune_trials_id_seq", "tune_runs_id_seq"):
        postgres.sql(f"SELECT setval('{sequence}', {have}); ANALYZE")


def growth(postgres: Postgres, url: str) -> None:
    print("trials  first claim  whole empty trial  worker memory  status")
    for size in SIZES:
        copy_trials(postgres, size)
        set_budget(url, postgres.sql("SELECT count(*) FROM trials")[0][0] + GROWTH_TRIALS)
        with ProcessPoolExecutor(1, FORK) as pool:
            began, launches, megabytes = pool.submit(work, url, 0).result()
        study = tune.open_study("fleet", url)
        status = min(timeit.repeat(study.status, number=1, repeat=5))
        study._db.close()
        cycle = statistics.median(gaps_between(launches, 0))
        print(
            f"{size:6}  {launches[0] - began:9.2f} s  {cycle:15.2f} s  {megabytes:10.0f} MB  {status * 1000:.0f} ms"
        )


def listing(trials: int, parameters: int) -> None:
    with Postgres() as postgres:
        url = postgres.url("postgres")
        searched = (f"env.kwargs.x{index}={{uniform: [0, 1]}}" for index in range(parameters))
        set_budget(url, 10, "params={}", "sampler=random", *searched)
        work(url, 0)
        copy_trials(postgres, trials)
        command = [
            sys.executable,
            "-m",
            "tune",
            "trials",
            "--study=fleet",
            "--format=csv",
            f"--storage={url}",
        ]
        began, rows, megabytes = time.monotonic(), 0, 0
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            for rows, _ in enumerate(process.stdout or ()):
                if rows == trials - 100:  # while it still has more to write than the pipe holds
                    megabytes, cpu = (
                        peak_megabytes(process.pid),
                        sum(psutil.Process(process.pid).cpu_times()[:2]),
                    )
        print(f"{rows} trials as CSV: {time.monotonic() - began:.1f} s, {cpu:.1f} CPU s, {megabytes} MB")


def peak_megabytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) >> 10


def seconds_per_trial(postgres: Postgres, url: str) -> float:
    """From the first claim to the last result."""
    query = "SELECT (max(ended_at) - min(started_at)) / count(*) FROM tune_attempts"
    return postgres.sql(query, url.rpartition("/")[2])[0][0]


def overhead(postgres: Postgres, trials: int) -> None:
    url = postgres.new_database()
    brief = ["params.n_steps=2", "params.n_epochs=1", "evaluation.episodes=1", "pruner=none", "confirm=false"]
    tune.start("ppo-lstm", storage=url, workers=1, trials=trials, timesteps=160, overrides=brief)
    print(
        f"a whole trial of 160 steps, 10 evaluations and a stored agent: {seconds_per_trial(postgres, url):.2f} s"
    )
    peaks = []

    def measure(_: object) -> None:
        with contextlib.suppress(psutil.Error):
            family = [process.memory_full_info() for process in psutil.Process().children(recursive=True)]
            peaks.append((sum(use.pss for use in family) >> 20, sum(use.rss for use in family) >> 20))

    study = tune.start(
        "ppo-lstm", storage=postgres.new_database(), workers=0, trials=2, overrides=["confirm=false"]
    )
    study.run(1, measure)
    print("a ppo-lstm worker with its fork server and child: {} MB (PSS), {} MB (RSS)".format(*max(peaks)))


def scaling(postgres: Postgres, trials: int) -> None:
    """The same trials on one worker and on two, each beside training with no worker and no database.

    A shared host changes speed by the minute, so the order is one, two, two, one.
    """
    fixed = "params={n_steps: 128, batch_size: 128, n_epochs: 10, policy_kwargs: {net_arch: [64, 64]}}"
    overrides = [fixed, "sampler=random", "pruner=none", "confirm=false"]
    fleet, bare = {1: 0.0, 2: 0.0}, {1: 0.0, 2: 0.0}
    for workers in (1, 2, 2, 1):
        url = postgres.new_database()
        study = tune.start("ppo", storage=url, workers=workers, trials=trials, overrides=overrides)
        in_fleet = seconds_per_trial(postgres, url)
        alone = seconds_per_bare_run([read_config(trial.config or {}) for trial in study.trials()], workers)
        print(f"{workers} at once: a trial every {in_fleet:.2f} s, and a bare run every {alone:.2f} s")
        fleet[workers] += in_fleet
        bare[workers] += alone
    print(f"two workers finish {fleet[1] / fleet[2]:.2f} times the trials of one")
    print(
        f"two bare processes finish {bare[1] / bare[2]:.2f} times the runs of one, which is this machine's limit"
    )


def seconds_per_bare_run(configs: list[Config], processes: int) -> float:
    def run(server: ForkServer, jobs: Iterable[Job]) -> None:
        for job in jobs:
            child = server.launch(job)
            while not isinstance(child.receive(60), RunResult):
                pass

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(processes) as pool:
        servers = [stack.enter_context(contextlib.closing(ForkServer())) for _ in range(processes)]
        list(
            pool.map(run, servers, itertools.repeat([CheckJob(configs[0], Path.cwd(), True)]))
        )  # loads torch
        began, waiting = (
            time.monotonic(),
            iter([RunSpec(config, Path.cwd(), Path.cwd()) for config in configs]),
        )
        list(pool.map(run, servers, itertools.repeat(waiting)))
        return (time.monotonic() - began) / len(configs)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=PARTS)
    parser.add_argument("--workers", type=int, default=150)
    parser.add_argument("--seconds", type=float, default=60, help="the length of a stand-in trial")
    parser.add_argument("--rounds", type=int, default=5, help="stand-in trials for each worker")
    parser.add_argument("--real-trials", type=int, default=30)
    options = parser.parse_args()
    gc.set_threshold(50_000)  # as the tune command sets it
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(unknown)}")
    with Postgres(durable=True) as postgres:
        url = postgres.url("postgres")
        if "busy" in options.parts:
            with PgBouncer(postgres, max_client_conn=2 * options.workers + 20) as pooler:
                busy(pooler.url_for(url), options.workers, options.seconds, options.rounds)
        elif "growth" in options.parts:
            set_budget(url, 50)
            work(url, 0)
        if "growth" in options.parts:
            growth(postgres, url)
        if "listing" in options.parts:
            listing(3000, 100)
        if "overhead" in options.parts:
            overhead(postgres, options.real_trials)
        if "scaling" in options.parts:
            scaling(postgres, options.real_trials)


if __name__ == "__main__":
    main()
