"""Train configs into run folders, each in a child process."""

import contextlib
import importlib.util
import itertools
import logging
import textwrap
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tune.api import PathLike
from tune.api.arguments import MAX_SEED, as_list, whole_number
from tune.core.api_results import TrainResult
from tune.core.errors import InputError, SpecError, TuneError, missing_extra
from tune.core.machine import usable_cores
from tune.core.messages import FolderJob, Message, Notice, Resolved
from tune.core.records import Evaluation, RunResult
from tune.runtime.process.launcher import Child, ForkServer
from tune.storage.folders import run_folder
from tune.storage.folders.folder_plan import CHECKPOINT, CURVE, PlannedRun, planned_runs, resume_command
from tune.storage.folders.further_steps import planned_further_steps
from tune.study.loading import load_study
from tune.trainers.script.config import ScriptConfig

log = logging.getLogger("tune")
POLL_SECONDS = 0.02
Source = PathLike | dict[str, Any]
Follow = Callable[[PlannedRun, Message], None]


def train(
    file: Source,
    *,
    out: PathLike | None = None,
    seed: int | Sequence[int] | None = None,
    workers: int | None = None,
    resume: bool = False,
    more: int | None = None,
    tensorboard: bool = False,
    overrides: Sequence[str] = (),
    stop: threading.Event | None = None,
) -> TrainResult | list[TrainResult]:
    """Train a config file, a run folder or a dict. Tasks, or a list of seeds, give a list of results.

    An interrupt, or setting `stop`, saves a checkpoint that `resume` goes on from. With `more`, `file` is a
    finished run's folder, and its last agent trains for that many further steps.
    """
    seeds, several = as_list(seed)
    with planned_training(file, out, seeds, workers, resume, tensorboard, overrides, more) as training:
        training.run(_log_progress, stop or threading.Event())
    training.require_success()
    results = [result_of(plan) for plan in training.plans]
    return results if several or results[0].task else results[0]


@contextlib.contextmanager
def planned_training(
    file: Source,
    out: PathLike | None,
    seeds: Sequence[int],
    workers: int | None,
    resume: bool,
    tensorboard: bool,
    overrides: Sequence[str],
    more: int | None = None,
) -> Iterator["Training"]:
    if tensorboard and importlib.util.find_spec("tensorboard") is None:
        raise missing_extra("--tensorboard", "tensorboard")
    seeds = [whole_number("seed", seed, 0, MAX_SEED) for seed in seeds]
    workers = usable_cores() if workers is None else whole_number("workers", workers, 1)
    source = file if isinstance(file, dict) else Path(file)
    folder, overrides = None if out is None else Path(out), as_list(overrides)[0]
    if more is None:
        planning = planned_runs(source, folder, seeds, overrides, resume)
    elif isinstance(source, dict) or seeds or overrides or resume:
        raise InputError(
            "--more goes on with a run folder's own config and seed, so it takes no --set, --seed or --resume. "
            "To change the config, start from the agent with `init_from`."
        )
    else:
        planning = planned_further_steps(source, whole_number("more", more, 1), folder)
    with planning as plans:
        for flag, is_given in (("--more", more), ("--tensorboard", tensorboard)):
            if is_given and is_script(plans[0]):
                raise InputError(
                    f"{flag} applies only to a config with env. A script saves and logs by itself."
                )
        yield Training(plans, workers, tensorboard)


def is_script(plan: PlannedRun) -> bool:
    return isinstance(plan.config, ScriptConfig)


class Training:
    """The runs of one call, a few at a time."""

    def __init__(self, plans: list[PlannedRun], workers: int, tensorboard: bool) -> None:
        self.plans = plans
        self.unfinished = [plan for plan in plans if not run_folder.read_summary(plan.folder).get("finished")]
        self.endings = {
            plan: RunResult("interrupted" if plan in self.unfinished else "completed") for plan in plans
        }
        self._workers = workers
        self._tensorboard = tensorboard
        self._waiting = deque(self.unfinished)
        self._running: dict[PlannedRun, Child] = {}
        self._pausing = False

    def run(self, follow: Follow, stop: threading.Event) -> None:
        """Fill `endings`. An exception pauses the runs as `stop` does, or kills them if they are pausing."""
        try:
            with contextlib.closing(ForkServer()) as launcher:
                try:
                    self._see_through(launcher, follow, stop)
                except BaseException:
                    if not stop.is_set():
                        self._pause()
                        self._see_through(launcher, lambda *_: None, stop)
                    raise
        finally:
            for plan in self.unfinished:
                if evaluations := _evaluations(plan):
                    from tune.results.curve_picture import learning_curve

                    run_folder.write_atomically(plan.folder / CURVE, learning_curve(plan.config, evaluations))
        for plan, ended in self.endings.items():
            if ended.outcome == "completed" and not _feasible_rewards(plan):
                kept = "" if is_script(plan) else f", so it has only {run_folder.FINAL_MODEL}"
                self.endings[plan] = RunResult(
                    "infeasible", f"no evaluation kept within the constraints{kept}"
                )

    def _see_through(self, launcher: ForkServer, follow: Follow, stop: threading.Event) -> None:
        while self._running or self._waiting:
            if stop.is_set() and not self._pausing:
                self._pause()
                for plan in itertools.filterfalse(is_script, self._running):
                    follow(
                        plan, Notice("saving a checkpoint at the next step. Another Ctrl-C stops at once.")
                    )
            while self._waiting and len(self._running) < self._workers:
                plan = self._waiting.popleft()
                self._running[plan] = launcher.launch(self._job(plan), held=[plan.lock])
            time.sleep(POLL_SECONDS)
            for plan, child in list(self._running.items()):
                while message := child.receive(0):
                    if isinstance(message, RunResult):
                        del self._running[plan]
                        # A signal to every process can end an env's before its run has paused.
                        if (
                            not self._pausing
                            or message.traceback
                            or message.outcome not in ("crashed", "lost")
                        ):
                            self.endings[plan] = message
                        if message.traceback:
                            log.debug("%s", message.traceback)
                    follow(plan, message)

    def _job(self, plan: PlannedRun) -> FolderJob:
        return FolderJob(
            plan.config,
            plan.study.workdir,
            plan.folder.resolve(),
            plan.checkpoint_seconds,
            plan.resuming,
            self._tensorboard,
            self.unfinished.index(plan),
            plan.going_on,
        )

    def _pause(self) -> None:
        self._pausing = True
        self._waiting.clear()
        for child in self._running.values():
            child.stop()

    def require_success(self) -> None:
        failures = []
        for plan, ended in self.endings.items():
            if ended.fault_path is not None:
                with (
                    plan.study.places.locating(),
                    plan.study.space.tasks.blaming(None if plan.resuming else plan.task),
                ):
                    raise SpecError(ended.fault_path, ended.reason or "")
            if ended.outcome == "interrupted":
                failures.append(describe_stop(plan))
            elif ended.outcome != "completed":
                has_agent = (plan.folder / run_folder.BEST_MODEL).is_file()
                kept = " Its best agent so far is saved." if has_agent else ""
                if is_script(plan) and ended.traceback:
                    kept = f" Its last lines:\n{textwrap.indent(ended.traceback, '  ')}"
                failures.append(f"{plan.folder}: {(ended.reason or '').removesuffix('.')}.{kept}")
        if failures:
            raise TuneError("\n".join(failures))


def describe_stop(plan: PlannedRun) -> str:
    if is_script(plan) and (plan.folder / run_folder.SUMMARY).is_file():
        return f"Stopped. A script has no checkpoint, so this runs it from the start: {resume_command(plan.folder)}"
    if (plan.folder / CHECKPOINT).is_file():
        return f"Stopped. Go on from the last checkpoint with: {resume_command(plan.folder)}"
    return f"Stopped before {plan.folder} had a checkpoint."


def progress_lines(plan: PlannedRun, message: Message) -> list[str]:
    config = plan.config
    match message:
        case Resolved() if is_script(plan):
            return [f"running {config.title} (seed {config.seed})"]
        case Evaluation(replayed=False) if is_script(plan):
            step = f" at step {message.timesteps:,}" * (message.timesteps != message.number)
            return [f"evaluation {message.number}{step}: {config.evaluation.metric.name} {message.score:.6g}"]
        case Resolved(config=resolved):
            verb = "training"
            total = " in all" if plan.going_on else ""
            if plan.resuming:
                verb = "resuming" if (plan.folder / CHECKPOINT).is_file() else "no checkpoint, so restarting"
            return [
                f"{verb} {resolved.title} for {resolved.budget.timesteps:,} steps{total} "
                f"({', '.join([f'seed {resolved.seed}', *resolved.details])})",
                *(f"adjusted {adjustment}" for adjustment in message.adjustments),
            ]
        case Evaluation(replayed=False):
            score = f"{config.evaluation.metric.name} {message.score:.6g} ± {message.std:.3g}"
            mark = f"{message.number}/{config.evaluation.count}"
            return [f"evaluation {mark} at {message.timesteps:,} steps: {score}"]
        case Notice(text=text):
            return [text]
    return []


def _log_progress(plan: PlannedRun, message: Message) -> None:
    for line in progress_lines(plan, message):
        log.log(logging.WARNING if isinstance(message, Notice) else logging.INFO, "%s: %s", plan.folder, line)


def _evaluations(plan: PlannedRun) -> list[Evaluation]:
    return [Evaluation.from_row(row) for row in run_folder.read_summary(plan.folder).get("evaluations", [])]


def _feasible_rewards(plan: PlannedRun) -> list[float]:
    return [each.score for each in _evaluations(plan) if each.is_feasible(plan.config.evaluation)]


def result_of(plan: PlannedRun) -> TrainResult:
    evaluations = _evaluations(plan)
    rewards = [evaluation.score for evaluation in evaluations]
    return TrainResult(
        rewards,
        plan.config.evaluation.objective.cost_of(_feasible_rewards(plan)),
        evaluations[-1].timesteps,
        load_study(plan.folder / run_folder.CONFIG).space.document.get("engine"),
        run_folder.read_summary(plan.folder)["train_cpu_seconds"],
        str(plan.folder),
        plan.task,
    )
