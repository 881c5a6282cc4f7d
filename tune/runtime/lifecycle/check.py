"""Find out, before any trial, whether a study can run on this machine."""

import contextlib
import dataclasses
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path

from tune.core.errors import InputError
from tune.core.findings import STOPS, Finding, unsilenced
from tune.core.messages import CheckJob, Emit
from tune.core.records import RunResult
from tune.runtime.process.launcher import ForkServer, Launcher
from tune.search.rehearsal import rehearse
from tune.storage.artifacts.stores import Location, max_bytes
from tune.study.bundling import Bundle, collect_bundle
from tune.study.loading import StudyFile
from tune.study.space import SearchSpace

log = logging.getLogger("tune")


def bundle_of(file: StudyFile, store: Location = None) -> Bundle:
    with file.places.locating():
        return collect_bundle(file.space.document, file.workdir, max_bytes(store))


def check_file(file: StudyFile, bundle: Bundle, launcher: Launcher | None = None) -> list[dict[str, str]]:
    """In a copy of the files that travel with the study, since a worker has no others.

    Returns the warnings to store with it, each as its code and its message, silenced or not.
    """
    if not file.space.distributions:
        log.warning("Warning: nothing is searched, so trials differ only in their seed.")
    with contextlib.ExitStack() as stack:
        launcher = launcher or stack.enter_context(contextlib.closing(ForkServer()))
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tune-check-"))
        with file.places.locating():
            findings = check_space(file.space, bundle.workdir_under(Path(folder)), launcher)
    warnings = list(map(dataclasses.asdict, findings))
    for stop in (each for each in unsilenced(warnings, file.space.settings.silence) if each["code"] in STOPS):
        meant = f"If you mean this, write `silence: [{stop['code']}]` in the study."
        raise InputError(f"{file.places.source} would give misleading scores. {stop['message']}\n{meant}")
    return warnings


def check_space(
    space: SearchSpace,
    workdir: Path,
    launcher: Launcher,
    thorough: bool = True,
    give_up: Callable[[], bool] = lambda: False,
) -> list[Finding]:
    """Raise an InputError unless the study can run. Its trainer says how to find out."""
    rehearse(space)

    def try_out(job: CheckJob, seconds: float, emit: Emit) -> RunResult:
        child = launcher.launch(job, seconds)
        while not isinstance(message := child.receive(0.1), RunResult):
            if message:
                emit(message)
            if give_up():
                raise _GivenUp
        return message

    with contextlib.suppress(_GivenUp):
        return space.trainer.check(workdir, try_out, thorough)
    return []


class _GivenUp(Exception):
    pass
