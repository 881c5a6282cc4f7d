"""Find out, before any trial, whether a study can run on this machine."""

import contextlib
import dataclasses
import logging
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tune.core.errors import InputError
from tune.core.findings import Misleading
from tune.core.memory import usable_megabytes
from tune.core.messages import CheckJob, Emit
from tune.core.records import RunResult
from tune.core.versions import installed_versions
from tune.runtime.process.launcher import ForkServer, Launcher
from tune.search.cost import cost_lines
from tune.search.rehearsal import rehearse
from tune.storage.artifacts.stores import Location, max_bytes
from tune.study.bundling import Bundle, collect_bundle
from tune.study.loading import StudyFile
from tune.study.space import SearchSpace

log = logging.getLogger("tune")


def bundle_of(file: StudyFile, store: Location = None) -> Bundle:
    """Collect the files that travel with the study, and list them before anything runs or is stored."""
    with file.places.locating():
        bundle = collect_bundle(file.space.document, file.workdir, max_bytes(store))
    for line in bundle.describe():
        log.info("%s", line)
    return bundle


@dataclasses.dataclass(frozen=True)
class CheckResult:
    """These findings are stored with a new study."""

    warnings: list[dict[str, str]]  # Each has a code and a message, and may be silenced.
    references: list[dict[str, Any]]
    versions: dict[str, str]  # Its scores depend on these packages.
    memory: dict[str, int]  # In MB: what a "run" is expected to need, and what this "machine" offers.


def written_out(file: StudyFile, bundle: Bundle, launcher: Launcher | None = None) -> StudyFile:
    """The same study, with the space that its trainer writes for it if it is only an outline."""
    if not file.space.trainer.is_outline:
        return file
    with (
        _trying(file, bundle, launcher, for_other_machines=True) as (workdir, try_out),
        file.places.locating(),
    ):
        space = SearchSpace(file.space.trainer.written_out(workdir, try_out))
        space.validate()
    return dataclasses.replace(file, space=space)


@contextlib.contextmanager
def _trying(
    file: StudyFile, bundle: Bundle, launcher: Launcher | None, for_other_machines: bool
) -> Iterator[tuple[Path, "TryingOut"]]:
    """It gives a copy of the files that travel with the study, since a worker has no others."""
    with contextlib.ExitStack() as stack:
        launcher = launcher or stack.enter_context(contextlib.closing(ForkServer()))
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tune-check-"))
        with file.places.locating():
            workdir = bundle.workdir_under(Path(folder))
        yield workdir, TryingOut(launcher, for_other_machines=for_other_machines)


def check_study(
    file: StudyFile, bundle: Bundle, launcher: Launcher | None = None, for_other_machines: bool = False
) -> CheckResult:
    space = file.space
    if not space.distributions and (space.settings.budget.trials or 1) > 1:
        log.warning("Warning: nothing is searched, so trials differ only in their seed.")
    with _trying(file, bundle, launcher, for_other_machines) as (workdir, try_out):
        with file.places.locating():
            rehearse(space)
            findings = space.trainer.check(workdir, try_out, thorough=True)
        for stop in findings:
            if isinstance(stop, Misleading) and stop.code not in space.settings.silence:
                meant = f"If you mean this, write `silence: [{stop.code}]` in the study."
                raise InputError(
                    f"{file.places.source} would give misleading scores. {stop.message}\n{meant}"
                )
        warnings = list(map(dataclasses.asdict, findings))
        references = space.trainer.references(workdir, try_out)
        for line in cost_lines(space, space.trainer.run_seconds(workdir, try_out)):
            log.log(logging.WARNING if line.startswith("Warning") else logging.INFO, "%s", line)
    versions, machine_mb = installed_versions(["rl-tune", *space.trainer.libraries]), usable_megabytes()
    for ended in try_out.results:
        versions |= ended.packages
    # A config that cannot fit at all is no reason for fewer workers.
    needs = [ended.memory_mb for ended in try_out.results if not ended.out_of_memory]
    run_mb = round(max((need for need in needs if need < machine_mb), default=0))
    return CheckResult(warnings, references, versions, {"run": run_mb, "machine": machine_mb})


def check_on_worker(
    space: SearchSpace, workdir: Path, launcher: Launcher, give_up: Callable[[], bool]
) -> None:
    """Raise an InputError unless this machine can run a study that has passed its check elsewhere."""
    rehearse(space)
    with contextlib.suppress(_GivenUp):
        space.trainer.check(workdir, TryingOut(launcher, give_up), thorough=False)


@dataclasses.dataclass
class TryingOut:
    launcher: Launcher
    give_up: Callable[[], bool] = lambda: False
    for_other_machines: bool = False
    results: list[RunResult] = dataclasses.field(default_factory=list)

    def __call__(self, job: CheckJob, seconds: float, emit: Emit) -> RunResult:
        job = dataclasses.replace(job, for_other_machines=self.for_other_machines)
        child = self.launcher.launch(job, seconds)
        while not isinstance(message := child.receive(0.1), RunResult):
            if message:
                emit(message)
            if self.give_up():
                raise _GivenUp
        self.results.append(message)
        return message


class _GivenUp(Exception):
    pass
