"""What a forked child does: one job, reported over a pipe, and then it exits."""

import contextlib
import dataclasses
import faulthandler
import math
import os
import signal
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import IO, NoReturn

from tune.agents.agent import Agent, evaluate_agent
from tune.config.seeds import holdout_episodes
from tune.protocol import run_folder
from tune.protocol.messages import CheckJob, Ended, Job, Message, Notice, TrainJob
from tune.training.dry_run import check
from tune.training.envs.subprocess_env import EnvProcessDied
from tune.training.evaluation import scores_of
from tune.training.faults import ending_for
from tune.training.loop import TrainingRun
from tune.training.user_code import describe_error, inside, place_in_dump


class _Stopped(BaseException):
    """Not an Exception, so that an env's own `except Exception` lets it through."""


def _stop(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise _Stopped


def run_child(worker: Connection, lifeline: int, stacks: IO[str]) -> NoReturn:
    """`lifeline` is a pipe that closes if the fork server dies. Stack dumps go to `stacks`."""
    status = 1
    try:
        signal.signal(signal.SIGTERM, _stop)
        faulthandler.enable(stacks, all_threads=False)
        faulthandler.register(signal.SIGUSR1, stacks, all_threads=False)
        os.register_at_fork(after_in_child=worker.close)  # env processes must not hold the pipe open
        threading.Thread(target=_end_group_when_closed, args=(lifeline,), daemon=True).start()
        with contextlib.suppress(_Stopped):
            worker.send(_carry_out(worker.recv(), worker.send, stacks))
        status = 0
    finally:
        with contextlib.suppress(Exception):
            sys.stdout.flush()
        os._exit(status)


def _end_group_when_closed(lifeline: int) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGUSR1})  # these are for the trial
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)


def _carry_out(job: Job, emit: Callable[[Message], None], stacks: IO[str]) -> Ended:
    try:
        with inside(job.workdir):
            if isinstance(job, CheckJob):
                check(job)
                return Ended("completed")
            return _train(job, emit)
    except EnvProcessDied as error:
        stacks.seek(0)
        place = place_in_dump(stacks.read())
        return Ended("crashed", f"{error} in {place}" if place else str(error))
    except (Exception, SystemExit) as error:
        return ending_for(error)


def _train(job: TrainJob, emit: Callable[[Message], None]) -> Ended:
    with TrainingRun(job.config, emit, job.checkpoint, job.checkpoint_seconds, job.tensorboard) as run:
        try:
            run.train()
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # let the envs close; the server kills a laggard
    signal.signal(signal.SIGTERM, _stop)
    ended = Ended("completed")
    best = run.record.best_agent

    def best_agent() -> Agent:
        return Agent(
            run.config, job.workdir, best[run_folder.BEST_MODEL], best.get(run_folder.BEST_STATISTICS)
        )

    if job.holdout:
        settings = run.config.evaluation
        with run.clock.evaluating():
            results = evaluate_agent(best_agent(), holdout_episodes(settings, run.config.seed), holdout=True)
        emit(run.clock.overhead)
        score = float(scores_of(results, settings).mean())
        if not math.isfinite(score):
            raise FloatingPointError(f"the holdout {settings.metric.name} is not finite")
        ended = dataclasses.replace(ended, holdout_score=score)
    if job.keep_below_cost is not None and run.record.cost <= job.keep_below_cost:
        # Keepsakes must never cost the result.
        try:
            ended = dataclasses.replace(ended, agent=run_folder.pack(run.files()))
            if job.video:
                from tune.agents.video import short_video

                ended = dataclasses.replace(ended, video=short_video(best_agent()))
        except Exception as error:
            emit(Notice(f"The trial's agent or video was not saved: {describe_error(error)}"))
    return ended
