"""The bytes of artifacts and of studies' files, moved a piece at a time.

A content has its row before its first byte is written, and loses it after its last is removed. So whoever
dies, every byte in a store can be found. It counts only once a study has adopted it, whole. What is read is checked
against the digests that were taken as it was written.
"""

import contextlib
import dataclasses
import hashlib
import io
import logging
import time
import uuid
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement, select

from tune.core.errors import TuneError
from tune.storage import tables
from tune.storage.artifacts import stores
from tune.storage.artifacts.chunks import CHUNK_BYTES, ChunkStore, Insist
from tune.storage.artifacts.stores import Location, Store, StoreAway, StoreFailed
from tune.storage.database import Database
from tune.storage.outages import DatabaseAway

log = logging.getLogger("tune")
# An upload that belongs to no attempt shows that it lives this often, and is given up after the second.
TOUCH_SECONDS, ABANDONED_SECONDS = 10, 600
_DIGEST_BYTES = 32
# A dump keeps neither of these, and a failover keeps both.
_POSTGRES_IDENTITY = """
    SELECT system_identifier || '/' || oid FROM pg_control_system(), pg_database WHERE datname = current_database()
"""
column = tables.contents.c


class ContentGone(TuneError):
    pass


class ContentDamaged(TuneError):
    pass


@dataclasses.dataclass(frozen=True)
class Content:
    id: str
    store: Location
    size: int
    writer: str | None = None


def _store(db: Database, location: Location) -> Store:
    return stores.outside_store(location) if location else ChunkStore(db)


def _identity(db: Database) -> str:
    """What tells this database from a copy of it, which names the same files in the same store."""
    if db.is_sqlite:
        return f"inode {Path(str(db.url.database)).stat().st_ino}"
    with db.reading() as connection:
        return str(connection.exec_driver_sql(_POSTGRES_IDENTITY).scalar_one())


def _digests_of(piece: bytes) -> bytes:
    starts, view = range(0, len(piece), CHUNK_BYTES), memoryview(piece)
    return b"".join(hashlib.sha256(view[start : start + CHUNK_BYTES]).digest() for start in starts)


def _digested(pieces: Iterator[bytes], digests: bytearray) -> Iterator[bytes]:
    file = io.BufferedReader(_Pieces(pieces))
    while chunk := file.read(CHUNK_BYTES):
        digests += _digests_of(chunk)
        yield chunk


class _Pieces(io.RawIOBase):
    """A file that is read once, from an iterator."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        self._rest = self._rest or memoryview(next(filter(None, self._pieces), b""))
        count = min(len(target), len(self._rest))
        target[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


@contextlib.contextmanager
def uploaded(
    db: Database,
    location: Location,
    pieces: Iterable[bytes],
    size: int,
    insist: Insist,
    attempt_id: str | None = None,
) -> Iterator[Content]:
    """Outside any transaction. It is removed again unless the block adopts it."""
    if size > (limit := stores.max_bytes(location)):
        advice = "" if location else ". TUNE_ARTIFACTS allows more"
        raise TuneError(f"it takes {size >> 20:,} MB, past the limit of {limit >> 20:,} MB{advice}")
    store = stores.outside_store(location) if location else ChunkStore(db, insist)
    if location is None:
        db.require_room(size)
    content = Content(str(uuid.uuid4()), location, size, location and insist(lambda: _identity(db)))
    insist(lambda: _announce(db, content, attempt_id))
    try:
        digests = bytearray()
        chunks = _digested(_touching(db, content, pieces, insist), digests)
        store.write(content.id, io.BufferedReader(_Pieces(chunks)))
        if location and (arrived := store.size(content.id)) != size:
            raise StoreFailed(f"The artifact store {location} holds {arrived:,} bytes of a file of {size:,}")
        insist(lambda: _change_upload(db, content, digests=bytes(digests)))
        yield content
    finally:
        with contextlib.suppress(TuneError):  # then it is left to `remove_orphans`
            _remove_unless_adopted(db, content)


def _touching(db: Database, content: Content, pieces: Iterable[bytes], insist: Insist) -> Iterator[bytes]:
    last = time.monotonic()
    for piece in pieces:
        if time.monotonic() > last + TOUCH_SECONDS:
            insist(lambda: _change_upload(db, content, uploading_at=db.now()))
            last = time.monotonic()
        yield piece


def _announce(db: Database, content: Content, attempt_id: str | None) -> None:
    with db.transaction() as connection:
        if not connection.scalar(select(column.id).where(column.id == content.id)):
            insert = tables.contents.insert().values(uploading_at=db.now())
            connection.execute(insert, dataclasses.asdict(content) | {"attempt_id": attempt_id})


def _change_upload(db: Database, content: Content, **values: Any) -> None:
    under_way = tables.contents.update().where(column.id == content.id, column.uploading_at.is_not(None))
    with db.transaction() as connection:
        if not connection.execute(under_way.values(**values)).rowcount:
            raise StoreFailed("the upload was given up")


def adopt(db: Database, content: Content, study_id: int) -> None:
    """In the transaction that refers to it."""
    _change_upload(db, content, uploading_at=None, attempt_id=None, study_id=study_id)
    if content.store is None and ChunkStore(db).size(content.id) != content.size:
        raise StoreFailed("the database has lost part of the upload")  # as a failover can


def disown(db: Database, content_ids: Collection[str]) -> None:
    """Their bytes wait for `remove_orphans`, so this is quick, and safe to roll back."""
    if content_ids:
        with db.transaction() as connection:
            connection.execute(
                tables.contents.update().where(column.id.in_(content_ids)).values(study_id=None)
            )


def remove_orphans(db: Database, location: Location) -> None:
    """Those in the stores within reach. Outside any transaction. What fails is left for the next call."""
    attempt = tables.attempts.c
    is_open = select(attempt.id).where(attempt.id == column.attempt_id, attempt.outcome.is_(None)).exists()
    stale = column.attempt_id.is_not(None) | (column.uploading_at < db.now() - ABANDONED_SECONDS)
    abandoned = column.uploading_at.is_(None) | (~is_open & stale)
    away: set[Location] = set()
    with contextlib.suppress(DatabaseAway):
        for content in _find(db, column.study_id.is_(None), abandoned):
            if content.store in away:
                continue
            try:
                if content.store in (None, location) or stores.is_in_configured(content.id):
                    _remove_unless_adopted(db, content, abandoned)
            except DatabaseAway:
                raise
            except TuneError as error:
                away |= {content.store} if isinstance(error, StoreAway) else set()
                stores.warn_once(
                    f"files that are no longer needed stay for now. {error}".replace(content.id, "*")
                )


def _remove_unless_adopted(db: Database, content: Content, *conditions: ColumnElement[bool]) -> None:
    """Also when its row is gone: an uploader that was frozen may have written after its removal."""
    own = column.id == content.id
    with db.transaction() as connection:
        given_up = tables.contents.update().where(own, column.study_id.is_(None), *conditions)
        if not connection.execute(given_up.values(uploading_at=None)).rowcount and _find(db, own):
            return
    location = stores.locate(content.id, content.store)
    if location is None or content.writer == _identity(db):
        _store(db, location).remove(content.id)
    else:
        writer = "another database" if content.writer else "an earlier release, perhaps for another database,"
        log.warning(
            "%s/%s is no longer needed here. It stays, since %s wrote it.", location, content.id, writer
        )
    with db.transaction() as connection:
        connection.execute(tables.contents.delete().where(own))


def _find(db: Database, *conditions: ColumnElement[bool]) -> list[Content]:
    with db.reading() as connection:
        rows = connection.execute(
            select(column.id, column.store, column.size, column.writer).where(*conditions)
        )
        return [Content(*row) for row in rows]


class _Stored(io.RawIOBase):
    def __init__(self, db: Database, content: Content) -> None:
        self._db = db
        self._content = content
        self._location = stores.locate(content.id, content.store)
        with db.reading() as connection:
            self._digests = connection.scalar(select(column.digests).where(column.id == content.id))
        self._position = self._piece_start = 0
        self._piece = b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._content.size)[whence]
        if position < 0:
            raise OSError("Cannot seek to before the start.")
        self._position = position
        return position

    def _has_piece(self) -> bool:
        return 0 <= self._position - self._piece_start < len(self._piece)

    def _fetch(self) -> None:
        content_id, where = self._content.id, self._location or self._db.name
        start, piece = _store(self._db, self._location).piece(
            content_id, self._position - self._position % CHUNK_BYTES
        )
        if not piece:
            advice = (
                " If that store has moved, set TUNE_ARTIFACTS to its new place." if self._location else ""
            )
            raise ContentGone(f"The file {content_id} is missing from {where}.{advice}")
        is_sound = self._digests is None or self._digests.startswith(
            _digests_of(piece), start // CHUNK_BYTES * _DIGEST_BYTES
        )
        if not is_sound or start + len(piece) <= self._position:
            raise ContentDamaged(f"The file {content_id} in {where} is damaged: it is not what was stored.")
        self._piece_start, self._piece = start, piece

    def readinto(self, target: Any) -> int:
        if self._position >= self._content.size:
            return 0
        if not self._has_piece():
            self._fetch()
        part = memoryview(self._piece)[self._position - self._piece_start :][: len(target)]
        target[: len(part)] = part
        self._position += len(part)
        return len(part)


class Reader(io.BufferedReader):
    """A seekable file that fetches only the pieces that are read, and holds no connection between them."""

    def __init__(self, db: Database, content: Content) -> None:
        super().__init__(_Stored(db, content))
        self.size = content.size

    def pieces(self, start: int, size: int) -> Iterator[bytes]:
        self.seek(start)
        for offset in range(0, size, CHUNK_BYTES):
            yield self.read(min(CHUNK_BYTES, size - offset))


def open_reader(db: Database, content_id: ColumnElement[str] | str) -> Reader | None:
    return next((Reader(db, content) for content in _find(db, column.id == content_id)), None)
