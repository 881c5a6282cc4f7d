"""The reading side of Optuna's artifact store, for the dashboard and `optuna.artifacts`."""

from typing import BinaryIO

from tune.core.errors import TuneError
from tune.storage.artifacts import kept
from tune.storage.database import Database


class ArtifactStore:
    def __init__(self, db: Database) -> None:
        self.db = db

    def open_reader(self, artifact_id: str) -> BinaryIO:
        reader = kept.open_shown(self.db, artifact_id)
        if reader is None:
            from optuna.artifacts.exceptions import ArtifactNotFound  # imports boto3

            raise ArtifactNotFound(artifact_id)
        return reader

    def write(self, artifact_id: str, content_body: BinaryIO) -> None:
        raise TuneError("Only workers add artifacts, so that their total size stays bounded.")

    def remove(self, artifact_id: str) -> None:
        kept.remove_by_id(self.db, artifact_id)
