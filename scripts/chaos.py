"""Run a study of tiny real trials under faults, and check from the database that nothing was lost.

    sudo .venv/bin/python scripts/chaos.py --seed 0

It needs Linux, root, PostgreSQL's programs, iproute2 and nftables. It makes two network namespaces, joined to
each other and to nothing else: one holds Postgres and two workers, the other a worker that can be cut off.
"""

import argparse
import contextlib
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean

import optuna
import psutil
import psycopg2

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import tune
from tests.support.postgres import Postgres
from tests.support.studies import tiny, toy_env
from tune.search.results.listing import Ledger, read_ledger
from tune.storage.outages import patiently
from tune.storage.outcomes import COUNTED, OPTUNA_STATES

DATABASE_HOST, FAR_HOST = "10.213.0.1", "10.213.0.2"
HEARTBEAT_SECONDS = 1
EPISODE_STEPS = 5
CONFIRM = {"runs": 10, "holdout": 5}
KEPT_TRIALS = 3


def run(command: str) -> None:
    subprocess.run(command.split(), check=True)


@contextlib.contextmanager
def two_hosts() -> Iterator[tuple[str, str]]:
    near, far = (f"tune-chaos-{os.getpid()}-{side}" for side in ("near", "far"))
    with contextlib.ExitStack() as stack:
        for host in (near, far):
            run(f"ip netns add {host}")
            stack.callback(run, f"ip netns delete {host}")
        run(f"ip link add wire netns {near} type veth peer name wire netns {far}")
        for host, address in ((near, DATABASE_HOST), (far, FAR_HOST)):
            run(f"ip -n {host} address add {address}/30 dev wire")
            run(f"ip -n {host} link set wire up")
            run(f"ip -n {host} link set lo up")
        yield near, far


class Fleet:
    """Three workers, each started again when it ends, and the faults that can befall them."""

    def __init__(self, postgres: Postgres, far_host: str, log: Path) -> None:
        self.postgres = postgres
        self.far_host = far_host
        self.log = log
        self.unprovoked_exits = 0
        self.provoked: set[int] = set()
        self.workers = [self.spawn(index) for index in range(3)]
        self.restarting, self.partitioned = threading.Lock(), threading.Lock()

    def spawn(self, index: int) -> subprocess.Popen[bytes]:
        prefix = ["ip", "netns", "exec", self.far_host] if index == 0 else []
        environment = {
            "TUNE_STORAGE": self.postgres.url("postgres", DATABASE_HOST),
            "TUNE_HEARTBEAT_SECONDS": str(HEARTBEAT_SECONDS),
        }
        with self.log.open("a") as log:
            command = [*prefix, sys.executable, "-m", "tune", "worker"]
            return subprocess.Popen(command, env=os.environ | environment, stdout=log, stderr=log)

    def replace_ended(self) -> None:
        for index, worker in enumerate(self.workers):
            if worker.poll() is not None:
                self.unprovoked_exits += worker.pid not in self.provoked
                self.workers[index] = self.spawn(index)

    def end_worker(self, chance: random.Random, number: signal.Signals) -> bool:
        worker = chance.choice(self.workers)
        self.provoked.add(worker.pid)
        worker.send_signal(number)
        return True

    def kill_descendant(self, chance: random.Random, depth: int) -> bool:
        """Depth 1 is a worker's fork server, depth 2 a supervisor, and depth 3 its training child."""
        for _ in range(200):
            with contextlib.suppress(psutil.Error, IndexError):
                process = psutil.Process(chance.choice(self.workers).pid)
                for _ in range(depth):
                    process = process.children()[0]
                process.kill()
                return True
            time.sleep(0.05)
        return False

    def freeze(self, chance: random.Random) -> bool:
        worker = chance.choice(self.workers)
        worker.send_signal(signal.SIGSTOP)
        time.sleep(chance.uniform(2, 10) * HEARTBEAT_SECONDS)
        worker.send_signal(signal.SIGCONT)
        return True

    def restart_postgres(self, chance: random.Random) -> bool:
        with self.restarting:
            self.postgres.stop(chance.choice(["fast", "immediate"]))
            time.sleep(chance.uniform(0, 6))
            self.postgres.start()
        return True

    def drop_connections(self, chance: random.Random) -> bool:
        """In a burst, so that some are cut in mid-transaction."""
        with self.restarting:
            for _ in range(10):
                self.postgres.sql(
                    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'tune'"
                )
                time.sleep(chance.uniform(0, 0.1))
        return True

    def partition(self, chance: random.Random) -> bool:
        """Packets vanish in one direction, so a commit can succeed while its reply is lost."""
        nft = f"ip netns exec {self.far_host} nft"
        with self.partitioned:
            run(f"{nft} add table inet cut")
            hook = chance.choice(["input", "output"])
            run(f"{nft} add chain inet cut packets {{ type filter hook {hook} priority 0 ; policy drop ; }}")
            time.sleep(chance.uniform(3, 25))
            run(f"{nft} delete table inet cut")
        return True

    def faults(self) -> dict[str, tuple[int, Callable[[random.Random], bool]]]:
        """How often each happens, out of 55."""
        return {
            "worker killed": (7, lambda chance: self.end_worker(chance, signal.SIGKILL)),
            "worker terminated": (3, lambda chance: self.end_worker(chance, signal.SIGTERM)),
            "fork server killed": (2, lambda chance: self.kill_descendant(chance, 1)),
            "supervisor killed": (2, lambda chance: self.kill_descendant(chance, 2)),
            "child killed": (8, lambda chance: self.kill_descendant(chance, 3)),
            "worker frozen": (11, self.freeze),
            "Postgres restarted": (6, self.restart_postgres),
            "connections dropped": (12, self.drop_connections),
            "network partitioned": (4, self.partition),
        }

    def close(self) -> None:
        for worker in self.workers:
            worker.kill()
            worker.wait()


def episode_lengths(options: argparse.Namespace) -> dict[str | None, int]:
    """By task. An episode pays the drawn value at each step, so every score is known."""
    return {f"task{index}": EPISODE_STEPS + index for index in range(options.tasks)} or {None: EPISODE_STEPS}


def settled_results(postgres: Postgres) -> set[tuple[int, str, float | None]]:
    counted = ", ".join(f"'{outcome}'" for outcome in COUNTED)
    try:
        return set(postgres.sql(f"SELECT id, outcome, cost FROM tune_runs WHERE outcome IN ({counted})"))
    except psycopg2.Error:
        return set()


def inflict(fleet: Fleet, study: tune.Study, options: argparse.Namespace) -> tuple[Counter[str], set]:
    """Spread the faults over the study's runs. Returns those that struck, and every result seen on the way."""
    chance = random.Random(options.seed)
    faults = fleet.faults()
    plan = [name for name, (count, _) in faults.items() for _ in range(count)]
    chance.shuffle(plan)
    last = options.trials + CONFIRM["runs"] * len(
        episode_lengths(options)
    )  # pruned trials have one run at least
    due = sorted(chance.randrange(3, last) for _ in plan)
    struck: list[str] = []
    threads, seen = [], set()
    deadline = time.monotonic() + options.minutes * 60

    def strike(name: str, seed: float) -> None:
        if faults[name][1](random.Random(seed)):
            struck.append(name)

    while not patiently(study.status).finished and time.monotonic() < deadline:
        seen |= settled_results(fleet.postgres)
        while due and due[0] <= len(seen):
            due.pop(0)
            threads.append(threading.Thread(target=strike, args=(plan.pop(), chance.random())))
            threads[-1].start()
        fleet.replace_ended()
        time.sleep(0.5)
    for thread in threads:
        thread.join()
    return Counter(struck), seen


def broken_promises(
    study: tune.Study, postgres: Postgres, options: argparse.Namespace, seen: set
) -> Iterator[str]:
    ledger, lengths = read_ledger(study._db, study._stored()), episode_lengths(options)
    if study.status().state != "finished":
        yield "the study did not finish"
    yield from differences_in_optuna(study, ledger)
    yield from wrong_results(ledger, lengths)
    later = Counter(run.phase for run in ledger.runs if run.phase != "search" and run.outcome in COUNTED)
    used = {"trials": sum(trial.outcome in COUNTED for trial in ledger.trials), **later}
    budget = {
        "trials": options.trials,
        "confirm": CONFIRM["runs"] * len(lengths),
        "holdout": CONFIRM["holdout"] * len(lengths),
    }
    if used != budget or len(ledger.trials) != options.trials:
        yield f"the budget was {budget}, and {used} were used"
    if max(Counter((run.phase, run.slot, run.task) for run in ledger.runs).values()) > 1:
        yield "a place in the budget has two runs"
    pruned = {trial.id for trial in ledger.trials if trial.outcome != "completed"}
    for run in ledger.runs:
        counted = [attempt.outcome in COUNTED for attempt in ledger.attempts[run.id]]
        spared = run.phase == "search" and run.trial_id in pruned and len(lengths) > 1 and not any(counted)
        if counted != [False] * (len(counted) - 1) + [True] and not spared:
            yield f"{run} does not count exactly once: {[attempt.outcome for attempt in ledger.attempts[run.id]]}"
    # A killed child's run counts as crashed, and so does one that was lost three times. No other may.
    reasons = (run.reason or "" for run in ledger.runs if run.outcome == "crashed")
    if others := Counter(text for text in reasons if "SIGKILL" not in text and "was lost" not in text):
        yield f"runs crashed for other causes than the faults: {dict(others)}"
    if vanished := seen - settled_results(postgres):
        yield f"results changed or vanished: {vanished}"
    if (stored := postgres.sql("SELECT count(*) FROM tune_artifacts")[0][0]) > (KEPT_TRIALS + 2) * len(
        lengths
    ):
        yield f"{stored} artifacts are stored, where the best trials, the winner and a holdout run keep one a task"
    with tempfile.TemporaryDirectory() as folder:
        study.export_model(folder)


def differences_in_optuna(study: tune.Study, ledger: Ledger) -> Iterator[str]:
    storage = study._db.optuna
    frozen = {
        trial._trial_id: trial
        for name in optuna.get_all_study_names(storage)
        for trial in optuna.load_study(study_name=name, storage=storage).trials
    }
    if frozen.keys() != {attempt.optuna_id for tries in ledger.attempts.values() for attempt in tries}:
        yield "Optuna's trials are not those of the ledger's attempts"
    ours = {trial.optuna_id: trial for trial in ledger.trials}
    ours |= {ledger.attempts[run.id][-1].optuna_id: run for run in ledger.runs if run.phase != "search"}
    for optuna_id, theirs in frozen.items():
        entry = ours.get(optuna_id)  # else it was handed back
        expected = (OPTUNA_STATES.get(entry.outcome), entry.cost) if entry else (OPTUNA_STATES["lost"], None)
        curve = [-cost for _, cost in sorted(theirs.intermediate_values.items())]
        if (theirs.state, theirs.value) != expected or (entry and entry.cost and curve != entry.rewards):
            yield f"{entry} is {theirs.state.name} in Optuna, with {theirs.value} and the curve {curve}"
    for trial in ledger.trials:
        shown = [
            frozen[attempt.optuna_id]
            for run in ledger.runs
            if (run.phase, run.trial_id) == ("search", trial.id)
            for attempt in ledger.attempts[run.id]
        ]
        if any(theirs.params not in ({}, trial.params) for theirs in shown):
            yield f"{trial.label} ran again with another config"
        if len({theirs.user_attrs.get("seed") for theirs in shown} - {None}) > 1:
            yield f"{trial.label} ran again with another seed"


def wrong_results(ledger: Ledger, lengths: dict[str | None, int]) -> Iterator[str]:
    pays = {trial.id: trial.params["env.kwargs.pay"] for trial in ledger.trials if trial.params}
    for run in ledger.runs:
        if run.outcome == "completed":
            right = lengths[run.task] * pays[run.trial_id]
            if (run.rewards, run.cost) != ([right] * 5, -right) or run.holdout_score not in (None, right):
                yield f"{run} has the wrong values"
    for trial in ledger.trials:
        if trial.outcome == "completed" and trial.cost != -fmean(
            steps * pays[trial.id] for steps in lengths.values()
        ):
            yield f"{trial} has the wrong cost"


def chaos(options: argparse.Namespace) -> bool:
    source = tiny(
        env=toy_env("Toy", pay={"int": [1, 50]}, pause=0.002, length=EPISODE_STEPS),
        budget={"trials": options.trials, "timesteps": 320, "checkpoint_seconds": 0.4},
        evaluation={"count": 5},
        pruner="auto",
        confirm=CONFIRM,
        silence=["score-scale"],  # the drawn pay is what makes every score known
        seed=options.seed,
    )
    if options.tasks:
        lengths = episode_lengths(options).items()
        source["tasks"] = {name: {"env": {"kwargs": {"length": length}}} for name, length in lengths}
    log = Path(tempfile.mkstemp(prefix="tune-chaos-", suffix=".log")[1])
    postgres = Postgres(durable=True, listen_addresses=f"127.0.0.1,{DATABASE_HOST}")
    with (postgres.data / "pg_hba.conf").open("a") as rules:
        rules.write(f"host all all {FAR_HOST}/32 md5\nhost all all {DATABASE_HOST}/32 md5\n")
    with postgres:
        study = tune.start(source, storage=postgres.url("postgres") + "?application_name=judge", workers=0)
        with contextlib.closing(Fleet(postgres, options.far_host, log)) as fleet:
            struck, seen = inflict(fleet, study, options)
        problems = list(broken_promises(study, postgres, options, seen))
        outcomes = study.status().outcomes
        resumed = postgres.sql("SELECT count(*) FROM tune_attempts WHERE resumed")[0][0]
    if fleet.unprovoked_exits:
        problems.append(f"{fleet.unprovoked_exits} workers ended by themselves")
    print(f"Seed {options.seed}: {struck.total()} faults {dict(struck)}")
    print(f"Trials: {outcomes}; {resumed} attempts resumed from a checkpoint. The workers' log: {log}")
    print("\n".join(f"BROKEN: {problem}" for problem in problems) or "The promise holds.")
    return not problems


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--tasks", type=int, default=0, help="give the study this many tasks")
    parser.add_argument("--minutes", type=float, default=25, help="give up after this long")
    parser.add_argument("--far-host", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.far_host:
        return 0 if chaos(options) else 1
    if os.geteuid() or not (shutil.which("ip") and shutil.which("nft")):
        parser.error("it needs root, iproute2 and nftables")
    with two_hosts() as (near, far):
        return subprocess.call(["ip", "netns", "exec", near, sys.executable, *sys.argv, "--far-host", far])


if __name__ == "__main__":
    sys.exit(main())
