"""Choose the dry runs and probes that show whether a study can run, and gather what they find."""

import contextlib
import dataclasses
import itertools
import logging
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import cast

from tune.core.errors import InputError, SpecError
from tune.core.findings import Finding, Misleading
from tune.core.messages import Message
from tune.core.records import RunResult
from tune.core.trainer import TryOut
from tune.study.distributions import distributions_in
from tune.study.space import MAX_PROBES, SearchSpace
from tune.study.tasks import TaskName
from tune.trainers.sb3.baseline import untuned_in_baseline
from tune.trainers.sb3.config import SB3Config
from tune.trainers.sb3.jobs import DryRun, ProbeOptions

log = logging.getLogger("tune")
MAX_VARIANTS = 4
MAX_BUILDS = 12
MAX_DRAWS_INSIDE = 20
CHECK_SECONDS = 300.0
MIN_CHECK_SECONDS = 10.0
PROBE_SECONDS = 45.0  # for all tasks together
PROBE_SHARE = 0.2  # of `total_hours`, at most


def check_study(space: SearchSpace, workdir: Path, run_job: TryOut, thorough: bool) -> list[Finding]:
    """Without `thorough`, one config is enough, and no env is probed.

    A wrong name or a mismatch of spaces in any config refuses the study. An env that fails for only
    some of the drawn values does not, since such trials are a normal part of a search.
    """
    limit = min(max(space.settings.budget.trial_seconds or CHECK_SECONDS, MIN_CHECK_SECONDS), CHECK_SECONDS)
    first, keep, confirm = space.tasks.names[0], space.settings.keep, space.settings.confirm
    findings: dict[str, Finding] = {}
    repairs: dict[str, dict[TaskName, str]] = {}

    def launch(job: DryRun, task: TaskName, seconds: float) -> RunResult:
        def note(message: Message) -> None:
            if isinstance(message, Finding) and message.code == "repaired":
                # Configs may give other reasons for one repair.
                repairs.setdefault(message.message.partition(", since")[0], {}).setdefault(
                    task, message.message
                )
            elif isinstance(message, Finding):
                text = f"On the task {task}: {message.message}" if task else message.message
                # A fault that all tasks share is told once, where it is gravest.
                key = message.message if message.code == "score-scale" and task == first else message.code
                known = {type(found) for found in findings.values() if found.code == message.code}
                if (task == first and key not in findings) or known.isdisjoint({type(message), Misleading}):
                    findings[key] = dataclasses.replace(message, message=text)

        return run_job(job, seconds, note)

    failures: list[str] = []
    working: dict[TaskName, SB3Config] = {}
    for task in space.tasks.names:

        def try_out(config: SB3Config, build: bool, baseline: bool, task: TaskName = task) -> RunResult:
            untuned = untuned_in_baseline(space, task) if baseline else {}
            return launch(DryRun(config, workdir, build, keep, untuned), task, limit)

        configs = cast(list[SB3Config], space.probes() if task == first else space.probes_by_method(task))
        configs = _distinct(configs)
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
        variants, tasks = _env_variants(space, config, task), working if task == first else {}
        options = ProbeOptions(seconds, bool(confirm and confirm.holdout), variants, tasks)
        launch(DryRun(config, workdir, False, keep, probe=options), task, seconds + MIN_CHECK_SECONDS)
        if "slow-env" in findings:
            break
    for repair, texts in repairs.items():
        where = "" if len(texts) == len(working) else f" (on {', '.join(map(str, texts))})"
        findings[repair] = Finding("repaired", next(iter(texts.values())) + where)
    return list(findings.values())


def _check_task(
    space: SearchSpace,
    task: TaskName,
    configs: list[SB3Config],
    try_out: Callable[[SB3Config, bool, bool], RunResult],
    builds: int,
    thorough: bool,
    all_failures: list[str],
) -> SB3Config:
    """Checks every config's names, trains the first `builds` of them, and returns one that works."""
    failures: list[str] = []

    def works(config: SB3Config, build: bool) -> bool:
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
            cast(SB3Config, space.config_of(params, task))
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
        ended, on_task = (
            try_out(cast(SB3Config, baseline), thorough, True),
            f" on the task {task}" if task else "",
        )
        if ended.fault_path is not None:
            raise SpecError(
                ("confirm", "baseline", *ended.fault_path),
                f"{ended.reason}{f' That is on the task {task}.' if task else ''}",
            )
        if ended.outcome not in ("completed", "diverged"):
            raise SpecError(("confirm", "baseline"), f"it fails in its first steps{on_task}: {ended.reason}")
    all_failures += failures
    return working


def _distinct(probes: list[SB3Config]) -> list[SB3Config]:
    """Configs that differ only in rates and coefficients build alike, so one stands for them all."""
    by_shape: dict[str, SB3Config] = {}
    for config in probes:
        shaping = {name: value for name, value in config.params.items() if not isinstance(value, float)}
        by_shape.setdefault(config.model_copy(update={"params": shaping}).model_dump_json(), config)
    return list(by_shape.values())


def _env_variants(space: SearchSpace, config: SB3Config, task: TaskName) -> dict[str, list[SB3Config]]:
    """For each searched value of the env, a few configs that differ in it alone, near this one."""
    draws = itertools.chain(space.allowed_corners, itertools.islice(space.region.draws(0, {}), MAX_PROBES))
    working = next((params for params in draws if space.config_of(params, task) == config), {})
    variants: dict[str, list[SB3Config]] = {}
    for found in distributions_in([space.trees.get("env"), space.trees.get("test_env")]):
        for value in [working.get(found.name, found.samples()[0]), *found.samples()[:MAX_VARIANTS]]:
            fixed = working | space.completed({found.name: value})
            with contextlib.suppress(InputError):
                params = space.draw(lambda each: fixed.get(each.name, each.samples()[0]))  # noqa: B023
                variant = cast(SB3Config, space.config_of(params, task))
                if variant not in variants.setdefault(found.name, []):
                    variants[found.name].append(variant)
    return variants
