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
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import optuna
import psutil
import psycopg2

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import tune
from tests.support.postgres import Postgres
from tests.support.studies import tiny, toy_env
from tune.storage import runs
from tune.storage.outages import patiently

DATABASE_HOST, FAR_HOST = "10.213.0.1", "10.213.0.2"
HEARTBEAT_SECONDS = 1
EPISODE_STEPS = 5
CONFIRM = {"runs": 10, "holdout": 5}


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


def settled_results(postgres: Postgres) -> set[tuple[int, str, float | None]]:
    counted = ", ".join(f"'{outcome}'" for outcome in runs.COUNTED)
    try:
        return set(
            postgres.sql(f"SELECT trial_id, outcome, cost FROM tune_runs WHERE outcome IN ({counted})")
        )
    except psycopg2.Error:
        return set()


def inflict(fleet: Fleet, study: tune.Study, options: argparse.Namespace) -> tuple[Counter[str], set]:
    """Spread the faults over the study's runs. Returns those that struck, and every result seen on the way."""
    chance = random.Random(options.seed)
    faults = fleet.faults()
    plan = [name for name, (count, _) in faults.items() for _ in range(count)]
    chance.shuffle(plan)
    due = sorted(chance.randrange(3, options.trials + CONFIRM["runs"]) for _ in plan)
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


def broken_promises(study: tune.Study, postgres: Postgres, trials: int, seen: set) -> Iterator[str]:
    db = study._db
    ledger = runs.find_runs(db)
    frozen = {
        trial._trial_id: trial
        for name in optuna.get_all_study_names(db.optuna)
        for trial in optuna.load_study(study_name=name, storage=db.optuna).trials
    }
    if study.status().state != "finished":
        yield "the study did not finish"
    if frozen.keys() != {run.trial_id for run in ledger}:
        yield "Optuna's trials are not the ledger's runs"
    slots = defaultdict(list)
    for entry in ledger:
        slots[entry.phase, entry.slot].append(entry)
        trial = frozen[entry.trial_id]
        if (
            entry.outcome is None
            or trial.state != runs.OPTUNA_STATES[entry.outcome]
            or trial.value != entry.cost
        ):
            yield f"{entry.label} is {entry.outcome} in the ledger and {trial.state.name} in Optuna"
        elif entry.outcome == "completed":
            right = -EPISODE_STEPS * trial.params["env.kwargs.pay"]
            if trial.intermediate_values != dict.fromkeys(range(1, 6), right) or trial.value != right:
                yield f"{entry.label} has the wrong values"
    budget = {"search": trials, "confirm": CONFIRM["runs"], "holdout": CONFIRM["holdout"]}
    if (used := Counter(phase for phase, _ in slots)) != budget:
        yield f"the budget was {budget}, and {dict(used)} were used"
    for place, attempts in slots.items():
        if [entry.outcome in runs.COUNTED for entry in attempts] != [False] * (len(attempts) - 1) + [True]:
            yield f"{place} does not count exactly once: {[entry.outcome for entry in attempts]}"
        if len({str((entry.params, entry.config["seed"])) for entry in attempts if entry.config}) > 1:
            yield f"{place} ran again with another config"
    # A killed child's trial counts as crashed, and so does a config lost three times. No other may.
    reasons = (entry.reason or "" for entry in ledger if entry.outcome == "crashed")
    if others := Counter(text for text in reasons if "SIGKILL" not in text and "was lost" not in text):
        yield f"trials crashed for other causes than the faults: {dict(others)}"
    if vanished := seen - settled_results(postgres):
        yield f"results changed or vanished: {vanished}"
    if (stored := postgres.sql("SELECT count(*) FROM tune_artifacts")[0][0]) > 4:
        yield f"{stored} artifacts are stored, where three trials and a holdout run keep one each"


def chaos(options: argparse.Namespace) -> bool:
    source = tiny(
        env=toy_env("Toy", pay={"int": [1, 50]}, pause=0.002, length=EPISODE_STEPS),
        budget={"trials": options.trials, "timesteps": 320, "checkpoint_seconds": 0.4},
        evaluation={"count": 5},
        pruner="auto",
        confirm=CONFIRM,
        seed=options.seed,
    )
    log = Path(tempfile.mkstemp(prefix="tune-chaos-", suffix=".log")[1])
    postgres = Postgres(durable=True, listen_addresses=f"127.0.0.1,{DATABASE_HOST}")
    with (postgres.data / "pg_hba.conf").open("a") as rules:
        rules.write(f"host all all {FAR_HOST}/32 md5\nhost all all {DATABASE_HOST}/32 md5\n")
    with postgres:
        study = tune.start(source, storage=postgres.url("postgres") + "?application_name=judge", workers=0)
        with contextlib.closing(Fleet(postgres, options.far_host, log)) as fleet:
            struck, seen = inflict(fleet, study, options)
        problems = list(broken_promises(study, postgres, options.trials, seen))
        outcomes = study.status().outcomes
        resumed = sum(trial.resumed for trial in study.trials())
    if fleet.unprovoked_exits:
        problems.append(f"{fleet.unprovoked_exits} workers ended by themselves")
    print(f"Seed {options.seed}: {struck.total()} faults {dict(struck)}")
    print(f"Trials: {outcomes}; {resumed} resumed from a checkpoint. The workers' log: {log}")
    print("\n".join(f"BROKEN: {problem}" for problem in problems) or "The promise holds.")
    return not problems


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--trials", type=int, default=200)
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
