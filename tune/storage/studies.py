"""Stored studies: our row, the Optuna studies that belong to it, and its files."""

import dataclasses
from functools import cached_property
from typing import Any, Literal

from optuna.study import StudyDirection
from sqlalchemy import Select, select

from tune.config.files.bundling import Bundle, Manifest
from tune.config.space import SearchSpace
from tune.errors import InputError, nearest
from tune.storage import tables
from tune.storage.database import Database

State = Literal["running", "finished", "stopped", "halted"]
CONFIRMATION_SUFFIX = " (confirmation)"
MAX_NAME_LENGTH = 200


class StudyNotFound(InputError):
    pass


@dataclasses.dataclass(frozen=True)
class StoredStudy:
    id: int
    name: str
    optuna_id: int
    document: dict[str, Any]
    manifest: dict[str, Any]
    versions: dict[str, str]
    queue: list[dict[str, Any]]
    state: State
    reason: str | None
    search_closed: bool
    confirm_runs: int | None
    winner: int | None
    crashes_after: int
    created_at: float
    claimed_at: float

    @cached_property
    def space(self) -> SearchSpace:
        return SearchSpace(self.document)

    @property
    def confirmation_name(self) -> str:
        return self.name + CONFIRMATION_SUFFIX


def check_name(name: str) -> None:
    if not name.strip() or len(name) > MAX_NAME_LENGTH or not name.isprintable():
        raise InputError(f"A study's name is 1 to {MAX_NAME_LENGTH} printable characters, not {name[:60]!r}.")
    if name.endswith(CONFIRMATION_SUFFIX):
        raise InputError(f"Names that end in {CONFIRMATION_SUFFIX!r} are kept for confirmation runs.")


def _live_studies() -> Select[Any]:
    """Any Optuna client can delete a study, which leaves our row behind."""
    ours, theirs = tables.studies, tables.optuna_studies
    alive = select(theirs).where(theirs.c.study_id == ours.c.optuna_id, theirs.c.study_name == ours.c.name)
    return select(ours).where(alive.exists())


def list_studies(db: Database, state: State | None = None) -> list[StoredStudy]:
    query = _live_studies().order_by(tables.studies.c.id)
    with db.reading() as connection:
        rows = connection.execute(query.where(tables.studies.c.state == state) if state else query)
        return [StoredStudy(**row) for row in rows.mappings()]


def find_study(db: Database, name_or_id: str | int, lock: bool = False) -> StoredStudy | None:
    """With `lock`, inside a transaction, nobody else can claim from the study or change it."""
    if isinstance(name_or_id, str) and not name_or_id.isprintable():
        return None
    key = tables.studies.c.name if isinstance(name_or_id, str) else tables.studies.c.id
    query = _live_studies().where(key == name_or_id)
    with db.reading() as connection:
        # key_share makes it FOR NO KEY UPDATE, which lets rows that refer to this one be inserted.
        row = connection.execute(query.with_for_update(key_share=True) if lock else query).mappings().first()
    return StoredStudy(**row) if row else None


def require_study(db: Database, name: str, lock: bool = False) -> StoredStudy:
    study = find_study(db, name, lock)
    if study is None:
        names = [known.name for known in list_studies(db)]
        hint = nearest(name, names) if names else "It has no studies: check --storage and TUNE_STORAGE."
        raise StudyNotFound(f"No study named {name!r} in {db.name}. {hint}")
    return study


def optuna_id_of(db: Database, name: str) -> int | None:
    theirs = tables.optuna_studies
    with db.reading() as connection:
        found: int | None = connection.scalar(select(theirs.c.study_id).where(theirs.c.study_name == name))
    return found


def create_optuna_study(db: Database, name: str, objective: str) -> int:
    optuna_id = db.optuna.create_new_study([StudyDirection.MINIMIZE], name)
    db.optuna.set_study_system_attr(optuna_id, "study:metric_names", [objective])
    return optuna_id


def create_study(db: Database, name: str, objective: str, bundle: Bundle, **values: Any) -> StoredStudy:
    with db.transaction() as connection:
        if optuna_id_of(db, name) is not None:
            raise InputError(f"{name!r} is an Optuna study that tune did not create. Choose another --name.")
        _delete_leftovers(db)
        inserted = connection.execute(
            tables.studies.insert().returning(tables.studies.c.id),
            values
            | {
                "name": name,
                "optuna_id": create_optuna_study(db, name, objective),
                "manifest": dataclasses.asdict(bundle.manifest),
                "state": "running",
                "created_at": connection.scalar(select(db.now())),
            },
        )
        study_id = inserted.scalar_one()
        for sha256 in set(bundle.manifest.hashes.values()):
            connection.execute(
                tables.files.insert().values(study_id=study_id, sha256=sha256, content=bundle.read(sha256))
            )
        return require_study(db, name)


def update_study(db: Database, study: StoredStudy, **values: Any) -> StoredStudy:
    with db.transaction() as connection:
        connection.execute(tables.studies.update().where(tables.studies.c.id == study.id).values(values))
    return dataclasses.replace(study, **values)


def delete_study(db: Database, study: StoredStudy) -> None:
    with db.transaction():
        find_study(db, study.id, lock=True)
        _delete(db, study)


def _delete(db: Database, study: StoredStudy) -> None:
    with db.transaction() as connection:
        connection.execute(tables.studies.delete().where(tables.studies.c.id == study.id))
        for name in (study.name, study.confirmation_name):
            optuna_id = optuna_id_of(db, name)
            if optuna_id is not None and (name != study.name or optuna_id == study.optuna_id):
                db.optuna.delete_study(optuna_id)


def _delete_leftovers(db: Database) -> None:
    alive = [study.id for study in list_studies(db)]
    with db.transaction() as connection:
        rows = connection.execute(select(tables.studies).where(tables.studies.c.id.not_in(alive)))
        for row in rows.mappings().all():
            _delete(db, StoredStudy(**row))


def stored_bundle(db: Database, study: StoredStudy) -> Bundle:
    def read(sha256: str) -> bytes:
        files = tables.files
        query = select(files.c.content).where(files.c.study_id == study.id, files.c.sha256 == sha256)
        with db.reading() as connection:
            return connection.scalar(query) or b""  # unpacking checks the hash

    return Bundle(Manifest(**study.manifest), read)
