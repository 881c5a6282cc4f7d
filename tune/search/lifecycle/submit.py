"""Create a study, resume one, reopen it for confirmation, or stop it."""

import json
import logging
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from tune.config.distributions import is_distribution
from tune.config.files.bundling import Bundle, Manifest, collect_bundle
from tune.config.files.loading import StudyFile, parse_override, with_baseline_inline, with_overrides
from tune.config.files.merging import merge_documents
from tune.config.space import SearchSpace
from tune.errors import InputError, KeyPath, dotted
from tune.machine import library_versions, version_conflicts
from tune.protocol.launcher import ForkServer, Launcher
from tune.search.lifecycle import claim as claiming
from tune.search.lifecycle import plan as planning
from tune.search.lifecycle.check import check_space
from tune.search.results.note import write_note
from tune.storage import runs, studies
from tune.storage.database import Database
from tune.storage.studies import StoredStudy

log = logging.getLogger("tune")
# These do not change what a trial is, so trials before and after stay comparable.
MAY_CHANGE = (
    ("budget", "trials"),
    ("budget", "hours"),
    ("budget", "memory_mb"),
    ("budget", "checkpoint_seconds"),
    ("confirm",),
    ("keep",),
)
HEAD_START_CONFIGS = 5
_UNSET = "(not set)"


def bundle_of(file: StudyFile) -> Bundle:
    with file.places.locating():
        return collect_bundle(file.space.document, file.workdir)


def check_file(file: StudyFile, bundle: Bundle, launcher: Launcher) -> None:
    """In a copy of the files that travel with the study, since a worker has no others."""
    for warning in file.space.warnings():
        log.warning("Warning: %s", warning)
    with file.places.locating(), tempfile.TemporaryDirectory(prefix="tune-check-") as folder:
        check_space(file.space, bundle.workdir_under(Path(folder)), launcher)


def submit(
    db: Database, file: StudyFile, name: str, from_study: str | None = None, launcher: Launcher | None = None
) -> StoredStudy:
    """Check the study and create it, or resume the stored one if it is the same."""
    studies.check_name(name)
    bundle = bundle_of(file)
    queue = file.space.settings.enqueue + (_head_start(db, from_study, file.space) if from_study else [])
    if studies.find_study(db, name) is None:
        log.info("Checking %s.", name)
        if launcher:
            check_file(file, bundle, launcher)
        else:
            with closing(ForkServer()) as server:
                check_file(file, bundle, server)
    with db.transaction() as connection:
        db.lock_globally(connection)
        if stored := studies.find_study(db, name, lock=True):
            return resume(db, stored, file.space, bundle.manifest)
        space = file.space
        study = studies.create_study(
            db,
            name,
            space.objective_name,
            bundle,
            document=space.document,
            versions=library_versions(),
            queue=queue,
        )
        db.optuna.set_study_user_attr(study.optuna_id, "study_file", space.document)
        return study


def resume_stored(db: Database, name: str, overrides: Sequence[str]) -> None:
    """Resume a study from its frozen file."""
    with db.transaction():
        study = studies.require_study(db, name, lock=True)
        document = with_overrides(study.document, map(parse_override, overrides))
        space = SearchSpace(with_baseline_inline(document, Path.cwd()))
        space.validate()
        resume(db, study, space, Manifest(**study.manifest))


def resume(db: Database, study: StoredStudy, space: SearchSpace, manifest: Manifest) -> StoredStudy:
    """Call it under the study's lock."""
    if changes := list(_differences(study, space, manifest)):
        quoted = shlex.quote(study.name)
        raise InputError(
            f"The study {study.name!r} already exists with other settings, and its trials would not be comparable:\n"
            + "".join(f"  {change}\n" for change in changes[:12])
            + f"To search the new settings, add --name NEW, and --from {quoted} to begin from its best configs. "
            f"To go on as before, undo the change or run: tune start --study {quoted} --stored"
        )
    if conflicts := version_conflicts(study.versions):
        log.warning("Warning: %s. The study goes on with the versions here.", "; ".join(conflicts))
    done = runs.tally(db, runs.of_phase(study.id, "search"))
    total, document = (
        space.settings.budget.total_trials,
        _with_allowed_changes(study.document, space.document),
    )
    if total is not None and total < done.settled + done.open:  # trials that have run cannot be taken back
        document = merge_documents(document, {"budget": {"trials": done.settled + done.open}})
    _retire_other_baselines(db, study, space)
    if study.winner is not None and space.settings.confirm:
        before = study.space.settings.confirm
        if space.settings.confirm.runs not in (None, before and before.runs):
            log.warning(
                "Warning: confirmation is over, so confirm.runs adds none. `tune confirm --runs N` does."
            )
    latest = runs.find_runs(db, runs.column.study_id == study.id, order=(runs.column.id.desc(),), limit=1)
    study = studies.update_study(
        db,
        study,
        document=document,
        versions=library_versions() if conflicts else study.versions,
        state="running",
        reason=None,
        search_closed=False,
        crashes_after=latest[0].id if latest and study.state == "halted" else study.crashes_after,
    )
    db.optuna.set_study_user_attr(study.optuna_id, "study_file", document)
    step = claiming.advance(db, study)
    if step and step.phase == "search":  # new trials may bring new finalists
        studies.update_study(db, study, winner=None, confirm_runs=None)
    return studies.require_study(db, study.name)


def _with_allowed_changes(stored: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """The rest stays as stored, down to the order of a choice's labels, which Optuna depends on."""
    changing = {path[0] for path in MAY_CHANGE}
    kept = {key: value for key, value in stored.items() if key not in changing}
    return kept | {key: value for key, value in given.items() if key in changing}


def _retire_other_baselines(db: Database, study: StoredStudy, space: SearchSpace) -> None:
    """A new baseline must not inherit the old one's scores."""
    old, new = (
        confirm and confirm.baseline for confirm in (study.space.settings.confirm, space.settings.confirm)
    )
    if new and new != old:
        for run in runs.find_runs(db, runs.of_phase(study.id, "baseline")):
            runs.update_run(db, run, subject=None)


def _differences(study: StoredStudy, space: SearchSpace, manifest: Manifest) -> Iterator[str]:
    before, after = _comparable(study.space), _comparable(space)
    for path in dict.fromkeys([*before, *after]):
        old, new = before.get(path, _UNSET), after.get(path, _UNSET)
        if old != new and not any(path[: len(free)] == free for free in MAY_CHANGE):
            yield f"{dotted(path)}: {_shown(old)} -> {_shown(new)}"
    old_files = study.manifest["hashes"]
    for name in sorted(old_files.keys() | manifest.hashes.keys()):
        if old_files.get(name) != manifest.hashes.get(name):
            change = (
                "is new" if name not in old_files else "has changed" if name in manifest.hashes else "is gone"
            )
            yield f"the file {name} {change}"


def _shown(value: Any) -> str:
    return value if value is _UNSET else json.dumps(value)[:120]


def _comparable(space: SearchSpace) -> dict[KeyPath, Any]:
    """Every value by its path, with the settings' defaults filled in, so that spelling one out is no change."""

    def leaves(value: Any, path: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
        if isinstance(value, dict) and not is_distribution(value):
            for key, item in value.items():
                yield from leaves(item, (*path, key))
        else:
            yield path, value

    defaults = {"engine": "auto", "device": "auto", "format": 1}
    return dict(leaves(defaults | space.document | space.settings.model_dump(), ()))


def _head_start(db: Database, old_name: str, space: SearchSpace) -> list[dict[str, Any]]:
    """The old study's best configs whose values all lie in the new space. New parameters are sampled."""
    old = studies.require_study(db, old_name)
    params = {run.number: run.params or {} for run in runs.best_runs(db, old.id, None)}
    confirmed_first = [] if old.winner is None else [old.winner]
    queue: list[dict[str, Any]] = []
    for number in [*confirmed_first, *params]:
        shared = {name: value for name, value in params[number].items() if name in space.distributions}
        fits = all(space.distributions[name].holds(value) for name, value in shared.items())
        if shared and fits and shared not in queue and len(queue) < HEAD_START_CONFIGS:
            queue.append(shared)
    report = log.info if queue else log.warning
    report("%d of the best configs of %s fit this study, and run first.", len(queue), old_name)
    return queue


def reopen_for_confirmation(db: Database, name: str, changes: dict[str, Any]) -> StoredStudy:
    """End the search where it stands and confirm it, or add confirmation runs. `changes` go under `confirm`."""
    with db.transaction():
        study = studies.require_study(db, name, lock=True)
        search = runs.tally(db, runs.of_phase(study.id, "search"))
        if study.state == "running" and study.confirm_runs is None and not study.search_closed:
            raise InputError(f"{name!r} is still searching. Let it end, or run `tune stop` on it first.")
        if not search.outcomes["completed"]:
            raise InputError(f"{name!r} has no completed trial to confirm.")
        written = study.document.get("confirm")
        document = study.document | {"confirm": (written if isinstance(written, dict) else {}) | changes}
        space = SearchSpace(document)
        space.validate()
        _retire_other_baselines(db, study, space)
        unfinished = study.confirm_runs is not None and study.state != "finished"
        study = studies.update_study(
            db, study, document=document, state="running", reason=None, search_closed=True
        )
        # With no number of runs given, an interrupted confirmation goes on, and so does one given more holdout.
        if "runs" in changes or not (unfinished or (changes and study.winner is not None)):
            done = runs.tally(db, runs.of_phase(study.id, "confirm"))
            added = changes.get("runs", max(planning.planned_confirm_runs(study, search.settled), 1))
            study = studies.update_study(
                db, study, winner=None, confirm_runs=done.settled + done.open + added
            )
        claiming.advance(db, study)
        return studies.require_study(db, name)


def stop(db: Database, name: str) -> None:
    with db.transaction():
        study = studies.require_study(db, name, lock=True)
        if study.state == "running":
            write_note(db, studies.update_study(db, study, state="stopped"))
