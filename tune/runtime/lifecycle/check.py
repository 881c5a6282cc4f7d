"""Find out, before any trial, whether a study can run on this machine."""

import contextlib
import dataclasses
import itertools
import logging
import math
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from tune.core.errors import SpecError
from tune.core.findings import Finding
from tune.core.messages import CheckJob, Ended, ProbeOptions
from tune.runtime.process.launcher import ForkServer, Launcher
from tune.search.rehearsal import rehearse
from tune.storage.artifacts.stores import Location, max_bytes
from tune.study.bundling import Bundle, collect_bundle
from tune.study.loading import StudyFile
from tune.study.schema import Config
from tune.study.space import SearchSpace
from tune.study.tasks import TaskName

log = logging.getLogger("tune")
MAX_BUILDS = 12
MAX_DRAWS_INSIDE = 20
CHECK_SECONDS = 300.0
MIN_CHECK_SECONDS = 10.0
PROBE_SECONDS = 45.0  # for all tasks together
PROBE_SHARE = 0.2  # of `total_hours`, at most


def bundle_of(file: StudyFile, store: Location = None) -> Bundle:
    with file.places.locating():
        return collect_bundle(file.space.document, file.workdir, max_bytes(store))


def check_file(file: StudyFile, bundle: Bundle, launcher: Launcher | None = None) -> list[dict[str, str]]:
    """In a copy of the files that travel with the study, since a worker has no others.

    Returns the warnings to store with it, each as its code and its message, silenced or not.
    """
    for warning in file.space.warnings():
        log.warning("Warning: %s", warning)
    with contextlib.ExitStack() as stack:
        launcher = launcher or stack.enter_context(contextlib.closing(ForkServer()))
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tune-check-"))
        with file.places.locating():
            findings = check_space(file.space, bundle.workdir_under(Path(folder)), launcher)
    return list(map(dataclasses.asdict, findings))


def check_space(
    space: SearchSpace,
    workdir: Path,
    launcher: Launcher,
    thorough: bool = True,
    give_up: Callable[[], bool] = lambda: False,
) -> list[Finding]:
    """Raise an InputError unless the study can run. Without `thorough`, one config is enough, and none is probed.

    A wrong name or a mismatch of spaces in any config refuses the study. An env that fails for only
    some of the drawn values does not, since such trials are a normal part of a search.
    """
    rehearse(space)
    limit = min(max(space.settings.budget.trial_seconds or CHECK_SECONDS, MIN_CHECK_SECONDS), CHECK_SECONDS)

    findings: dict[str, Finding] = {}

    def launch(job: CheckJob, task: TaskName, seconds: float) -> Ended:
        child = launcher.launch(job, seconds)
        while not isinstance(message := child.receive(0.1), Ended):
            if isinstance(message, Finding):
                text = f"On the task {task}: {message.message}" if task else message.message
                # A fault that all tasks share is told once.
                key = message.message if message.code == "score-scale" and task == first else message.code
                if task == first or message.code not in {found.code for found in findings.values()}:
                    findings.setdefault(key, Finding(message.code, text))
            if give_up():
                raise _GivenUp
        return message

    first, keep, confirm = space.tasks.names[0], space.settings.keep, space.settings.confirm
    failures: list[str] = []
    working: dict[TaskName, Config] = {}
    with contextlib.suppress(_GivenUp):
        for task in space.tasks.names:

            def try_out(config: Config, build: bool, baseline: bool, task: TaskName = task) -> Ended:
                untuned = space.untuned_in_baseline(task) if baseline else {}
                return launch(CheckJob(config, workdir, build, keep, untuned), task, limit)

            configs = _distinct(space.probes()) if task == first else space.probes_by_algo(task)
            builds = (MAX_BUILDS if task == first else len(configs)) if thorough else int(task == first)
            working[task] = _check_task(space, task, configs, try_out, builds, thorough, failures)
        if failures and thorough:
            message = (
                f"Some drawn values will make their trials fail: {failures[0]}. "
                "Those trials use budget, and `require` can rule them out."
            )
            findings["failing-draws"] = Finding("failing-draws", message)
        total_seconds = 3600 * (space.settings.budget.total_hours or math.inf)
        deadline = time.monotonic() + min(PROBE_SECONDS, PROBE_SHARE * total_seconds)
        for task, config in working.items() if thorough else ():
            seconds = max(deadline - time.monotonic(), 0.0)
            options = ProbeOptions(
                seconds, bool(confirm and confirm.holdout), space.env_variants(config, task)
            )
            launch(CheckJob(config, workdir, False, keep, probe=options), task, seconds + MIN_CHECK_SECONDS)
            if "slow-env" in findings:
                break
    return list(findings.values())


class _GivenUp(Exception):
    pass


def _check_task(
    space: SearchSpace,
    task: TaskName,
    configs: list[Config],
    try_out: Callable[[Config, bool, bool], Ended],
    builds: int,
    thorough: bool,
    all_failures: list[str],
) -> Config:
    """Checks every config's names, trains the first `builds` of them, and returns one that works."""
    failures: list[str] = []

    def works(config: Config, build: bool) -> bool:
        ended = try_out(config, build, False)
        if ended.fault_path is not None:
            raise SpecError(ended.fault_path, str(ended.reason))
        if ended.outcome not in ("completed", "diverged"):
            failures.append(str(ended.reason))
            log.debug("%s", ended.traceback)
        return ended.outcome in ("completed", "diverged") and (build or not builds)

    with space.tasks.blaming(task):
        results = [works(config, index < builds) for index, config in enumerate(configs)]
        # The corners of a space may all be invalid, as when one value has to be below another.
        inside = (
            space.config_of(params, task)
            for params in itertools.islice(space.region.draws(0, {}), MAX_DRAWS_INSIDE)
        )
        spare = itertools.chain(configs[builds:], inside if space.distributions else [])
        working = next(
            itertools.chain(
                itertools.compress(configs, results), (each for each in spare if works(each, builds > 0))
            ),
            None,
        )
        if working is None:
            raise SpecError((), f"{'It' if task else 'The study'} fails in its first steps: {failures[0]}")
    if baseline := space.baseline_for(working):
        ended, on_task = try_out(baseline, thorough, True), f" on the task {task}" if task else ""
        if ended.fault_path is not None:
            raise SpecError(
                ("confirm", "baseline", *ended.fault_path),
                f"{ended.reason}{f' That is on the task {task}.' if task else ''}",
            )
        if ended.outcome not in ("completed", "diverged"):
            raise SpecError(("confirm", "baseline"), f"it fails in its first steps{on_task}: {ended.reason}")
    all_failures += failures
    return working


def _distinct(probes: list[Config]) -> list[Config]:
    """Configs that differ only in rates and coefficients build alike, so one stands for them all."""
    by_shape: dict[str, Config] = {}
    for config in probes:
        shaping = {name: value for name, value in config.params.items() if not isinstance(value, float)}
        by_shape.setdefault(config.model_copy(update={"params": shaping}).model_dump_json(), config)
    return list(by_shape.values())
