"""Find out, before any trial, whether a study can run on this machine."""

import contextlib
import dataclasses
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tune.core.errors import InputError
from tune.core.findings import Finding, Misleading
from tune.core.messages import CheckJob, Emit
from tune.core.records import RunResult
from tune.core.trainer import TryOut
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


@dataclasses.dataclass(frozen=True)
class CheckResult:
    """What is stored with a new study."""

    warnings: list[dict[str, str]]  # Each has a code and a message, and may be silenced.
    references: list[dict[str, Any]]


def check_file(file: StudyFile, bundle: Bundle, launcher: Launcher | None = None) -> list[dict[str, str]]:
    with contextlib.ExitStack() as stack:
        launcher = launcher or stack.enter_context(contextlib.closing(ForkServer()))
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tune-check-"))
        with file.places.locating():
            return list(
                map(dataclasses.asdict, check_space(file.space, bundle.workdir_under(Path(folder)), launcher))
            )


def check_study(file: StudyFile, bundle: Bundle, launcher: Launcher | None = None) -> CheckResult:
    """In a copy of the files that travel with the study, since a worker has no others."""
    space = file.space
    if not space.distributions:
        log.warning("Warning: nothing is searched, so trials differ only in their seed.")
    with contextlib.ExitStack() as stack:
        launcher = launcher or stack.enter_context(contextlib.closing(ForkServer()))
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tune-check-"))
        with file.places.locating():
            workdir = bundle.workdir_under(Path(folder))
            findings = check_space(space, workdir, launcher)
        for stop in findings:
            if isinstance(stop, Misleading) and stop.code not in space.settings.silence:
                meant = f"If you mean this, write `silence: [{stop.code}]` in the study."
                raise InputError(
                    f"{file.places.source} would give misleading scores. {stop.message}\n{meant}"
                )
        warnings = list(map(dataclasses.asdict, findings))
        return CheckResult(warnings, space.trainer.references(workdir, _trying_with(launcher, lambda: False)))


def check_space(
    space: SearchSpace,
    workdir: Path,
    launcher: Launcher,
    thorough: bool = True,
    give_up: Callable[[], bool] = lambda: False,
) -> list[Finding]:
    """Raise an InputError unless the study can run. Its trainer says how to find out."""
    rehearse(space)
    with contextlib.suppress(_GivenUp):
        return space.trainer.check(workdir, _trying_with(launcher, give_up), thorough)
    return []


def _trying_with(launcher: Launcher, give_up: Callable[[], bool]) -> TryOut:
    def try_out(job: CheckJob, seconds: float, emit: Emit) -> RunResult:
        child = launcher.launch(job, seconds)
        while not isinstance(message := child.receive(0.1), RunResult):
            if message:
                emit(message)
            if give_up():
                raise _GivenUp
        return message

    return try_out


class _GivenUp(Exception):
    pass
