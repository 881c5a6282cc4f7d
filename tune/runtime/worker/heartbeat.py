"""A background thread shows that its worker lives, and notices when others do not."""

import contextlib
import logging
import os
import secrets
import socket
import threading
import time
from dataclasses import dataclass, field

from tune.core.errors import TuneError
from tune.core.memory import usable_megabytes
from tune.runtime.lifecycle.endings import sweep
from tune.storage import attempts, workers
from tune.storage.attempts import Attempt
from tune.storage.database import MISSED_BEATS, Database, heartbeat_seconds

log = logging.getLogger("tune")
WATCHED_SECONDS = 1.0  # Progress travels with the beat, so a worker that someone watches beats this often.


class AwakeClock:
    """It counts seconds, but not a gap far longer than a beat, which the machine spent asleep or frozen."""

    def __init__(self) -> None:
        self._longest_gap = MISSED_BEATS * heartbeat_seconds()
        self._read_at, self._seconds = time.monotonic(), 0.0
        self._lock = threading.Lock()

    def read(self) -> float:
        with self._lock:
            before, self._read_at = self._read_at, time.monotonic()
            if self._read_at - before <= self._longest_gap:
                self._seconds += self._read_at - before
            return self._seconds


@dataclass
class CurrentAttempt:
    """The worker writes its progress here, and the heartbeat whether to give it up."""

    attempt: Attempt
    timesteps: int = 0
    steps_per_second: float | None = None
    reward: float | None = None
    called_off: threading.Event = field(default_factory=threading.Event)
    clock: AwakeClock = field(default_factory=AwakeClock)


class Heartbeat:
    def __init__(self, db: Database, only_study: str | None, watched: bool) -> None:
        self.db = db
        self.worker_id = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(2)}"
        self.current: CurrentAttempt | None = None
        self.refusals: dict[str, str] = {}
        self.memory_mb = usable_megabytes()
        self._only_study = only_study
        self._interval = heartbeat_seconds()
        self._tick = min(self._interval, WATCHED_SECONDS) if watched else self._interval
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_beating, daemon=True, name="heartbeat")

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()
        if self.current:  # A worker that fails with an attempt open stays listed, so that it is swept.
            return
        with contextlib.suppress(TuneError):
            leave = workers.leave_refusal if self._only_study in self.refusals else workers.leave
            leave(self.db, self.worker_id)

    def beat(self) -> None:
        current = self.current
        workers.beat(
            self.db,
            self.worker_id,
            host=socket.gethostname(),
            pid=os.getpid(),
            only_study=self._only_study,
            memory_mb=self.memory_mb,
            grace_seconds=MISSED_BEATS * self._interval,
            timesteps=current and current.timesteps,
            steps_per_second=current and current.steps_per_second,
            reward=current and current.reward,
            refusals=dict(self.refusals),
        )

    def _keep_beating(self) -> None:
        connected_since = last_success = last_sweep = time.monotonic()
        while not self._stopping.wait(self._tick):
            try:
                self.beat()
                now = time.monotonic()
                if now - last_success > MISSED_BEATS * self._interval / 2:
                    connected_since = now  # We, or the database, stood still.
                last_success = now
                self._check_attempt()
                if now - last_sweep >= self._interval:
                    last_sweep = now
                    for lost in sweep(self.db, now - connected_since):
                        log.info("Worker %s is silent, and its attempt is lost.", lost.worker_id)
            except Exception as error:  # Whatever went wrong, the next beat must still be tried.
                log.debug("A heartbeat failed: %s", error)
                last_success = -float("inf")

    def _check_attempt(self) -> None:
        if current := self.current:
            with self.db.transaction():
                if attempts.is_wanted(self.db, current.attempt):
                    attempts.note_seconds(self.db, current.attempt, current.clock.read())
                else:
                    current.called_off.set()
