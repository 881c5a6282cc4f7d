"""Take a study's results out of the database: configs, agents and the report."""

import logging
import tempfile
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tune.api import PathLike, outputs
from tune.api.agents import load_agent
from tune.api.arguments import whole_number
from tune.core.errors import InputError
from tune.results import export
from tune.results.export import Choice, Export
from tune.storage import studies
from tune.storage.database import Database
from tune.storage.folders.run_folder import write_atomically
from tune.storage.folders.writing import document_yaml, write_document
from tune.storage.url import DEFAULT_SQLITE
from tune.study.space import read_config
from tune.trainers.sb3.config import of_an_env

if TYPE_CHECKING:
    from tune.trainers.sb3.agents.agent import Agent

log = logging.getLogger("tune")
Format = Literal["tune", "zoo"]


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

    def _export(self, trial: int | None, task: str | None) -> Export:
        study = self._stored()
        return export.export_config(self._db, study, self._choose(study, trial), task)

    def best_config(self, trial: int | None = None, task: str | None = None) -> dict[str, Any]:
        """The resolved config of the confirmed winner, else of the best trial, or of the given trial."""
        return self._export(trial, task).document

    def export(
        self, path: PathLike, trial: int | None = None, format: Format = "tune", task: str | None = None
    ) -> str:
        """Write that config as YAML, and return which trial it is."""
        chosen, file = self._export(trial, task), Path(path)
        outputs.require_room_for_export(file)
        if format == "tune":
            write_document(
                file, chosen.document, chosen.comments, studies.stored_bundle(self._db, self._stored())
            )
        else:
            write_atomically(file, self._as_yaml(chosen, format, file).encode())
        return chosen.description

    def export_text(self, trial: int | None = None, format: Format = "tune", task: str | None = None) -> str:
        """That YAML itself. The study's own code and data, if it has any, are unpacked under .tune/."""
        chosen = self._export(trial, task)
        text = self._as_yaml(chosen, format, None)
        log.info("This is %s.", chosen.description)
        return text

    def _as_yaml(self, chosen: Export, format: Format, file: Path | None) -> str:
        if format not in ("tune", "zoo"):
            raise InputError(f"format must be 'tune' or 'zoo', not {format!r}.")
        if format == "zoo" and "tasks" in chosen.document:
            raise InputError(
                "An entry of RL Zoo's is for one env. Choose one of the study's tasks with --task."
            )
        bundle, workdir = studies.stored_bundle(self._db, self._stored()), None
        if bundle.manifest.hashes:
            workdir = bundle.unpack(DEFAULT_SQLITE.parent.resolve() / "files" / bundle.manifest.digest[:16])
            use = ", where Zoo has to run" if format == "zoo" else ". With -o they go beside the export"
            log.info("The study's files are in %s%s.", workdir, use)
        if format == "tune":
            return document_yaml(chosen.document, chosen.comments, str(workdir) if workdir else None)
        from tune.trainers.sb3.zoo.to_zoo import zoo_yaml

        return zoo_yaml(of_an_env(read_config(chosen.document)), chosen.facts, file, workdir)

    def export_model(self, folder: PathLike, trial: int | None = None, task: str | None = None) -> str:
        """Write that config's stored agent as a run folder, or one for each task. Returns which run trained it."""
        study = self._stored()
        return export.write_agents(self._db, study, self._choose(study, trial), Path(folder), task)

    def load_agent(self, trial: int | None = None, task: str | None = None) -> "Agent":
        """That config's stored agent."""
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
        from tune.web.report import write_report  # imports plotly

        outputs.require_room_for_report(Path(path))
        write_report(self._db, self._stored(), Path(path))
        return Path(path)
