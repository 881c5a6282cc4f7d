"""Train one config into a run folder, writing it as training goes."""

import shutil
from collections.abc import Callable

from tune.config.files.bundling import collect_bundle
from tune.config.files.writing import versions_comment, write_config
from tune.config.resolved import to_document
from tune.machine import library_versions
from tune.protocol import run_folder
from tune.protocol.folder_plan import CHECKPOINT, TENSORBOARD, PlannedRun, fingerprint
from tune.protocol.messages import Checkpoint, Ended, Evaluated, Message
from tune.protocol.run_folder import Files
from tune.training.faults import ending_for
from tune.training.loop import Paused, TrainingRun
from tune.training.user_code import inside


class FolderTraining:
    def __init__(self, plan: PlannedRun, emit: Callable[[Message], None], tensorboard: bool = False) -> None:
        self._plan = plan
        self._emit = emit
        self._folder = plan.folder.resolve()  # training runs in the study's folder
        self._written: Files = {}
        checkpoint = self._folder / CHECKPOINT
        self.run = TrainingRun(
            plan.config,
            self._on_message,
            checkpoint.read_bytes() if checkpoint.is_file() else None,
            plan.checkpoint_seconds,
            self._folder / TENSORBOARD if tensorboard or (self._folder / TENSORBOARD).is_dir() else None,
        )

    def train(self) -> Ended:
        try:
            with inside(self._plan.study.workdir), self.run:
                self._begin()
                self.run.train()
                self._write(self.run.files())
        except Paused:
            return Ended("interrupted")
        except (Exception, SystemExit) as error:
            self._clear_if_nothing_learnt()
            return ending_for(error)
        (self._folder / CHECKPOINT).unlink(missing_ok=True)
        return Ended("completed")

    def _begin(self) -> None:
        plan, run = self._plan, self.run
        started_with = [fingerprint(plan.config), fingerprint(run.config)]  # as given, and as resolved
        run.record.notes["fingerprints"] = run_folder.read_summary(self._folder).get(
            "fingerprints", started_with
        )
        if not plan.resuming:
            comments = ["The config that this run was trained with.", versions_comment(library_versions())]
            bundle = collect_bundle(to_document(run.config), plan.study.workdir)
            write_config(self._folder / run_folder.CONFIG, run.config, comments, bundle)
            self._write(run.record.files(run.resolved))

    def _on_message(self, message: Message) -> None:
        if isinstance(message, Checkpoint):
            # One file, so that a kill at any moment leaves a model with its own statistics and replay buffer.
            run_folder.write_atomically(self._folder / CHECKPOINT, message.data)
            self._write(self.run.files())
            return
        # The last evaluation marks the run as finished, so it waits for the final agent.
        if (
            isinstance(message, Evaluated)
            and not message.replayed
            and message.number < self.run.config.evaluation.count
        ):
            self._write(self.run.record.files(self.run.resolved))
        self._emit(message)

    def _write(self, files: Files) -> None:
        """The summary goes last, so that it never tells of an agent that is not there yet."""
        for name in sorted(files, key=lambda name: name == run_folder.SUMMARY):
            if files[name] is not self._written.get(name):
                run_folder.write_atomically(self._folder / name, files[name])
        self._written = dict(self.run.record.best_agent)

    def _clear_if_nothing_learnt(self) -> None:
        """So that the same --out works once the fault is mended."""
        if self._plan.resuming or self.run.record.evaluations or (self._folder / CHECKPOINT).exists():
            return
        for name in (run_folder.SUMMARY, run_folder.EVALUATIONS, run_folder.CONFIG):
            (self._folder / name).unlink(missing_ok=True)
        for folder in (*self._folder.glob(TENSORBOARD), *self._folder.glob("files-*")):
            shutil.rmtree(folder)
