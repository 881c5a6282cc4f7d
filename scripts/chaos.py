"""Run a study of tiny real trials under faults, and check from the database that nothing was lost.

    sudo .venv/bin/python scripts/chaos.py --seed 0

It needs Linux, root, PostgreSQL's programs, PgBouncer, iproute2 and nftables. It makes two network namespaces,
joined to each other and to nothing else. One holds Postgres, its standby, and two workers behind PgBouncer. The other
holds a worker that lists both servers, and can be cut off.
"""

import argparse
import contextlib
import logging
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import optuna
import psutil
import psycopg2

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import tune
from tests.support.postgres import PgBouncer, Postgres, find_pgbouncer
from tests.support.studies import tiny, toy_env
from tune.results.listing import Ledger, read_ledger
from tune.storage.artifacts import contents
from tune.storage.outages import retry_on_outage
from tune.storage.outcomes import COUNTED, OPTUNA_STATES

DATABASE_HOST, FAR_HOST = "10.213.0.1", "10.213.0.2"
HEARTBEAT_SECONDS = 1
EPISODE_STEPS = 5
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


class Servers:
    """Postgres with a synchronous standby, so that a failover may lose no result, and PgBouncer before it."""

    def __init__(self) -> None:
        settings = {"listen_addresses": f"127.0.0.1,{DATABASE_HOST}", "synchronous_standby_names": "*"}
        settings |= {"wal_retrieve_retry_interval": "200ms", "wal_keep_size": "64MB", "max_wal_size": "64MB"}
        self.primary, self.standby = (Postgres(durable=True, **settings) for _ in range(2))
        with (self.primary.data / "pg_hba.conf").open("a") as rules:
            rules.write(f"host all all {FAR_HOST}/32 md5\nhost all all {DATABASE_HOST}/32 md5\n")
        self.pooler = PgBouncer(self.primary, server_login_retry=1)
        self.pooled_url = self.pooler.url_for(self.primary.url("postgres"))
        self.direct_url = self.standby.url("postgres", f"{DATABASE_HOST}:{self.primary.port},{DATABASE_HOST}")

    @contextlib.contextmanager
    def running(self) -> Iterator["Servers"]:
        with self.primary, self.standby.follow(self.primary), self.pooler:
            yield self

    def sql(self, statement: str) -> list[tuple]:
        """Nothing, while it is away."""
        try:
            return self.primary.sql(statement)
        except psycopg2.Error:
            return []

    def restart_postgres(self, chance: random.Random) -> bool:
        self.primary.stop(chance.choice(["fast", "immediate"]))
        time.sleep(chance.uniform(0, 6))
        self.primary.start()
        return True

    def fail_over(self, chance: random.Random) -> bool:
        while not self.sql(
            "SELECT 1 FROM pg_stat_replication WHERE (state, sync_state) = ('streaming', 'sync')"
        ):
            time.sleep(0.1)
        self.primary.stop("immediate")
        self.pooler.point_at(self.standby)  # which is read-only for a while yet
        time.sleep(chance.uniform(0, 4))
        self.standby.promote()
        self.primary, self.standby = self.standby, self.primary
        self.standby.follow(self.primary).start()
        return True

    def restart_pooler(self, chance: random.Random) -> bool:
        self.pooler.stop()
        time.sleep(chance.uniform(0, 3))
        self.pooler.start()
        return True

    def drop_connections(self, chance: random.Random) -> bool:
        """In a burst, so that some are cut in mid-transaction."""
        for _ in range(10):
            self.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'tune'")
            time.sleep(chance.uniform(0, 0.1))
        return True


class Fault(NamedTuple):
    weight: int
    strike: Callable[[random.Random], bool]  # whether it found its target
    turn: contextlib.AbstractContextManager = contextlib.nullcontext()


class Fleet:
    """Three workers, each started again when it ends, and the faults that can befall them."""

    def __init__(self, servers: Servers, far_host: str, log: Path) -> None:
        self.servers = servers
        self.far_host = far_host
        self.log = log
        self.unprovoked_exits = 0
        self.provoked: set[int] = set()
        self.workers = [self.spawn(index) for index in range(3)]

    def spawn(self, index: int) -> subprocess.Popen[bytes]:
        prefix = ["ip", "netns", "exec", self.far_host] if index == 0 else []
        environment = {
            "TUNE_STORAGE": self.servers.direct_url if index == 0 else self.servers.pooled_url,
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

    def end_worker(self, worker: subprocess.Popen[bytes], number: signal.Signals) -> bool:
        self.provoked.add(worker.pid)
        alive = worker.poll() is None
        worker.send_signal(number)
        return alive

    def kill_uploader(self, chance: random.Random) -> bool:
        """It is held still first, to be sure that its upload is under way when it dies."""
        uploaders = (
            "SELECT pid FROM tune_contents c JOIN tune_attempts a ON a.id = attempt_id JOIN tune_workers w "
            "ON w.id = worker_id WHERE uploading_at IS NOT NULL AND outcome IS NULL"
        )
        for _ in range(300):
            found = self.servers.sql(uploaders)
            for worker in (worker for worker in self.workers if (worker.pid,) in found):
                worker.send_signal(signal.SIGSTOP)
                if (worker.pid,) in self.servers.sql(uploaders):
                    return self.end_worker(worker, signal.SIGKILL)
                worker.send_signal(signal.SIGCONT)
            time.sleep(chance.uniform(0, 0.2))
        return False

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

    def partition(self, chance: random.Random) -> bool:
        """Packets vanish in one direction, so a commit can succeed while its reply is lost."""
        nft = f"ip netns exec {self.far_host} nft"
        run(f"{nft} add table inet cut")
        hook = chance.choice(["input", "output"])
        run(f"{nft} add chain inet cut packets {{ type filter hook {hook} priority 0 ; policy drop ; }}")
        time.sleep(chance.uniform(3, 25))
        run(f"{nft} delete table inet cut")
        return True

    def faults(self) -> dict[str, Fault]:
        def sending(number: signal.Signals) -> Callable[[random.Random], bool]:
            return lambda chance: self.end_worker(chance.choice(self.workers), number)

        servers, on_servers = self.servers, threading.Lock()
        return {
            "worker killed": Fault(4, sending(signal.SIGKILL)),
            "worker killed in an upload": Fault(4, self.kill_uploader, threading.Lock()),
            "worker terminated": Fault(3, sending(signal.SIGTERM)),
            "fork server killed": Fault(2, lambda chance: self.kill_descendant(chance, 1)),
            "supervisor killed": Fault(3, lambda chance: self.kill_descendant(chance, 2)),
            "child killed": Fault(11, lambda chance: self.kill_descendant(chance, 3)),
            "worker frozen": Fault(16, self.freeze),
            "Postgres restarted": Fault(6, servers.restart_postgres, on_servers),
            "failover": Fault(4, servers.fail_over, on_servers),
            "PgBouncer restarted": Fault(7, servers.restart_pooler, on_servers),
            "connections dropped": Fault(16, servers.drop_connections, on_servers),
            "network partitioned": Fault(4, self.partition, threading.Lock()),
        }

    def close(self) -> None:
        for worker in self.workers:
            worker.kill()
            worker.wait()


def episode_lengths(options: argparse.Namespace) -> dict[str | None, int]:
    """By task. An episode pays the drawn value at each step, so every score is known."""
    return {f"task{index}": EPISODE_STEPS + index for index in range(options.tasks)} or {None: EPISODE_STEPS}


def confirmation(options: argparse.Namespace) -> dict[str, int]:
    return {"runs": max(options.trials // 6, 10), "holdout": max(options.trials // 10, 5)}


def settled_results(servers: Servers) -> set[tuple]:
    counted = ", ".join(f"'{outcome}'" for outcome in COUNTED)
    return set(servers.sql(f"SELECT id, outcome, cost FROM tune_runs WHERE outcome IN ({counted})"))


def inflict(
    fleet: Fleet, study: tune.Study, options: argparse.Namespace
) -> tuple[list[tuple[str, str]], set]:
    """Spread the faults over the study's runs. Returns those that struck with its stage, and every result seen."""
    chance, faults = random.Random(options.seed), fleet.faults()
    plan = chance.choices(list(faults), [fault.weight for fault in faults.values()], k=options.faults)
    # Pruned trials have one run at least.
    last = options.trials + sum(confirmation(options).values()) * len(episode_lengths(options))
    due = sorted(chance.randrange(3, last) for _ in plan)
    struck, threads, seen = [], [], set()
    deadline = time.monotonic() + options.minutes * 60

    def strike(name: str, seed: float) -> None:
        with faults[name].turn:
            stage = status.stage
            if stage != "ended" and faults[name].strike(random.Random(seed)):
                struck.append((name, stage))

    while not (status := retry_on_outage(study.status)).finished and time.monotonic() < deadline:
        seen |= settled_results(fleet.servers)
        while due and due[0] <= len(seen):
            due.pop(0)
            threads.append(threading.Thread(target=strike, args=(plan.pop(), chance.random())))
            threads[-1].start()
        fleet.replace_ended()
        time.sleep(0.5)
    for thread in threads:
        thread.join()
    return struck, seen


def broken_promises(
    study: tune.Study, servers: Servers, options: argparse.Namespace, seen: set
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
        "confirm": confirmation(options)["runs"] * len(lengths),
        "holdout": confirmation(options)["holdout"] * len(lengths),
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
    if vanished := seen - settled_results(servers):
        yield f"results changed or vanished: {vanished}"
    final = sum(run.phase in ("holdout", "baseline") and run.outcome == "completed" for run in ledger.runs)
    yield from wrong_artifacts(study, servers.primary, (KEPT_TRIALS + 1) * len(lengths) + final)


def wrong_artifacts(study: tune.Study, postgres: Postgres, most: int) -> Iterator[str]:
    def ids(query: str) -> set[str]:
        return {found for (found,) in postgres.sql(query)}

    store, kept = study._stored().artifact_store, ids("SELECT id FROM tune_artifacts")
    if len(kept) > most:
        yield f"{len(kept)} artifacts are stored, where the best trials, the winner and the final runs keep {most}"
    if damaged := [each for each in kept if zipfile.ZipFile(contents.open_reader(study._db, each)).testzip()]:
        yield f"artifacts are damaged: {damaged}"
    contents.remove_orphans(
        study._db, store
    )  # as the next command would, since the last worker may have died
    held = (
        {path.name for path in Path(store).iterdir()} if store else ids("SELECT content_id FROM tune_chunks")
    )
    # The write by which a worker tests the store belongs to no attempt, so it waits ten minutes to be given up.
    waiting = ids("SELECT id FROM tune_contents WHERE attempt_id IS NULL AND uploading_at IS NOT NULL")
    if orphans := held - kept - waiting - ids("SELECT content_id FROM tune_files"):
        yield f"the store holds orphans: {orphans}"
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
        entry = ours.get(optuna_id)  # Otherwise it was lost or interrupted.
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
        confirm=confirmation(options),
        params={"policy_kwargs": {"net_arch": [options.width] * 2}},
        silence=["score-scale"],  # the drawn pay is what makes every score known
        seed=options.seed,
    )
    if options.tasks:
        lengths = episode_lengths(options).items()
        source["tasks"] = {name: {"env": {"kwargs": {"length": length}}} for name, length in lengths}
    logging.getLogger("tune").setLevel(logging.ERROR)  # this process sees every outage too
    log = Path(tempfile.mkstemp(prefix="tune-chaos-", suffix=".log")[1])
    with Servers().running() as servers, tempfile.TemporaryDirectory() as folder:
        os.environ["TUNE_ARTIFACTS"] = folder if options.folder else ""
        study = tune.start(source, storage=f"{servers.direct_url}?application_name=judge", workers=0)
        with contextlib.closing(Fleet(servers, options.far_host, log)) as fleet:
            struck, seen = inflict(fleet, study, options)
        problems = list(broken_promises(study, servers, options, seen))
        outcomes = study.status().outcomes
        resumed = servers.sql("SELECT count(*) FROM tune_attempts WHERE resumed")[0][0]
    if fleet.unprovoked_exits:
        problems.append(f"{fleet.unprovoked_exits} workers ended by themselves")
    print(f"Seed {options.seed}: {len(struck)} faults {dict(Counter(name for name, _ in struck))}")
    print(f"By stage: {dict(Counter(stage for _, stage in struck))}")
    print(f"Trials: {outcomes}; {resumed} attempts resumed from a checkpoint. The workers' log: {log}")
    print("\n".join(f"BROKEN: {problem}" for problem in problems) or "The promise holds.")
    return not problems


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--faults", type=int, default=150, help="a few of these find no target")
    parser.add_argument("--folder", action="store_true", help="keep the artifacts in a folder")
    parser.add_argument(
        "--width", type=int, default=64, help="of the layers; at 192 an upload has two chunks"
    )
    parser.add_argument("--tasks", type=int, default=0, help="give the study this many tasks")
    parser.add_argument("--minutes", type=float, default=60, help="give up after this long")
    parser.add_argument("--far-host", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.far_host:
        return 0 if chaos(options) else 1
    if os.geteuid() or not (shutil.which("ip") and shutil.which("nft") and find_pgbouncer()):
        parser.error("it needs root, PgBouncer, iproute2 and nftables")
    with two_hosts() as (near, far):
        return subprocess.call(["ip", "netns", "exec", near, sys.executable, *sys.argv, "--far-host", far])


if __name__ == "__main__":
    sys.exit(main())
