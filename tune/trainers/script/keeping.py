"""Run a script for a study or into a run folder, and keep what it leaves."""

import dataclasses
import os
import shutil
import threading
from pathlib import Path

from tune.core.errors import TuneError
from tune.core.machine import on_stop
from tune.core.messages import Emit, FolderJob, Message, Notice, Output, Resolved
from tune.core.records import Evaluation, RunResult, RunSpec
from tune.core.versions import installed_versions
from tune.storage.folders import run_folder
from tune.storage.folders.folder_plan import CURVE
from tune.storage.folders.run_folder import Files
from tune.storage.folders.run_record import RunRecord
from tune.storage.folders.writing import versions_comment, write_config
from tune.study.bundling import collect_bundle
from tune.trainers.script.config import ScriptConfig
from tune.trainers.script.running import ScriptRun
from tune.trainers.script.sources import remembered
from tune.trainers.script.workspace import MAX_LEFT_BYTES, WORK

OUTPUT = "output.log"
_RUNNING = "running"
_RESERVED = (run_folder.CONFIG, run_folder.SUMMARY, run_folder.EVALUATIONS, CURVE, OUTPUT, WORK, _RUNNING)


def train_for_study(job: RunSpec[ScriptConfig], emit: Emit) -> RunResult:
    sources = remembered(job.config.to_document(), job.workdir, job.outbox.parent)
    run = ScriptRun(job.config, job.workdir, job.outbox / _RUNNING, emit, sources)
    emit(Resolved(job.config, None, []))

    def ignores_its_length() -> bool:
        """Only a call shows what a function names."""
        return job.config._has_other_length and "call" in run.uses and "timesteps" not in run.uses

    try:
        ended = run.carry_out(ignores_its_length)
    finally:
        emit(Output(run.last_lines()))
        if job.tensorboard:
            for path in run.events.files:
                (target := job.tensorboard / path.parent.name).mkdir(parents=True, exist_ok=True)
                shutil.copy(path, target)
    if ignores_its_length():
        return RunResult(
            "crashed", "confirm.timesteps cannot apply: the function has no argument `timesteps`"
        )
    record = _record(run)
    if ended.outcome != "completed" or not record.feasible_rewards:
        return ended
    if job.holdout:  # The script scores itself, so what is new in a holdout run is its seed.
        settings = job.config.evaluation
        feasible = [each for each in record.evaluations if each.is_feasible(settings)]
        best = feasible[settings.objective.best_index(record.feasible_rewards, None)]
        metrics = (best if settings.score == "best" else feasible[-1]).metrics
        score = settings.objective.as_score(record.cost)
        ended = dataclasses.replace(ended, holdout_score=score, holdout_metrics=metrics)
    if job.keep_below_cost is not None and record.cost <= job.keep_below_cost:
        try:
            return dataclasses.replace(ended, agent=_packed(run, job.outbox / "agent.zip", emit))
        except (TuneError, OSError) as error:  # An artifact must never cost the result.
            emit(Notice(f"The run's files were not saved: {error}"))
    return ended


def _packed(run: ScriptRun, path: Path, emit: Emit) -> Path:
    files = _saved(run)
    if not files:  # A script that knows nothing of {out} saves its model somewhere below its working folder.
        files = run.workspace.left()
        if sum(file.stat().st_size for file in files.values()) > MAX_LEFT_BYTES:
            emit(
                Notice(f"Its files pass {MAX_LEFT_BYTES >> 20} MB, and are kept only if they are in {{out}}.")
            )
            files = {}
    with (
        run_folder.writing_atomically(path) as opened,
        run_folder.new_archive(opened, _own_files(run, True)) as archive,
    ):
        for name, file in files.items():
            archive.write(file, name)
    return path


def train_into_folder(job: FolderJob[ScriptConfig], emit: Emit) -> RunResult:
    stopped, folder = threading.Event(), job.folder
    on_stop(stopped.set)

    def write(finished: bool) -> None:
        for name, content in _own_files(run, finished).items():
            run_folder.write_atomically(folder / name, content)

    def on_message(message: Message) -> None:
        if isinstance(message, Evaluation) and message.number <= job.config.evaluation.count:
            write(finished=False)
        try:
            emit(message)
        except ConnectionError:  # The caller was killed.
            stopped.set()

    shutil.rmtree(folder / _RUNNING, ignore_errors=True)  # A run that was killed has left it.
    run = ScriptRun(job.config, job.workdir, folder / _RUNNING, on_message)
    on_message(Resolved(job.config, None, []))
    if not job.resuming:
        comments = [
            "The config that this run was trained with.",
            versions_comment(installed_versions(["rl-tune"])),
        ]
        bundle = collect_bundle(job.config.to_document(), job.workdir)
        write_config(folder / run_folder.CONFIG, job.config, comments, bundle)
    write(finished=False)
    ended = run.carry_out(stopped.is_set)
    if run.curve.values or job.resuming or ended.outcome == "interrupted":
        for name, file in (_saved(run) | run.workspace.left()).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (shutil.copy if file.is_symlink() else shutil.move)(file, folder / name)
        write(finished=ended.outcome == "completed")
    else:  # The same --out should work once the fault is mended.
        for name in (*_own_files(run, finished=False), run_folder.CONFIG):
            (folder / name).unlink()
        for copy in folder.glob("files-*"):
            shutil.rmtree(copy)
    shutil.rmtree(folder / _RUNNING, ignore_errors=True)
    return ended


def _saved(run: ScriptRun) -> dict[str, Path]:
    files = run.workspace.saved()
    clashes = any(name.partition("/")[0] in _RESERVED for name in files)
    return {f"out/{name}": file for name, file in files.items()} if clashes else files


def _record(run: ScriptRun) -> RunRecord:
    times = os.times()
    seconds = times.children_user + times.children_system
    return RunRecord(run.config.evaluation, run.curve.points, train_cpu_seconds=seconds)


def _own_files(run: ScriptRun, finished: bool) -> Files:
    record = _record(run)
    record.notes |= {"finished": finished, "versions": installed_versions(["rl-tune"])}
    return {OUTPUT: run.log.content()} | record.files(Resolved(run.config, None, []))
