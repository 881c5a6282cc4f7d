"""Stored studies: our row, the Optuna studies that mirror it, and its files."""

import dataclasses
import json
import uuid
from functools import cached_property, lru_cache
from typing import Any

from sqlalchemy import select

from tune.core.errors import InputError, nearest
from tune.core.ledger import LifeCycle
from tune.core.text import printable
from tune.storage import attempts, tables
from tune.storage.artifacts import contents, files
from tune.storage.database import Database
from tune.storage.optuna import studies as optuna_studies
from tune.study.bundling import Bundle, Manifest
from tune.study.merging import merge_documents
from tune.study.space import SearchSpace

MAX_NAME_LENGTH = 200
column = tables.studies.c
# Any Optuna client can delete a study, which leaves our row behind.
_is_alive = optuna_studies.is_marked(column.optuna_id, column.token)


class StudyNotFound(InputError):
    pass


@dataclasses.dataclass(frozen=True)
class StoredStudy:
    """tables.py says what the fields hold."""

    id: int
    name: str
    token: str
    optuna_id: int
    confirmation_id: int | None
    document: dict[str, Any]
    defaults: dict[str, Any]
    written: list[Any] | None
    flagged: list[str] | None
    manifest: dict[str, Any]
    versions: dict[str, str]
    artifact_store: str | None
    queue: list[dict[str, Any]]
    warnings: list[dict[str, str]]
    confirm_every: int
    setup_seconds: float
    created_at: float
    claimed_at: float
    life: LifeCycle
    references: list[dict[str, Any]] | None = None
    memory: dict[str, int] | None = None

    @cached_property
    def space(self) -> SearchSpace:
        return self.space_of(self.document)

    def references_on(self, task: str | None) -> dict[str, Any] | None:
        return next((row for row in self.references or () if row["task"] == task), None)

    def space_of(self, document: dict[str, Any]) -> SearchSpace:
        """What a document means for this study: a default that has moved since its submission does not apply."""
        return _space(json.dumps(merge_documents(self.defaults, document)))


@lru_cache(maxsize=32)
def _space(document: str) -> SearchSpace:
    """A study's row is read again for each claim and each status, and seldom changes."""
    return SearchSpace(json.loads(document))


def _from_row(row: Any) -> StoredStudy:
    values = dict(row)
    life = LifeCycle(**{field.name: values.pop(field.name) for field in dataclasses.fields(LifeCycle)})
    return StoredStudy(**values, life=life)


def check_name(name: str) -> None:
    if not name.strip() or len(name) > MAX_NAME_LENGTH or printable(name) != name:
        raise InputError(f"A study's name is 1 to {MAX_NAME_LENGTH} printable characters, not {name[:60]!r}.")
    if name.endswith(" (confirmation)"):
        raise InputError("Names that end in ' (confirmation)' are kept for confirmation runs.")


def list_studies(db: Database, only_running: bool = False) -> list[StoredStudy]:
    running = [column.stage != "ended", column.pause.is_(None)] if only_running else []
    with db.reading() as connection:
        rows = connection.execute(select(tables.studies).where(_is_alive, *running).order_by(column.id))
        return [_from_row(row) for row in rows.mappings()]


def list_tokens(db: Database) -> set[str]:
    with db.reading() as connection:
        return set(connection.scalars(select(column.token)))


def find_study(
    db: Database, name_or_id: str | int, lock: bool = False, wait: bool = True
) -> StoredStudy | None:
    """With `lock`, inside a transaction, nobody else can start or end its attempts, or change it.

    Without `wait`, a study whose lock another holds is not found.
    """
    if isinstance(name_or_id, str) and printable(name_or_id) != name_or_id:
        return None
    query = select(tables.studies).where(
        _is_alive, (column.name if isinstance(name_or_id, str) else column.id) == name_or_id
    )
    # key_share makes it FOR NO KEY UPDATE, which lets rows that refer to this one be inserted.
    query = query.with_for_update(key_share=True, skip_locked=not wait) if lock else query
    with db.reading() as connection:
        row = connection.execute(query).mappings().first()
    return _from_row(row) if row else None


def require_study(db: Database, name: str, lock: bool = False) -> StoredStudy:
    study = find_study(db, name, lock)
    if study is None:
        names = [known.name for known in list_studies(db)]
        hint = nearest(name, names) if names else "It has no studies: check --storage and TUNE_STORAGE."
        raise StudyNotFound(f"No study named {name!r} in {db.name}. {hint}")
    return study


def create_study(
    db: Database,
    name: str,
    space: SearchSpace,
    manifest: Manifest,
    uploaded: files.UploadedFiles | None = None,
    **values: Any,
) -> StoredStudy:
    """Call it under the global lock."""
    with db.transaction() as connection:
        if optuna_studies.find_id(connection, name) is not None:
            raise InputError(f"{name!r} is an Optuna study that tune did not create. Choose another --name.")
        for leftover in connection.execute(select(tables.studies).where(~_is_alive)).mappings().all():
            _delete(db, _from_row(leftover))
        token = uuid.uuid4().hex
        optuna_id = optuna_studies.create(db, name, space.objective_name, token)
        optuna_studies.show_study_file(db, optuna_id, space.document)
        values |= {"name": name, "token": token, "optuna_id": optuna_id, "document": space.document}
        values |= {
            "manifest": dataclasses.asdict(manifest),
            "artifact_store": uploaded and uploaded.content.store,
        }
        insert = tables.studies.insert().values(created_at=db.now()).returning(column.id)
        study_id = connection.execute(insert, values).scalar_one()
        if uploaded:
            files.adopt(db, uploaded, study_id)
        return require_study(db, name)


def update_study(db: Database, study: StoredStudy, **values: Any) -> StoredStudy:
    """For anything but its life cycle."""
    updated = dataclasses.replace(study, **values)
    with db.transaction() as connection:
        connection.execute(tables.studies.update().where(column.id == study.id), values)
        if "document" in values:
            optuna_studies.show_study_file(db, study.optuna_id, updated.document)
    return updated


def add_warning(db: Database, study: StoredStudy, code: str, message: str) -> None:
    warning = {"code": code, "message": message}
    with db.transaction():
        if (locked := find_study(db, study.id, lock=True)) and warning not in locked.warnings:
            update_study(db, locked, warnings=[*locked.warnings, warning])


def write_life_cycle(db: Database, study: StoredStudy, life: LifeCycle) -> StoredStudy:
    with db.transaction() as connection:
        connection.execute(tables.studies.update().where(column.id == study.id), vars(life))
    return dataclasses.replace(study, life=life)


def note_claim(db: Database, study: StoredStudy) -> None:
    with db.transaction() as connection:
        connection.execute(tables.studies.update().where(column.id == study.id).values(claimed_at=db.now()))


def confirmation_id(db: Database, study: StoredStudy) -> int | None:
    """The Optuna study that mirrors the runs after the search, if there is one."""
    return study.confirmation_id if optuna_studies.is_ours(db, study.confirmation_id, study.token) else None


def ensure_confirmation_id(db: Database, study: StoredStudy) -> int:
    if (found := confirmation_id(db, study)) is None:
        name = optuna_studies.free_confirmation_name(db, study.name)
        found = optuna_studies.create(db, name, study.space.objective_name, study.token)
        update_study(db, study, confirmation_id=found)
    return found


def delete_study(db: Database, study: StoredStudy) -> None:
    with db.transaction():
        _delete(db, find_study(db, study.id, lock=True) or study)
    contents.remove_orphans(db, study.artifact_store)


def _delete(db: Database, study: StoredStudy) -> None:
    with db.transaction() as connection:
        attempts.lock_all_open(db, study.id)
        connection.execute(tables.studies.delete().where(column.token == study.token))
        for optuna_id in (study.optuna_id, study.confirmation_id):
            optuna_studies.delete(db, optuna_id, study.token)


def stored_bundle(db: Database, study: StoredStudy) -> Bundle:
    return files.stored_bundle(db, study.id, Manifest(**study.manifest))
