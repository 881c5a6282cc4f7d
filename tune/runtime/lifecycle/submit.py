"""Create a study, resume one, reopen it for confirmation, or stop it."""

import contextlib
import dataclasses
import logging
import shlex
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tune.core.errors import InputError
from tune.core.findings import unsilenced, warning_lines
from tune.core.versions import changed_versions, installed_versions
from tune.runtime.lifecycle import carrying, changes, old_study, transitions
from tune.runtime.lifecycle.check import CheckResult, bundle_of, check_study, written_out
from tune.runtime.lifecycle.old_study import OldStudy
from tune.runtime.lifecycle.snapshots import read_snapshot
from tune.runtime.process.launcher import Launcher
from tune.search import plan
from tune.search.finalists import TRIALS_PER_RUN
from tune.storage import runs, studies, workers
from tune.storage.artifacts import contents, files
from tune.storage.artifacts.stores import configured_location
from tune.storage.database import Database
from tune.storage.studies import StoredStudy
from tune.study.bundling import Manifest
from tune.study.loading import StudyFile, parse_override, with_baseline_inline, with_overrides
from tune.study.merging import merge_documents

log = logging.getLogger("tune")


def submit(
    db: Database,
    file: StudyFile,
    name: str,
    from_study: str | None = None,
    launcher: Launcher | None = None,
    keep_trials: bool = False,
    for_other_machines: bool = False,
) -> StoredStudy:
    """Check the study and create it, or resume the stored one if it is the same."""
    began = time.monotonic()
    studies.check_name(name)
    stored = studies.find_study(db, name)
    store = _store_of(db, stored) if stored else configured_location()
    bundle = bundle_of(file, store)
    written, flagged = changes.written_in(file), changes.flagged_by(file.overrides)
    if stored is None:
        log.info("Checking %s.", name)
        file = written_out(file, bundle, launcher)
    queue, checked, old = file.space.settings.enqueue, CheckResult([], [], {}, {}), None
    if stored is None:
        if from_study:
            old = old_study.read_old_study(db, from_study, file.space, bundle.manifest)
            old = _with_same_versions(db, old) if keep_trials else old
            queue = queue + carrying.head_start(old, keep_trials)
        checked = check_study(file, bundle, launcher, for_other_machines)
        for line in warning_lines(unsilenced(checked.warnings, file.space.settings.silence)):
            log.warning("%s", line)
    elif from_study:
        _explain_unused_from(db, name, from_study)
    uploading = contextlib.nullcontext() if stored else files.uploaded(db, store, bundle)
    with uploading as uploaded, db.globally_locked():
        if locked := studies.require_study(db, name, True) if stored else studies.find_study(db, name, True):
            study = _resume(db, locked, file.space.document, bundle.manifest, flagged, written)
        else:
            study = studies.create_study(
                db,
                name,
                file.space,
                bundle.manifest,
                uploaded,
                defaults=changes.present_defaults(file.space),
                written=written,
                flagged=flagged,
                queue=queue,
                confirm_every=TRIALS_PER_RUN,
                setup_seconds=time.monotonic() - began,
                **vars(checked),
            )
            workers.forget_refusals(db, name)  # A deleted study may have had this name.
            if old and keep_trials:
                carrying.carry_trials(db, old, study)
    contents.remove_orphans(db, study.artifact_store)
    return study


def _with_same_versions(db: Database, old: OldStudy) -> OldStudy:
    """A trial that ran with other versions can guide the new study's sampler, and cannot win."""
    fitting, conflicts = [], set[str]()
    for trial in old.fitting:
        own = runs.of_trials(db, [trial.comparable.id]) if trial.comparable else []
        used = (runs.details(db, run.id).versions or {} for run in own)
        found = {conflict for each in used for conflict in changed_versions(each)}
        fitting.append(dataclasses.replace(trial, comparable=None) if found else trial)
        conflicts |= found
    if conflicts:
        log.warning(
            "Warning: %s %s, whose trials therefore cannot win.", "; ".join(sorted(conflicts)), old.name
        )
    return dataclasses.replace(old, fitting=fitting)


def _store_of(db: Database, study: StoredStudy) -> str | None:
    here = files.store_here(db, study.id, study.artifact_store)
    if configured_location() not in (None, here):
        where = here or "the database"
        log.warning("Warning: TUNE_ARTIFACTS is for new studies. %s goes on with %s.", study.name, where)
    return here


def resume_stored(db: Database, name: str, overrides: Sequence[str], from_study: str | None = None) -> None:
    """Resume a study from its frozen file."""
    if from_study:
        _explain_unused_from(db, name, from_study)
    with db.transaction():
        study = studies.require_study(db, name, lock=True)
        parsed = list(map(parse_override, overrides))
        document = with_baseline_inline(with_overrides(study.document, parsed), Path.cwd())
        study.space_of(document).validate()
        flagged = {
            *changes.flagged_earlier(study),
            *changes.flagged_by([override.data for override in parsed]),
        }
        _resume(db, study, document, Manifest(**study.manifest), sorted(flagged))


def _explain_unused_from(db: Database, name: str, from_study: str) -> None:
    old_study.require_exists(db, from_study)
    log.warning(
        "Warning: %s exists already, so --from adds nothing. It is for a new study, under a new --name.", name
    )


def _resume(
    db: Database,
    study: StoredStudy,
    given: dict[str, Any],
    manifest: Manifest,
    flagged: Sequence[str],
    written: list[Any] | None = None,
) -> StoredStudy:
    if refused := list(changes.refused_changes(study, given, written, manifest)):
        quoted = shlex.quote(study.name)
        raise InputError(
            f"The study {study.name!r} already exists with other settings, and its trials would not be comparable:\n"
            + "".join(f"  {change}\n" for change in refused[:12])
            + f"To search the new settings, add --name NEW, and --from {quoted} to begin from its best configs. "
            f"To go on as before, undo the change or run: tune start --study {quoted} --stored"
        )
    if conflicts := changed_versions(study.versions):
        log.warning("Warning: %s. The study goes on with the versions here.", "; ".join(conflicts))
        study = studies.update_study(db, study, versions=study.versions | installed_versions(study.versions))
    workers.forget_refusals(db, study.name)
    document, flagged = changes.changed_document(study, given, flagged)
    snapshot, total = read_snapshot(db, study), study.space_of(document).settings.budget.total_trials
    begun = snapshot.trials_done + snapshot.outcomes[None]
    if total is not None and total < begun:  # Trials that have run cannot be taken back.
        document = merge_documents(document, {"budget": {"trials": begun}})
    before = study.space.settings.confirm
    study = _change_settings(db, study, document, flagged)
    study = studies.update_study(db, study, written=written or study.written)
    study = transitions.move(db, study, plan.on_resume(read_snapshot(db, study), db.read_clock()))
    after = study.space.settings.confirm
    if study.life.stage != "search" and after and after.runs not in (None, before and before.runs):
        log.warning(
            "Warning: confirmation has begun, so confirm.runs adds none. `tune confirm --runs N` does."
        )
    return transitions.advance(db, study)[0]


def _change_settings(
    db: Database, study: StoredStudy, document: dict[str, Any], flagged: Sequence[str]
) -> StoredStudy:
    before, after = study.space.settings, study.space_of(document).settings
    changes.announce_changes(before, after)
    old, new = (settings.confirm and settings.confirm.baseline for settings in (before, after))
    if new and new != old:  # A new baseline must not inherit the old one's scores.
        runs.retire_baseline(db, study.id)
    return studies.update_study(db, study, document=document, flagged=list(flagged))


def reopen_for_confirmation(db: Database, name: str, given: dict[str, Any]) -> StoredStudy:
    """End the search where it stands and confirm it, or add to its confirmation. `given` has the keys of `confirm`."""
    with db.transaction():
        study = studies.require_study(db, name, lock=True)
        stored = study.document.get("confirm")
        section = stored if isinstance(stored, dict) else {}
        study.space_of(study.document | {"confirm": section | given}).validate()
        lasting = {key: value for key, value in given.items() if key != "runs"}
        flagged = sorted({*changes.flagged_earlier(study), *changes.flagged_by([{"confirm": lasting}])})
        document = study.document | {"confirm": section | lasting}
        if study.space.settings.budget.total_hours:  # Runs that are asked for by name are not left out.
            done = max(read_snapshot(db, study).trials_done, 1)
            document = merge_documents(document, {"budget": {"total_hours": None, "trials": done}})
        study = _change_settings(db, study, document, flagged)
        step = plan.on_confirm(read_snapshot(db, study), name, given.get("runs"), other_changes=bool(lasting))
        return transitions.advance(db, transitions.move(db, study, step))[0]


def stop(db: Database, name: str) -> None:
    with db.transaction():
        study = studies.require_study(db, name, lock=True)
        transitions.move(db, study, plan.on_stop(read_snapshot(db, study)))
