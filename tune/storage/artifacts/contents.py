"""The bytes of artifacts and of studies' files, moved a piece at a time.

A content has its row before its first byte is written, and loses it after its last is removed. So whoever
dies, every byte in a store can be found. It counts only once a study has adopted it, whole.
"""

import contextlib
import dataclasses
import io
import logging
import time
import uuid
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from sqlalchemy import ColumnElement, select

from tune.core.errors import TuneError
from tune.storage import tables
from tune.storage.artifacts import stores
from tune.storage.artifacts.chunks import CHUNK_BYTES, ChunkStore, Insist
from tune.storage.artifacts.stores import Location, Store, StoreFailed
from tune.storage.database import Database
from tune.storage.outages import DatabaseAway

log = logging.getLogger("tune")
# An upload that belongs to no attempt shows that it lives this often, and is given up after the second.
TOUCH_SECONDS, ABANDONED_SECONDS = 10, 600
column = tables.contents.c


class ContentGone(TuneError):
    pass


@dataclasses.dataclass(frozen=True)
class Content:
    id: str
    store: Location
    size: int


def _store(db: Database, location: Location) -> Store:
    return stores.outside_store(location) if location else ChunkStore(db)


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
    content = Content(str(uuid.uuid4()), location, size)
    insist(lambda: _announce(db, content, attempt_id))
    try:
        store.write(content.id, io.BufferedReader(_Pieces(_touching(db, content, pieces, insist))))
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
    """Those in this store or in the database. Outside any transaction. What fails is left for the next call."""
    attempt = tables.attempts.c
    is_open = select(attempt.id).where(attempt.id == column.attempt_id, attempt.outcome.is_(None)).exists()
    stale = column.attempt_id.is_not(None) | (column.uploading_at < db.now() - ABANDONED_SECONDS)
    abandoned = column.uploading_at.is_(None) | (~is_open & stale)
    within_reach = column.store.is_(None) | (column.store == location)
    try:
        for content in _find(db, column.study_id.is_(None), abandoned, within_reach):
            _remove_unless_adopted(db, content, abandoned)
    except DatabaseAway:
        pass
    except TuneError as error:
        log.warning("Warning: files that are no longer needed stay for now. %s", error)


def _remove_unless_adopted(db: Database, content: Content, *conditions: ColumnElement[bool]) -> None:
    """Also when its row is gone: an uploader that was frozen may have written after its removal."""
    own = column.id == content.id
    with db.transaction() as connection:
        given_up = tables.contents.update().where(own, column.study_id.is_(None), *conditions)
        if not connection.execute(given_up.values(uploading_at=None)).rowcount and _find(db, own):
            return
    _store(db, content.store).remove(content.id)
    with db.transaction() as connection:
        connection.execute(tables.contents.delete().where(own))


def _find(db: Database, *conditions: ColumnElement[bool]) -> list[Content]:
    with db.reading() as connection:
        rows = connection.execute(select(column.id, column.store, column.size).where(*conditions))
        return [Content(*row) for row in rows]


class _Stored(io.RawIOBase):
    def __init__(self, db: Database, content: Content) -> None:
        self._db = db
        self._content = content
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

    def readinto(self, target: Any) -> int:
        content = self._content
        if self._position >= content.size:
            return 0
        if not self._has_piece():
            self._piece_start, self._piece = _store(self._db, content.store).piece(content.id, self._position)
        if not self._has_piece():
            raise ContentGone(f"The file {content.id} is missing from {content.store or self._db.name}.")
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
