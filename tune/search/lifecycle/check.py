"""Find out, before any trial, whether a study can run on this machine."""

import contextlib
import itertools
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path

from tune.config.files.bundling import Bundle, collect_bundle
from tune.config.files.loading import StudyFile
from tune.config.schema import Config
from tune.config.space import SearchSpace
from tune.config.tasks import TaskName
from tune.errors import SpecError
from tune.protocol.launcher import ForkServer, Launcher
from tune.protocol.messages import CheckJob, Ended
from tune.search.methods.rehearsal import rehearse

log = logging.getLogger("tune")
MAX_BUILDS = 12
MAX_DRAWS_INSIDE = 20
CHECK_SECONDS = 300.0
MIN_CHECK_SECONDS = 10.0


def bundle_of(file: StudyFile) -> Bundle:
    with file.places.locating():
        return collect_bundle(file.space.document, file.workdir)


def check_file(file: StudyFile, bundle: Bundle, launcher: Launcher | None = None) -> list[dict[str, str]]:
    """In a copy of the files that travel with the study, since a worker has no others.

    Returns the warnings to store with it, each as its code and its message.
    """
    for warning in file.space.warnings():
        log.warning("Warning: %s", warning)
    with contextlib.ExitStack() as stack:
        launcher = launcher or stack.enter_context(contextlib.closing(ForkServer()))
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tune-check-"))
        with file.places.locating():
            check_space(file.space, bundle.workdir_under(Path(folder)), launcher)
    return []


def check_space(
    space: SearchSpace,
    workdir: Path,
    launcher: Launcher,
    thorough: bool = True,
    give_up: Callable[[], bool] = lambda: False,
) -> None:
    """Raise an InputError unless the study can run. Without `thorough`, one working config is enough.

    A wrong name or a mismatch of spaces in any config refuses the study. An env that fails for only
    some of the drawn values does not, since such trials are a normal part of a search.
    """
    rehearse(space)
    limit = min(max(space.settings.budget.trial_seconds or CHECK_SECONDS, MIN_CHECK_SECONDS), CHECK_SECONDS)

    def try_out(config: Config, build: bool) -> Ended:
        child = launcher.launch(CheckJob(config, workdir, build, space.settings.keep), limit)
        while not isinstance(ended := child.receive(0.1), Ended):
            if give_up():
                raise _GivenUp
        return ended

    first, *others = space.tasks.names
    with contextlib.suppress(_GivenUp):
        failures = _check_task(
            space, first, _distinct(space.probes()), try_out, MAX_BUILDS if thorough else 1, thorough
        )
        for task in others:
            configs = space.probes_by_algo(task)
            failures += _check_task(space, task, configs, try_out, len(configs) if thorough else 0, thorough)
        if failures and thorough:
            log.warning(
                "Some drawn values will make their trials fail: %s. `require` can rule them out.", failures[0]
            )


class _GivenUp(Exception):
    pass


def _check_task(
    space: SearchSpace,
    task: TaskName,
    configs: list[Config],
    try_out: Callable[[Config, bool], Ended],
    builds: int,
    thorough: bool,
) -> list[str]:
    """Checks every config's names, and trains the first `builds` of them. Returns why some failed."""
    failures: list[str] = []

    def works(config: Config, build: bool) -> bool:
        ended = try_out(config, build)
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
        ended, on_task = try_out(baseline, thorough), f" on the task {task}" if task else ""
        if ended.fault_path is not None:
            raise SpecError(
                ("confirm", "baseline", *ended.fault_path),
                f"{ended.reason}{f' That is on the task {task}.' if task else ''}",
            )
        if ended.outcome not in ("completed", "diverged"):
            raise SpecError(("confirm", "baseline"), f"it fails in its first steps{on_task}: {ended.reason}")
    return failures


def _distinct(probes: list[Config]) -> list[Config]:
    """Configs that differ only in rates and coefficients build alike, so one stands for them all."""
    by_shape: dict[str, Config] = {}
    for config in probes:
        shaping = {name: value for name, value in config.params.items() if not isinstance(value, float)}
        by_shape.setdefault(config.model_copy(update={"params": shaping}).model_dump_json(), config)
    return list(by_shape.values())
