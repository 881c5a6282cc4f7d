"""Choose the folder that `tune train` fills, and refuse one that holds other work. It imports no torch."""

import contextlib
import hashlib
import itertools
import json
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import filelock

from tune.core.config import Config
from tune.core.errors import InputError, TuneError
from tune.core.messages import GoingOn
from tune.core.text import as_file_name
from tune.storage.folders import run_folder, tasks_folder
from tune.storage.folders.finding_runs import export_in, unpacked
from tune.storage.folders.writing import write_document
from tune.study.bundling import collect_bundle
from tune.study.loading import StudyFile, load_study
from tune.study.tasks import TaskName

DEFAULT_PARENT = Path("runs")
CHECKPOINT = "checkpoint.bin"  # not .zip: every .zip in a run folder is a model
CURVE = "learning_curve.png"
TENSORBOARD = "tensorboard"


@dataclass(frozen=True, eq=False)
class PlannedRun:
    study: StudyFile  # where its code and data are, and its keys were written
    config: Config
    folder: Path
    checkpoint_seconds: float
    lock: int  # a handle that holds the folder
    resuming: bool = False
    task: TaskName = None
    going_on: GoingOn | None = None


def fingerprint(document: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:16]


def folder_of(source: Path) -> Path:
    """The run folder that is `source`, or that holds it."""
    return source.parent if source.suffix == ".zip" and not source.is_dir() else source


def resume_command(folder: Path) -> str:
    return f"tune train {shlex.quote(str(folder))} --resume"


@contextlib.contextmanager
def planned_runs(
    source: Path | dict[str, Any],
    out: Path | None,
    seeds: Sequence[int],
    overrides: Sequence[str],
    resume: bool,
) -> Iterator[list[PlannedRun]]:
    """One for each seed and task."""
    if len(set(seeds)) < len(seeds):
        raise InputError("--seed gives the same seed twice, which would train the same agent twice.")
    each: list[int | None] = [*seeds] or [None]
    with contextlib.ExitStack() as held:
        if isinstance(source, Path):
            out = out or (source if resume and len(seeds) < 2 and source.is_dir() else None)
            source = _config_in(held.enter_context(unpacked(source)), source, resume)
        if resume and out is None:
            raise InputError("--resume needs the run folder: `tune train DIR --resume`, or add --out DIR.")
        plans = []
        for seed in each:
            study = load_study(source, overrides if seed is None else [*overrides, f"seed={seed}"])
            folder = out / f"seed_{seed}" if out and len(seeds) > 1 else out
            if study.space.tasks.named:
                plans += held.enter_context(_planned_tasks(study, folder, resume))
            else:
                plans.append(
                    held.enter_context(planned_run(study, study.space.fixed_config(), folder, resume))
                )
        yield plans


def _config_in(source: Path, given: Path, resume: bool) -> Path:
    """`source` is the path that was given, or its unpacked copy."""
    if source != given and (export := export_in(source)):
        return export
    if tasks_folder.is_tasks_folder(source):
        return source / tasks_folder.CONFIG
    if source.is_dir() and (resume or (source / run_folder.CONFIG).exists()):
        run_folder.require_run_folder(source)
        return source / run_folder.CONFIG
    if source.suffix == ".zip" and source.is_file():
        raise InputError(
            f"{given} holds no config to train. Give an export, a run folder, or a .zip from the dashboard."
        )
    return source


@contextlib.contextmanager
def _planned_tasks(study: StudyFile, out: Path | None, resume: bool) -> Iterator[list[PlannedRun]]:
    configs, is_new = study.space.fixed_configs(), out is None or not out.exists()
    parent = _make_folder(next(iter(configs.values())), out)
    if not (resume and tasks_folder.is_tasks_folder(parent)):
        run_folder.require_unused(parent)
    folders, before = study.space.tasks.folders_in(parent), set(parent.iterdir())
    if resume and study.places.source == str(parent / tasks_folder.CONFIG) and not study.overrides:
        begun = {task: folder / run_folder.CONFIG for task, folder in folders.items()}
        configs |= {
            task: load_study(path).space.fixed_config() for task, path in begun.items() if path.is_file()
        }
    try:
        with contextlib.ExitStack() as held:
            plans = [
                replace(held.enter_context(planned_run(study, config, folders[task], resume)), task=task)
                for task, config in configs.items()
            ]
            if not before:
                bundle = collect_bundle(study.space.document, study.workdir)
                comments = ["The config of the runs in this folder."]
                write_document(parent / tasks_folder.CONFIG, study.space.document, comments, bundle)
            yield plans
    finally:
        if not before and not any(folder.exists() for folder in folders.values()):
            # Nothing was learnt, and the same --out should work once the fault is mended.
            (parent / tasks_folder.CONFIG).unlink(missing_ok=True)
            for copy in parent.glob("tasks_files-*"):
                shutil.rmtree(copy)
            if is_new:
                parent.rmdir()


@contextlib.contextmanager
def planned_run(study: StudyFile, config: Config, out: Path | None, resume: bool) -> Iterator[PlannedRun]:
    """Holds the folder against other `tune train` commands, and removes a new one that stayed empty."""
    is_new = out is None or not out.exists()
    folder = _make_folder(config, out)
    checkpoint_seconds = study.space.settings.budget.checkpoint_seconds
    try:
        with _locked(folder) as lock:
            if resume and run_folder.read_summary(folder):
                own = _study_to_resume(folder, config)
                yield PlannedRun(
                    own, own.space.fixed_config(), folder, checkpoint_seconds, lock, resuming=True
                )
            elif resume and not run_folder.is_unused(folder):
                raise InputError(f"{folder} holds no run to resume: it has no {run_folder.SUMMARY}.")
            else:
                _require_unused(folder)
                yield PlannedRun(study, config, folder, checkpoint_seconds, lock)
    finally:
        if is_new:
            with contextlib.suppress(OSError):  # It is not empty.
                folder.rmdir()


def _make_folder(config: Config, out: Path | None) -> Path:
    try:
        if out is None:
            return _make_numbered_folder(
                as_file_name(re.split(r"[.:/]", config.method.removesuffix(".py"))[-1].lower())
            )
        out.mkdir(parents=True, exist_ok=True)
        return out
    except FileExistsError as error:
        raise InputError(f"{error.filename} is a file, and a run needs a folder there.") from error
    except OSError as error:
        raise InputError(f"Cannot make the folder {error.filename}: {error.strerror}.") from error


def _make_numbered_folder(stem: str) -> Path:
    DEFAULT_PARENT.mkdir(exist_ok=True)
    taken = (re.fullmatch(rf"{re.escape(stem)}_(\d+)", path.name) for path in DEFAULT_PARENT.iterdir())
    numbers = itertools.count(max((int(match[1]) for match in taken if match), default=0) + 1)
    while True:
        folder = DEFAULT_PARENT / f"{stem}_{next(numbers)}"
        with contextlib.suppress(FileExistsError):  # another command was quicker
            folder.mkdir()
            return folder


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[int]:
    """The run's supervisor is handed the lock, so it holds even if the command itself is killed.

    It is on a file, since NFS does not pass a folder's lock on to other machines.
    """
    path, handles = folder.absolute() / run_folder.LOCK, list[int]()
    try:
        held = filelock.FileLock(path, on_acquired=handles.append).acquire(blocking=False)
    except filelock.Timeout as error:
        raise TuneError(f"Another `tune train` is writing to {folder}.") from error
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
    with held:
        try:
            yield handles[0]
        finally:
            path.unlink(missing_ok=True)


def _require_unused(folder: Path) -> None:
    if run_folder.read_summary(folder).get("finished") is False:
        raise InputError(
            f"{folder} holds an unfinished run. Go on with `{resume_command(folder)}`, or choose another folder."
        )
    run_folder.require_unused(folder)


def _study_to_resume(folder: Path, asked: Config) -> StudyFile:
    run_folder.require_run_folder(folder)
    own = load_study(folder / run_folder.CONFIG)
    config = own.space.fixed_config()
    # A file of an earlier format matches only as it was written, and one that was retyped only as it reads.
    written = [fingerprint(own.layers[0]), fingerprint(config.to_document())]
    started_with = run_folder.read_summary(folder).get("fingerprints", written)
    if not set(written) & set(started_with):
        raise InputError(
            f"{folder / run_folder.CONFIG} has been edited since the run began, so it cannot be resumed. "
            "Undo the edit, or start a new run with `init_from`."
        )
    if asked != config and fingerprint(asked.to_document()) not in started_with:
        raise InputError(
            f"{folder} was started with another config. Go on with it unchanged, by `{resume_command(folder)}`, "
            "or choose another folder."
        )
    return own
