"""Train one config into a run folder, writing it as training goes."""

import contextlib
import functools
import os
import shutil
from collections.abc import Callable

from tune.core.errors import TuneError
from tune.core.machine import library_versions
from tune.core.messages import FolderJob, Message, Notice, Resolved
from tune.core.records import Evaluation, RunResult
from tune.core.user_code import inside
from tune.storage.folders import checkpoints, run_folder
from tune.storage.folders.folder_plan import CHECKPOINT, TENSORBOARD, fingerprint
from tune.storage.folders.run_folder import Files
from tune.storage.folders.writing import document_yaml, files_beside, versions_comment
from tune.study.bundling import collect_bundle
from tune.trainers.sb3 import continuing
from tune.trainers.sb3.config import SB3Config
from tune.trainers.sb3.loop import Paused, TrainingRun
from tune.trainers.sb3.pace import with_plain_timesteps


class FolderTraining:
    def __init__(self, job: FolderJob[SB3Config], emit: Callable[[Message], None]) -> None:
        os.environ["TUNE_WORKER_INDEX"] = str(job.index)
        self._job = job
        self._emit = emit
        self._folder = job.folder
        self._written: Files = {}
        checkpoint, logs = self._folder / CHECKPOINT, self._folder / TENSORBOARD
        if job.going_on:
            continuing.write_first_checkpoint(checkpoint, job.going_on)
        try:
            self.run = TrainingRun(
                job.config,
                self._on_message,
                checkpoint if checkpoint.is_file() else None,
                job.checkpoint_seconds,
                logs if job.tensorboard or logs.is_dir() else None,
                self._save_checkpoint,
            )
        except checkpoints.DamagedCheckpoint as error:
            raise TuneError(
                f"its {CHECKPOINT} is damaged. Remove it to train again from the start"
            ) from error

    def train(self) -> RunResult:
        try:
            with inside(self._job.workdir):
                self.run.config = self._settled_config()
                with self.run:
                    self._begin()
                    self.run.train()
                    self._write(self.run.files())
        except Paused:
            return RunResult("interrupted")
        except (Exception, SystemExit):
            self._clear_if_nothing_learnt()
            raise
        (self._folder / CHECKPOINT).unlink(missing_ok=True)
        return RunResult("completed")

    def _settled_config(self) -> SB3Config:
        config, source = self._job.config, self._job.going_on
        return continuing.config_going_on(config, source) if source else with_plain_timesteps(config)

    def _begin(self) -> None:
        job, run = self._job, self.run
        started_with = [fingerprint(each.to_document()) for each in (job.config, run.config)]
        earlier = run_folder.read_summary(self._folder)
        run.record.notes["fingerprints"] = earlier.get("fingerprints", started_with)
        if seconds := earlier.get("train_seconds", job.config.budget.train_seconds):
            run.record.notes["train_seconds"] = seconds  # the config holds only the steps that they gave
        if not job.resuming or job.config.evaluation != run.config.evaluation:
            self._write_config()
        for line in continuing.describe(run.config, job.going_on) if job.going_on else ():
            self._on_message(Notice(line))

    def _write_config(self) -> None:
        """At the start, and again whenever the other way of acting takes the lead."""
        job, run = self._job, self.run
        origin = f", from step {job.going_on.done:,} of an earlier run" if job.going_on else ""
        comments = [
            f"The config that this run was trained with{origin}.",
            versions_comment(library_versions()),
        ]
        known = run.record.notes["fingerprints"]
        known += {fingerprint(run.config.to_document())} - {*known}
        text = document_yaml(run.config.to_document(), comments, self._frozen_files)
        run_folder.write_atomically(self._folder / run_folder.CONFIG, text.encode())
        if len(run.record.evaluations) < run.config.evaluation.count:  # The last waits for the final agent.
            self._write(run.record.files(run.resolved))

    @functools.cached_property
    def _frozen_files(self) -> str | None:
        """They are copied once, since the user may edit the originals while the run goes on."""
        bundle = collect_bundle(self.run.config.to_document(), self._job.workdir)
        return files_beside(self._folder / run_folder.CONFIG, bundle)

    def _save_checkpoint(self) -> None:
        """One file, so that a kill at any moment leaves a model with its own statistics and replay buffer."""
        self.run.write_checkpoint(self._folder / CHECKPOINT)
        self._write(self.run.files())

    def _on_message(self, message: Message) -> None:
        if isinstance(message, Resolved) and "fingerprints" in self.run.record.notes:
            self._write_config()
            message = Notice(f"adjusted {message.adjustments[-1]}")
        # The last evaluation marks the run as finished, so it waits for the final agent.
        if (
            isinstance(message, Evaluation)
            and not message.replayed
            and message.number < self.run.config.evaluation.count
        ):
            self._write(self.run.record.files(self.run.resolved))
        with contextlib.suppress(ConnectionError):  # the caller was killed, and the supervisor pauses us
            self._emit(message)

    def _write(self, files: Files) -> None:
        """The summary goes last, so that it never tells of an agent that is not there yet."""
        for name in sorted(files, key=lambda name: name == run_folder.SUMMARY):
            if files[name] is not self._written.get(name):
                run_folder.write_atomically(self._folder / name, files[name])
        self._written = dict(self.run.record.best_agent)

    def _clear_if_nothing_learnt(self) -> None:
        """So that the same --out works once the fault is mended."""
        if (
            self._job.resuming
            or self.run.record.evaluations
            or (self._folder / run_folder.FINAL_MODEL).exists()
        ):
            return
        for name in (CHECKPOINT, run_folder.SUMMARY, run_folder.EVALUATIONS, run_folder.CONFIG):
            (self._folder / name).unlink(missing_ok=True)
        for folder in (*self._folder.glob(TENSORBOARD), *self._folder.glob("files-*")):
            shutil.rmtree(folder)
