"""Agents, videos and checkpoints, stored in the database so that workers need no shared disk."""

import io
import json
import uuid
from typing import BinaryIO, Literal

from optuna.artifacts.exceptions import ArtifactNotFound
from sqlalchemy import ColumnElement, select

from tune.errors import TuneError
from tune.storage import runs, tables
from tune.storage.database import Database

MAX_BYTES = 256 * 1024 * 1024
Kind = Literal["agent", "video", "checkpoint"]
# Kinds that are Optuna artifacts too, with their file name and type.
_SHOWN = {"agent": ("agent.zip", "application/zip"), "video": ("agent.mp4", "video/mp4")}
_ATTRIBUTE_PREFIX = "artifacts:"
column = tables.artifacts.c


class ArtifactStore:
    """The reading side of Optuna's artifact store, for the dashboard and `optuna.artifacts`."""

    def __init__(self, db: Database) -> None:
        self.db = db

    def open_reader(self, artifact_id: str) -> BinaryIO:
        content = _content(self.db, column.id == artifact_id, column.kind.in_(_SHOWN))
        if content is None:
            raise ArtifactNotFound(artifact_id)
        return io.BytesIO(content)

    def write(self, artifact_id: str, content_body: BinaryIO) -> None:
        raise TuneError("Only workers add artifacts, so that their total size stays bounded.")

    def remove(self, artifact_id: str) -> None:
        _remove(self.db, column.id == artifact_id)


def save(db: Database, run: runs.Run, kind: Kind, content: bytes) -> None:
    """Replaces the slot's earlier one. Does nothing once the run has ended."""
    if len(content) > MAX_BYTES:
        raise TuneError(f"it takes {len(content) >> 20} MB, past the limit of {MAX_BYTES >> 20} MB")
    artifact_id = str(uuid.uuid4())
    with db.transaction() as connection:
        if not runs.lock_if_open(db, run):
            return
        _remove(db, _of_slot(run), column.kind == kind)
        connection.execute(
            tables.artifacts.insert(),
            {"id": artifact_id, "study_id": run.study_id, "run_id": run.id, "kind": kind, "content": content},
        )
        if kind in _SHOWN:
            filename, mimetype = _SHOWN[kind]
            meta = {"artifact_id": artifact_id, "filename": filename, "mimetype": mimetype, "encoding": None}
            db.optuna.set_trial_system_attr(run.trial_id, _ATTRIBUTE_PREFIX + artifact_id, json.dumps(meta))


def load(db: Database, run: runs.Run, kind: Kind) -> bytes | None:
    """A checkpoint may come from an earlier run of the same slot."""
    owner = _of_slot(run) if kind == "checkpoint" else column.run_id == run.id
    return _content(db, owner, column.kind == kind)


def ended_holders(db: Database, study_id: int) -> set[int]:
    """The ids of the ended runs that have an agent or a video."""
    query = select(column.run_id).join(tables.runs, runs.column.id == column.run_id)
    with db.reading() as connection:
        conditions = (column.study_id == study_id, column.kind.in_(_SHOWN), runs.column.outcome.is_not(None))
        return set(connection.scalars(query.where(*conditions)))


def remove_agents(db: Database, run_ids: set[int]) -> None:
    if run_ids:
        _remove(db, column.run_id.in_(run_ids), column.kind.in_(_SHOWN))


def remove_spent_checkpoints(db: Database, study_id: int) -> None:
    run, other = runs.column, tables.runs.alias().c
    settled = select(run.id).where(
        run.id == column.run_id,
        (other.study_id == run.study_id) & (other.phase == run.phase) & (other.slot == run.slot),
        other.outcome.in_(runs.COUNTED),
    )
    _remove(db, column.study_id == study_id, column.kind == "checkpoint", settled.exists())


def _of_slot(run: runs.Run) -> ColumnElement[bool]:
    same_slot = select(runs.column.id).where(
        runs.of_phase(run.study_id, run.phase), runs.column.slot == run.slot
    )
    return column.run_id.in_(same_slot)


def _content(db: Database, *conditions: ColumnElement[bool]) -> bytes | None:
    with db.reading() as connection:
        content: bytes | None = connection.scalar(select(column.content).where(*conditions))
    return content


def _remove(db: Database, *conditions: ColumnElement[bool]) -> None:
    attributes = tables.optuna_system_attributes
    with db.transaction() as connection:
        removal = tables.artifacts.delete().where(*conditions).returning(column.id, column.run_id)
        for artifact_id, run_id in connection.execute(removal).all():
            # Optuna has no call that takes an artifact off a finished trial.
            trial_id = select(runs.column.trial_id).where(runs.column.id == run_id).scalar_subquery()
            connection.execute(
                attributes.delete().where(
                    attributes.c.trial_id == trial_id, attributes.c.key == _ATTRIBUTE_PREFIX + artifact_id
                )
            )
