"""Carry out one attempt: draw its config, train it in a child, report, prune and record its end."""

import contextlib
import dataclasses
import logging
import math
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from tune.core.config import Config
from tune.core.errors import SpecError
from tune.core.findings import Finding
from tune.core.ledger import FINAL_PHASES, Run
from tune.core.messages import Checkpoint, Message, Notice, Output, Overhead, Progress, Resolved
from tune.core.objective import feasible
from tune.core.records import Evaluation, RunResult, RunSpec
from tune.core.text import as_file_name
from tune.core.versions import installed_versions
from tune.runtime.lifecycle import mirror, retention
from tune.runtime.lifecycle.claim import Claim
from tune.runtime.lifecycle.endings import Ending, end_attempt
from tune.runtime.process.launcher import Child, Launcher, stop_and_wait
from tune.runtime.worker import drawing
from tune.runtime.worker.heartbeat import CurrentAttempt
from tune.runtime.worker.served_study import ServedStudy
from tune.runtime.worker.uploads import CutShort, Transfers
from tune.search.curve_pruner import is_judged_at, whole_length
from tune.storage import attempts, runs, studies, trials
from tune.storage.optuna import trials as optuna_trials
from tune.storage.outages import retry_on_outage

log = logging.getLogger("tune")
Result = TypeVar("Result")
POLL_SECONDS = 0.1
PACE_KNOWN_SHARE = 0.2  # of the time that a run may take


class _CalledOff(Exception):
    """The attempt is no longer ours to write to."""


class RunningAttempt:
    def __init__(
        self, claim: Claim, served: ServedStudy, current: CurrentAttempt, shutdown: threading.Event
    ) -> None:
        self.db = served.db
        self.claim = claim
        self.settings = claim.study.space.settings
        self.served = served
        self.current = current
        self.shutdown = shutdown
        self.transfers = Transfers(self.db, claim, shutdown, current.called_off)
        self.evaluations: list[Evaluation] = []
        self.usage: dict[str, Any] = {}
        self.attributes: dict[str, Any] = {}  # for Optuna's trial
        self.job: RunSpec
        self.config: Config
        self._pruner_notes: dict[str, Any] = {}
        self._is_fixed_length = claim.study.space.trainer.fixed_length
        # Where runs grow, a short trial takes the place of a pruned one.
        self._is_prunable = claim.run.phase == "search" and not claim.trial.seconds
        self._whole_length: int | None = None
        self._stored_at = -math.inf
        self._is_stored = True
        self._first_progress: tuple[float, int] | None = None

    def carry_out(
        self, launcher: Launcher, judge: Callable[[RunResult], RunResult] = lambda ended: ended
    ) -> RunResult:
        """`judge` may find that the run failed for its worker's own trouble, and is to be tried again."""
        with self.served.new_outbox() as outbox:
            ended = judge(self._train(launcher, Path(outbox)))
            self._close(ended)
        self.transfers.remove_orphans()
        return ended

    def _train(self, launcher: Launcher, outbox: Path) -> RunResult:
        budget = self.settings.budget
        try:
            self.job, seconds = self._prepare(outbox), self._time_limit()
        except (_CalledOff, CutShort):
            return self._interruption()
        except SpecError as error:  # a combination of values that validation did not try
            return RunResult("crashed", str(error))
        return self._follow(launcher.launch(self.job, seconds, budget.memory_mb))

    def _time_limit(self) -> float | None:
        """`trial_seconds` is meant for a run of the search, and grows with a longer one."""
        run, seconds = self.claim.run, self.settings.budget.trial_seconds
        if not (seconds and run.timesteps):
            return seconds
        searched = retry_on_outage(lambda: drawing.searched_config(self.db, run))
        return seconds * max(run.timesteps / searched.budget.timesteps, 1)

    def _write(self, change: Callable[[], Result]) -> Result:
        """Make a change in one transaction, if the attempt is still open, however long the database is away."""
        attempt = self.claim.attempt

        def write() -> Result:
            with self.db.transaction():
                if not (
                    attempts.lock_if_open(self.db, attempt)
                    and optuna_trials.lock_if_running(self.db, attempt.optuna_id)
                ):
                    raise _CalledOff
                return change()

        return retry_on_outage(write)

    def _show(self, attributes: dict[str, Any], run: Run | None = None) -> None:
        """Call it inside `_write`."""
        claim = self.claim
        mirror.show_run(self.db, claim.study.space, claim.attempt.optuna_id, run or claim.run, attributes)

    def _prepare(self, outbox: Path) -> RunSpec:
        db, claim, run, keep = self.db, self.claim, self.claim.run, self.settings.keep
        params = claim.trial.params
        if params is None:
            params = retry_on_outage(lambda: drawing.draw_params(claim, self.served))
        self._write(lambda: self._store_params(params))
        self.config = retry_on_outage(lambda: drawing.config_of(db, claim, params))
        checkpoint = self.transfers.download_checkpoint(outbox / "earlier") if claim.earlier else None
        cost_to_keep = self._write(lambda: self._begin(resumed=bool(checkpoint)))
        return RunSpec(
            self.config,
            self.served.workdir,
            outbox,
            checkpoint,
            self.settings.budget.checkpoint_seconds,
            keep_below_cost=cost_to_keep,
            video=keep.video,
            on_the_clock=bool(claim.trial.seconds),
            references=claim.study.references_on(run.task) if run.phase == "holdout" else None,
            holdout=run.phase in FINAL_PHASES,
            untuned=claim.study.space.trainer.untuned(run.task) if run.phase == "baseline" else {},
            tensorboard=Path(keep.tensorboard, _log_folder(claim)).resolve() if keep.tensorboard else None,
        )

    def _store_params(self, params: dict[str, Any]) -> None:
        claim = self.claim
        if claim.trial.params is None:
            trials.update(self.db, claim.trial, params=params)
        if claim.run.phase != "baseline":
            mirror.show_params(self.db, claim.study.space, claim.attempt.optuna_id, params)

    def _begin(self, resumed: bool) -> float | None:
        claim, run = self.claim, self.claim.run
        runs.update(
            self.db,
            run.id,
            config=self.config.to_document(),
            versions=installed_versions(claim.study.versions),
        )
        if resumed:
            attempts.update(self.db, claim.attempt, resumed=True)
        later = {} if run.phase == "search" else {"phase": run.phase, "of_trial": run.trial, "task": run.task}
        attributes = {"seed": self.config.seed, "worker": claim.attempt.worker_id, "resumed": resumed or None}
        self._show(attributes | later | {"retry_of": claim.earlier and claim.earlier.number})
        return retention.cost_to_keep(self.db, claim.study, run)

    def _follow(self, child: Child) -> RunResult:
        """Relay the child's messages until it ends, or until there is a reason to end it."""
        decided = None
        while not isinstance(message := child.receive(POLL_SECONDS), RunResult):
            if isinstance(message, Output):
                self.attributes["output"] = message.text
            if decided:
                continue
            try:
                decided = self._handle(message)
            except _CalledOff:
                self.current.called_off.set()
            except Exception:
                stop_and_wait(child)
                raise
            # With every evaluation in, the result is moments away and worth the wait.
            if self.current.called_off.is_set() or (self.shutdown.is_set() and not self._has_result()):
                decided = decided or self._interruption()
            if self._is_out_of_time():
                decided = decided or RunResult("interrupted", "budget.total_hours left it no more time")
            if decided:
                child.stop()
        with contextlib.suppress(_CalledOff):
            self._store_curve(prunable=False)
        self.usage["cpu_seconds"] = round(message.cpu_seconds, 3)
        return decided or self._as_it_counts(message)

    def _is_out_of_time(self) -> bool:
        spent, allowed, current = self.current.clock.read(), self.claim.seconds, self.current
        if (
            self.claim.run.phase == "baseline"
            and spent > allowed * PACE_KNOWN_SHARE
            and current.steps_per_second
            and self._is_fixed_length
        ):
            # One far too slow for the study is not waited for.
            spent += (self.config.budget.timesteps - current.timesteps) / current.steps_per_second / 2
        return spent > allowed and not self._has_result()

    def _as_it_counts(self, ended: RunResult) -> RunResult:
        if self._has_result() and ended.outcome in ("crashed", "timed_out", "lost"):
            self._handle(Notice(f"Its agent was not saved: {ended.reason}"))
            return RunResult("completed")
        if ended.outcome == "crashed" and not self.served.has_its_files():
            return RunResult("interrupted", "the study's files vanished from its worker's machine")
        # Service managers signal every process at once, and that is no fault of the config.
        if ended.outcome in ("crashed", "lost") and not ended.traceback and self.shutdown.wait(POLL_SECONDS):
            return self._interruption()
        return ended

    def _has_result(self) -> bool:
        """A holdout run has yet to be scored after its last evaluation."""
        evaluated = len(self.evaluations) == self.settings.evaluation.count
        return self._is_fixed_length and evaluated and self.claim.run.phase in ("search", "confirm")

    def _interruption(self) -> RunResult:
        return RunResult(
            "interrupted", "its worker was stopped" if self.shutdown.is_set() else "the study was stopped"
        )

    def _handle(self, message: Message | None) -> RunResult | None:
        match message:
            case None:
                self._store_curve(prunable=False)
            case Resolved():
                self._write(lambda: self._store_resolved(message))
            case Progress():
                self._note_progress(message.timesteps)
            case Overhead():
                self.usage |= vars(message)
            case Evaluation():
                return self._report(message)
            case Checkpoint():
                self.transfers.upload_checkpoint(message.path)
            case Finding():
                retry_on_outage(
                    lambda: studies.add_warning(self.db, self.claim.study, message.code, message.message)
                )
            case Notice():
                self.attributes["warning"] = message.text
                log.warning("Warning in %s: %s", self.claim.label, message.text)
        return None

    def _store_resolved(self, resolved: Resolved) -> None:
        self.config = resolved.config
        document = self.config.to_document()
        facts = {"config": document, "engine_reason": resolved.engine_reason}
        runs.update(self.db, self.claim.run.id, **facts)
        self._show(facts | {"engine": document.get("engine"), "adjustments": resolved.adjustments or None})

    def _note_progress(self, timesteps: int) -> None:
        now = time.monotonic()
        since, from_step = self._first_progress = self._first_progress or (now, timesteps)
        self.current.timesteps = timesteps
        if now > since:
            self.current.steps_per_second = (timesteps - from_step) / (now - since)

    def _curves(self) -> dict[str, Any]:
        """As the ledger holds them."""
        evaluation, done = self.settings.evaluation, self.evaluations
        violations = [evaluation.objective.violation(each.score, each.metrics) for each in done]

        def curve(name: str) -> list[float | None]:
            return [_finite(each.metrics.get(name, math.nan)) for each in done]

        return {
            "rewards": [each.score for each in done],
            "other_curves": [curve(other.name) for other in evaluation.objective.others] or None,
            "steps": [each.timesteps for each in done],
            "metrics": {name: curve(name) for name in {name: None for each in done for name in each.metrics}},
            "violations": violations if evaluation.constraints or any(violations) else None,
        }

    def _report(self, evaluated: Evaluation) -> RunResult | None:
        number, budget, objective = evaluated.number, self.config.budget, self.config.evaluation.objective
        self.evaluations[number - 1 :], self._is_stored = [evaluated], False  # A run may revise its curve.
        self.current.reward = evaluated.score
        self.current.timesteps = max(self.current.timesteps, evaluated.timesteps)
        # Once training is over there is nothing to save, however many marks this evaluation stands for.
        is_last = number == self.settings.evaluation.count or evaluated.timesteps >= budget.timesteps
        is_over = self._is_fixed_length and is_last
        is_over |= objective.reaches(budget.stop_at_reward, evaluated.score, evaluated.metrics)
        # A script may print hundreds of points at once, and few of them are worth a transaction.
        is_due = self._is_fixed_length or time.monotonic() > self._stored_at + POLL_SECONDS
        if (is_due or is_judged_at(number, self._whole_length)) and self._store_curve(
            prunable=self._is_prunable and not is_over and not evaluated.replayed
        ):
            of_all = f" of {self._whole_length}" if self._whole_length else ""
            return RunResult("pruned", f"behind other trials at evaluation {number}{of_all}")
        return None

    def _store_curve(self, prunable: bool) -> bool:
        """Returns whether the run is to be pruned."""
        if self._is_stored:
            return False
        claim, history, curves = self.claim, self.served.history, self._curves()
        known = {name: curves[name] for name in ("rewards", "other_curves", "violations")}
        run = dataclasses.replace(claim.run, **known, pruner_notes=self._pruner_notes)

        def store() -> bool:
            self._whole_length = whole_length(claim.study.space, history, run.task)
            prune = prunable and self.served.pruner.should_prune(run, history)
            runs.update(self.db, run.id, **curves, pruner_notes=self._pruner_notes or None)
            self._show({}, run)
            return prune

        prune = self._write(store)
        self._is_stored, self._stored_at = True, time.monotonic()
        return prune

    def _close(self, ended: RunResult) -> None:
        claim, curves = self.claim, self._curves()
        usage, results = self.usage | {"timesteps": self.current.timesteps}, {}
        if ended.outcome == "completed":
            failed = False
            with contextlib.suppress(CutShort):  # then it is trained again if its trial wins
                stored = self.transfers.upload("agent", ended.agent)
                failed = not stored and (ended.agent is not None or self.job.keep_below_cost == math.inf)
                self.transfers.upload("video", ended.video)
            further = {name: _finite(value) for name, value in ended.holdout_metrics.items()}
            results = {
                "holdout_score": ended.holdout_score,
                "holdout_metrics": further or None,
                "agent_failed": failed,
                "references": ended.references,
            }
        attributes = self.attributes | {"traceback": ended.traceback}
        usage["seconds"] = self.current.clock.read()
        ending = Ending(ended.outcome, ended.reason, usage, results, attributes)
        standing = retry_on_outage(lambda: end_attempt(self.db, claim.attempt, ending))
        if standing == ended.outcome or standing == "infeasible":
            log.info("%s: %s %s: %s", claim.study.name, claim.label, standing, self._in_words(ended, curves))
        else:
            log.info("%s: %s is dropped: it is %s.", claim.study.name, claim.label, standing or "gone")

    def _in_words(self, ended: RunResult, curves: dict[str, Any]) -> str:
        evaluation, rewards = self.settings.evaluation, feasible(curves["rewards"], curves["violations"])
        if ended.reason or not rewards:
            return ended.reason or "no evaluation kept within the constraints"
        scores = evaluation.objective.scores_of(
            curves["rewards"], curves["other_curves"] or [], curves["violations"]
        )
        metrics = evaluation.objectives or [evaluation.metric]
        score = ", ".join(f"{metric.name} {value:.6g}" for metric, value in zip(metrics, scores, strict=True))
        has_new_episodes = self._is_fixed_length and ended.holdout_score is not None
        first = f"{evaluation.metric.name} " * bool(evaluation.objectives)
        return f"{score}, and {first}{ended.holdout_score:.6g} on new episodes" if has_new_episodes else score


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _log_folder(claim: Claim) -> Path:
    """The token tells apart studies of one name, in two databases or one after the other."""
    study, run = claim.study, claim.run
    parts = [run.phase, claim.attempt.number, *filter(None, [run.task, run.repeat])]
    return Path(f"{as_file_name(study.name)}-{study.token[:6]}", as_file_name("_".join(map(str, parts))))
