"""Take a study's results out of the database: configs, agents and the report."""

import functools
import logging
import tempfile
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from tune.api import PathLike
from tune.api.agents import load_agent
from tune.api.arguments import one_of, whole_number
from tune.core.errors import InputError
from tune.core.privacy import make_private_folder
from tune.results import earlier_exports, export, holdout_exports
from tune.results.export import Choice, Export
from tune.runtime.python_export import python_script
from tune.storage import studies
from tune.storage.database import Database
from tune.storage.folders import outputs, run_folder, tasks_folder
from tune.storage.folders.writing import document_yaml, files_beside
from tune.storage.url import DEFAULT_SQLITE
from tune.study.space import read_config
from tune.study.yaml_io import parse_yaml
from tune.trainers.sb3.config import of_an_env

if TYPE_CHECKING:
    from tune.trainers.sb3.agents.agent import Agent

log = logging.getLogger("tune")
Format = Literal["tune", "zoo", "python"]


def _is_baseline(trial: int | None, baseline: bool) -> bool:
    if baseline and trial is not None:
        raise InputError("Give either --trial or --baseline, not both.")
    return baseline


def _kind_of(format: Format) -> outputs.Kind:
    return outputs.ZOO_EXPORT if format == "zoo" else outputs.EXPORT


class Exports:
    """The part of `Study` that writes files."""

    def __init__(self, db: Database, name: str) -> None:
        self.name = name
        self._db = db
        weakref.finalize(self, db.close)

    def _stored(self) -> studies.StoredStudy:
        return studies.require_study(self._db, self.name)

    def _choose(self, study: studies.StoredStudy, trial: int | None) -> Choice:
        return export.choose_trial(
            self._db, study, None if trial is None else whole_number("trial", trial, 0)
        )

    def _export(self, trial: int | None, task: str | None, baseline: bool) -> Export:
        study = self._stored()
        if _is_baseline(trial, baseline):
            return holdout_exports.export_baseline(self._db, study, task)
        return export.export_config(self._db, study, self._choose(study, trial), task)

    def best_config(
        self, trial: int | None = None, task: str | None = None, baseline: bool = False
    ) -> dict[str, Any]:
        """The resolved config of the confirmed winner, else of the best trial, unless another is asked for."""
        return self._export(trial, task, baseline).document

    def export(
        self,
        path: PathLike,
        trial: int | None = None,
        format: Format = "tune",
        task: str | None = None,
        baseline: bool = False,
    ) -> str:
        """Write `best_config` as `tune`, `zoo` or `python`, and return whose it is."""
        chosen, file = self._export(trial, task, baseline), Path(path)
        is_known = functools.cache(functools.partial(self._is_earlier_export, file))
        outputs.require_room(file, outputs.EXPORT, is_known)  # before its files are put beside it
        outputs.write(file, _kind_of(format), self._as_text(chosen, format, file).encode(), is_known)
        return chosen.description

    def _is_earlier_export(self, file: Path, content: bytes) -> bool:
        def as_zoo(document: dict[str, Any]) -> dict[str, Any]:
            entry: dict[str, Any] = parse_yaml(self._as_zoo(Export(document, "", [], False), None), "").data
            return entry

        in_run_folder = file.name == tasks_folder.CONFIG or file.with_name(run_folder.SUMMARY).exists()
        is_part_of_run = in_run_folder and file.name in (run_folder.CONFIG, tasks_folder.CONFIG)
        return not is_part_of_run and earlier_exports.is_unedited(self._db, content, as_zoo)

    def export_text(
        self,
        trial: int | None = None,
        format: Format = "tune",
        task: str | None = None,
        baseline: bool = False,
    ) -> str:
        """The text of `export`. The study's own code and data, if it has any, are unpacked under .tune/."""
        chosen = self._export(trial, task, baseline)
        text = _kind_of(format).with_checksum(self._as_text(chosen, format, None).encode()).decode()
        log.info("This is %s.", chosen.description)
        return text

    def _as_text(self, chosen: Export, format: Format, file: Path | None) -> str:
        if one_of("format", format, get_args(Format)) == "zoo":
            return self._as_zoo(chosen, file)

        def unpack() -> str | None:
            if file:
                return files_beside(file, studies.stored_bundle(self._db, self._stored()))
            workdir = self._unpacked(". With -o they go beside the export")
            return str(workdir) if workdir else None

        if format == "python":
            return python_script(self._db, self._stored(), chosen, unpack)
        return document_yaml(chosen.document, chosen.comments, unpack())

    def _as_zoo(self, chosen: Export, file: Path | None) -> str:
        from tune.trainers.sb3.zoo.to_zoo import zoo_yaml

        if "tasks" in chosen.document:
            raise InputError(
                "An entry of RL Zoo's is for one env. Choose one of the study's tasks with --task."
            )
        config = of_an_env(read_config(chosen.document))
        return zoo_yaml(config, chosen.facts, file, self._unpacked(", where Zoo has to run"))

    def _unpacked(self, use: str) -> Path | None:
        bundle, own = studies.stored_bundle(self._db, self._stored()), DEFAULT_SQLITE.parent.resolve()
        if not bundle.manifest.hashes:
            return None
        make_private_folder(own)
        workdir = bundle.unpack(own / "files" / bundle.manifest.digest[:16])
        log.info("The study's files are in %s%s.", workdir, use)
        return workdir

    def export_model(
        self, folder: PathLike, trial: int | None = None, task: str | None = None, baseline: bool = False
    ) -> str:
        """Write the stored agent as a run folder, or one for each task. Returns which run trained it."""
        study = self._stored()
        if _is_baseline(trial, baseline):
            return holdout_exports.write_baseline_agents(self._db, study, Path(folder), task)
        return export.write_agents(self._db, study, self._choose(study, trial), Path(folder), task)

    def export_runs(self, folder: PathLike) -> list[Path]:
        """Write every holdout and baseline run as a run folder inside `folder`, for `tune.report`."""
        return holdout_exports.write_runs(self._db, self._stored(), Path(folder))

    def load_agent(self, trial: int | None = None, task: str | None = None) -> "Agent":
        """The stored agent of the winner, or of another trial."""
        tasks = self._stored().space.tasks
        if task is None and len(tasks.names) > 1:
            raise InputError(f"{self.name} has an agent for each task. Give task= one of {tasks.names}.")
        folder = tempfile.TemporaryDirectory(prefix="tune-agent-")
        self.export_model(folder.name, trial, task or tasks.names[0])
        agent = load_agent(folder.name)
        weakref.finalize(agent, folder.cleanup)  # its env may read the study's files at any time
        return agent

    def report(self, path: PathLike = "report.html") -> Path:
        """Write one self-contained web page on the result."""
        from tune.web.report.page import study_page  # imports plotly

        outputs.write(Path(path), outputs.PAGE, study_page(self._db, self._stored()))
        return Path(path)
