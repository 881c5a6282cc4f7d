"""Claim attempts and carry them out one at a time, so that a test chooses the order of events."""

import contextlib
import threading

from tune.runtime.lifecycle.claim import claim
from tune.runtime.lifecycle.endings import Ending, end_attempt
from tune.runtime.worker.attempt import RunningAttempt
from tune.runtime.worker.heartbeat import CurrentAttempt
from tune.runtime.worker.served_study import ServedStudy
from tune.storage.studies import require_study


def take(search, worker="worker", name="study"):
    return claim(search.db, require_study(search.db, name), worker)


def carry_out(search, claimed):
    with contextlib.closing(ServedStudy(search.db, claimed.study)) as served:
        RunningAttempt(claimed, served, CurrentAttempt(claimed.attempt), threading.Event()).carry_out(
            search.launcher
        )


def end(search, claimed, outcome, reason="it went"):
    return end_attempt(search.db, claimed.attempt, Ending(outcome, reason))


def run_next(search, count=1, name="study"):
    for _ in range(count):
        carry_out(search, take(search, name=name))
