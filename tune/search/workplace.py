"""What a worker keeps for each study that it serves."""

import tempfile
from pathlib import Path

import optuna

from tune.search.options import make_pruner
from tune.search.sampling import Drawer
from tune.spec.errors import TuneError
from tune.storage.database import Database
from tune.storage.studies import StoredStudy, stored_bundle


class Workplace:
    """The study's unpacked files and its cached Optuna trials, which take seconds to load afresh."""

    def __init__(self, db: Database, study: StoredStudy) -> None:
        self.db = db
        self.drawer = Drawer(study.space)
        self.pruner = make_pruner(study.space.settings)
        self._optuna_studies: dict[str, optuna.Study] = {}
        try:
            self._folder = tempfile.TemporaryDirectory(prefix="tune-files-")
            self.workdir = stored_bundle(db, study).workdir_under(Path(self._folder.name))
        except OSError as error:
            raise TuneError(f"Cannot unpack the study's files: {error}") from error

    def optuna_study(self, name: str) -> optuna.Study:
        if name not in self._optuna_studies:
            with self.db.reading():
                self._optuna_studies[name] = optuna.load_study(study_name=name, storage=self.db.optuna)
        return self._optuna_studies[name]

    def close(self) -> None:
        self._folder.cleanup()
