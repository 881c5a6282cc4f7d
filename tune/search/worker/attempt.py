"""Carry out one claimed run: draw its config, train it in a child, report, prune and record its end."""

import logging
import math
import threading
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

from tune.config.resolved import to_document
from tune.config.schema import Config
from tune.config.scores import as_cost, cost_of, reaches_target
from tune.config.seeds import training_seed
from tune.config.space import read_config
from tune.errors import SpecError
from tune.machine import library_versions
from tune.protocol.launcher import Child, Launcher
from tune.protocol.messages import Checkpoint, Ended, Evaluated, Message, Notice, Progress, Resolved, TrainJob
from tune.search.methods.samplers import stored_distribution
from tune.search.worker.heartbeat import Activity
from tune.search.worker.retention import Keeper
from tune.search.worker.served_study import Workplace
from tune.storage import runs
from tune.storage.artifacts import kept as artifacts
from tune.storage.optuna import trial_rows
from tune.storage.outages import patiently
from tune.storage.studies import StoredStudy

log = logging.getLogger("tune")
Result = TypeVar("Result")
POLL_SECONDS = 0.1


class _CalledOff(Exception):
    """The run is no longer ours to write to."""


class Attempt:
    def __init__(
        self, study: StoredStudy, place: Workplace, activity: Activity, shutdown: threading.Event
    ) -> None:
        self.db = place.db
        self.study = study
        self.settings = study.space.settings
        self.place = place
        self.activity = activity
        self.run = activity.run
        self.shutdown = shutdown
        self.keeper = Keeper(self.db, study, self.run)
        self.rewards: list[float] = []
        self.attributes: dict[str, Any] = {}
        self.config: Config
        self._first_progress: tuple[float, int] | None = None

    def carry_out(self, launcher: Launcher) -> Ended:
        budget = self.settings.budget
        try:
            job = self._prepare()
        except _CalledOff:
            ended = self._interruption()
        except SpecError as error:  # a combination of values that validation did not try
            ended = Ended("crashed", str(error))
        else:
            ended = self._follow(launcher.launch(job, budget.trial_seconds, budget.memory_mb))
        self._close(ended)
        return ended

    def _write(self, change: Callable[[], Result]) -> Result:
        """Make a change in one transaction, if the run is still open, however long the database is away."""

        def attempt() -> Result:
            with self.db.transaction():
                if not (runs.lock_if_open(self.db, self.run) and runs.trial_is_running(self.db, self.run)):
                    raise _CalledOff
                return change()

        return patiently(attempt)

    def _prepare(self) -> TrainJob:
        run = self.run
        if run.config is None:
            params, self.config = patiently(self._draw)
        else:
            params, self.config = run.params or {}, read_config(run.config)
        self._write(lambda: self._store_draw(params))
        checkpoint = (
            None if run.retry_of is None else patiently(lambda: artifacts.load(self.db, run, "checkpoint"))
        )
        if checkpoint:
            self._write(lambda: trial_rows.set_attributes(self.db, run.trial_id, {"resumed": True}))
        keep, folder = self.settings.keep, f"{run.phase}_{run.number}"
        return TrainJob(
            self.config,
            self.place.workdir,
            checkpoint,
            self.settings.budget.checkpoint_seconds,
            keep_below_cost=patiently(self.keeper.cost_to_beat),
            video=keep.video,
            holdout=run.phase in ("holdout", "baseline"),
            tensorboard=Path(keep.tensorboard, folder).resolve() if keep.tensorboard else None,
        )

    def _draw(self) -> tuple[dict[str, Any], Config]:
        slot, queue = self.run.slot, self.study.queue
        trials = self.place.history.trials()
        # Ours is missing if the study has just been deleted, which the next write finds out.
        notes = next(
            (trial.system_attrs for trial in reversed(trials) if trial.number == self.run.number), {}
        )
        enqueued = notes.get("fixed_params", {})
        seed = training_seed(self.settings.seed, "search", slot, self.settings.evaluation)
        fixed = self.study.space.completed(queue[slot] if slot < len(queue) else enqueued)
        return self.place.drawer.draw(trials, slot, fixed, seed)

    def _store_draw(self, params: dict[str, Any]) -> None:
        run, known = self.run, self.study.space.distributions
        described = {name: (stored_distribution(known[name]), value) for name, value in params.items()}
        trial_rows.set_params(self.db, run.trial_id, described)
        runs.update_run(self.db, run, params=params, config=to_document(self.config))
        attributes = {"seed": self.config.seed, "worker": run.worker_id, "retry_of": run.retry_of}
        if run.phase != "search":
            attributes |= {"phase": run.phase, "of_trial": run.subject}
        trial_rows.set_attributes(self.db, run.trial_id, attributes)

    def _follow(self, child: Child) -> Ended:
        """Relay the child's messages until it ends, or until there is a reason to end it."""
        decided = None
        while not isinstance(message := child.receive(POLL_SECONDS), Ended):
            if decided:
                continue
            try:
                decided = self._handle(message)
            except _CalledOff:
                self.activity.called_off.set()
            # With every evaluation in, the result is moments away and worth the wait.
            if self.activity.called_off.is_set() or (self.shutdown.is_set() and not self._has_result()):
                decided = decided or self._interruption()
            if decided:
                child.stop()
        self.attributes["cpu_seconds"] = round(child.cpu_seconds, 3)
        if self._has_result() and not decided and message.outcome in ("crashed", "timed_out", "lost"):
            self._handle(Notice(f"Its agent was not saved: {message.reason}"))
            return Ended("completed")
        # Service managers signal every process at once, and that is no fault of the config.
        if (
            message.outcome in ("crashed", "lost")
            and not message.traceback
            and self.shutdown.wait(POLL_SECONDS)
        ):
            return decided or self._interruption()
        return decided or message

    def _has_result(self) -> bool:
        """A holdout run has yet to be scored after its last evaluation."""
        return len(self.rewards) == self.settings.evaluation.count and self.run.phase in ("search", "confirm")

    def _interruption(self) -> Ended:
        return Ended(
            "interrupted", "its worker was stopped" if self.shutdown.is_set() else "the study was stopped"
        )

    def _handle(self, message: Message | None) -> Ended | None:
        match message:
            case Resolved():
                self.config = message.config
                attributes = {
                    "config": to_document(self.config),
                    "engine": self.config.engine,
                    "engine_reason": message.engine_reason,
                    "adjustments": message.adjustments or None,
                }
                self._write(lambda: trial_rows.set_attributes(self.db, self.run.trial_id, attributes))
            case Progress():
                self._note_progress(message.timesteps)
            case Evaluated():
                return self._report(message)
            case Checkpoint():
                self.keeper.store("checkpoint", message.data)
            case Notice():
                self.attributes["warning"] = message.text
                log.warning("Warning in %s: %s", self.run.label, message.text)
        return None

    def _note_progress(self, timesteps: int) -> None:
        now = time.monotonic()
        since, from_step = self._first_progress = self._first_progress or (now, timesteps)
        self.activity.timesteps = timesteps
        if now > since:
            self.activity.steps_per_second = (timesteps - from_step) / (now - since)

    def _report(self, evaluated: Evaluated) -> Ended | None:
        evaluation = self.settings.evaluation
        self.rewards.append(evaluated.reward)
        self.activity.reward = evaluated.reward
        self.activity.timesteps = max(self.activity.timesteps, evaluated.timesteps)
        for name, value in evaluated.metrics.items():
            self.attributes.setdefault("metrics", {}).setdefault(name, []).append(
                value if math.isfinite(value) else None
            )
        costs = [as_cost(reward, evaluation) for reward in self.rewards]
        # Once training is over there is nothing to save, however many marks this evaluation stands for.
        over = evaluated.number == evaluation.count or evaluated.timesteps >= self.config.budget.timesteps
        over = over or reaches_target(evaluated.reward, self.config)
        prunable = self.run.phase == "search" and not over and not evaluated.replayed

        def report() -> bool:
            trial_rows.set_intermediate_value(self.db, self.run.trial_id, evaluated.number, costs[-1])
            return prunable and self.place.should_prune(self.run, costs)

        if self._write(report):
            return Ended(
                "pruned", f"behind other trials at evaluation {evaluated.number} of {evaluation.count}"
            )
        return None

    def _close(self, ended: Ended) -> None:
        evaluation = self.settings.evaluation
        values: dict[str, Any] = {"rewards": self.rewards}
        attributes = self.attributes | {"timesteps": self.activity.timesteps, "traceback": ended.traceback}
        if hasattr(self, "config"):
            attributes["config"] = to_document(self.config)
        if ended.outcome == "completed":
            self.keeper.store("agent", ended.agent)
            self.keeper.store("video", ended.video)
            attributes["holdout_score"] = values["holdout_score"] = ended.holdout_score
            attributes["versions"] = library_versions()
            values["config"] = attributes["config"]
            values["cost"] = cost_of(self.rewards, evaluation)
            values["mean_cost"] = as_cost(fmean(self.rewards), evaluation)

        def close() -> str | None:
            standing = runs.close_run(self.db, self.run, ended.outcome, ended.reason, attributes, **values)
            self.keeper.tidy()
            return standing

        standing = patiently(close)
        if standing == ended.outcome:
            score = f"{evaluation.metric.name} {as_cost(values.get('cost', 0.0), evaluation):.6g}"
            score += "" if ended.holdout_score is None else f", and {ended.holdout_score:.6g} on new episodes"
            log.info("%s: %s %s: %s", self.study.name, self.run.label, standing, ended.reason or score)
        else:
            log.info("%s: %s is dropped: it is %s.", self.study.name, self.run.label, standing or "deleted")
