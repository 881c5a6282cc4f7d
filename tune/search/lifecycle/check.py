"""Find out, before any trial, whether a study can run on this machine."""

import contextlib
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path

from tune.config.files.bundling import Bundle, collect_bundle
from tune.config.files.loading import StudyFile
from tune.config.schema import Config
from tune.config.space import SearchSpace
from tune.errors import InputError, SpecError
from tune.protocol.launcher import ForkServer, Launcher
from tune.protocol.messages import CheckJob, Ended
from tune.search.methods.rehearsal import rehearse

log = logging.getLogger("tune")
MAX_BUILDS = 12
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
    settings = space.settings
    rehearse(space)
    probes = _distinct(space.probes())
    baselines = [baseline] if (baseline := space.baseline_for(probes[0])) else []
    seconds = min(max(settings.budget.trial_seconds or CHECK_SECONDS, MIN_CHECK_SECONDS), CHECK_SECONDS)
    failures: list[str] = []
    works = False
    for index, config in enumerate([*probes, *baselines]):
        build = (index < MAX_BUILDS or config is baseline) and (thorough or not works)
        child = launcher.launch(CheckJob(config, workdir, build, settings.keep), seconds)
        while not isinstance(ended := child.receive(0.1), Ended):
            if give_up():
                return
        if ended.fault_path is not None:
            path = ("confirm", "baseline", *ended.fault_path) if config is baseline else ended.fault_path
            raise SpecError(path, str(ended.reason))
        if ended.outcome in ("completed", "diverged"):
            works = works or (build and config is not baseline)
        elif config is baseline and works:
            raise SpecError(("confirm", "baseline"), f"it fails in its first steps: {ended.reason}")
        else:
            failures.append(str(ended.reason))
            log.debug("%s", ended.traceback)
    if not works:
        raise InputError(f"The study fails in its first steps: {failures[0]}")
    if failures and thorough:
        log.warning("Some drawn values will make their trials fail: %s", failures[0])


def _distinct(probes: list[Config]) -> list[Config]:
    """Configs that differ only in rates and coefficients build alike, so one stands for them all."""
    by_shape: dict[str, Config] = {}
    for config in probes:
        shaping = {name: value for name, value in config.params.items() if not isinstance(value, float)}
        by_shape.setdefault(config.model_copy(update={"params": shaping}).model_dump_json(), config)
    return list(by_shape.values())
