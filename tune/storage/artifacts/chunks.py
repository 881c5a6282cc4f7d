"""The database as a store. Each chunk has its own transaction, so none holds a lock or a link for long."""

import functools
from collections.abc import Callable
from typing import Any, BinaryIO

from sqlalchemy import func, select

from tune.storage import tables
from tune.storage.artifacts.stores import StoreFailed
from tune.storage.database import Database

CHUNK_BYTES = 2**20
_REMOVED_AT_ONCE = 16
column = tables.chunks.c
Insist = Callable[[Callable[[], Any]], Any]  # calls its argument until the database has answered


class ChunkStore:
    def __init__(self, db: Database, insist: Insist = lambda action: action()) -> None:
        self._db = db
        self._insist = insist

    def write(self, content_id: str, source: BinaryIO) -> None:
        start = 0
        while data := source.read(CHUNK_BYTES):
            self._insist(functools.partial(self._add, content_id, start, data))
            start += len(data)

    def _add(self, content_id: str, start: int, data: bytes) -> None:
        own = column.content_id == content_id
        with self._db.transaction() as connection:
            connection.execute(tables.chunks.delete().where(own, column.start == start))
            content = select(tables.contents.c.id).where(tables.contents.c.id == content_id)
            if not connection.scalar(content.with_for_update()):
                raise StoreFailed("the upload was given up")
            connection.execute(
                tables.chunks.insert(), {"content_id": content_id, "start": start, "data": data}
            )

    def size(self, content_id: str) -> int:
        query = select(func.sum(func.length(column.data))).where(column.content_id == content_id)
        with self._db.reading() as connection:
            return connection.scalar(query) or 0

    def piece(self, content_id: str, position: int) -> tuple[int, bytes]:
        own = column.content_id == content_id
        start = select(func.max(column.start)).where(own, column.start <= position).scalar_subquery()
        query = select(column.start, column.data).where(own, column.start == start)
        with self._db.reading() as connection:
            found = connection.execute(query).first()
        return (found.start, found.data) if found else (position, b"")

    def remove(self, content_id: str) -> None:
        own = column.content_id == content_id
        some = select(column.start).where(own).order_by(column.start).limit(_REMOVED_AT_ONCE)
        removed = _REMOVED_AT_ONCE
        while removed == _REMOVED_AT_ONCE:
            with self._db.transaction() as connection:
                removed = connection.execute(
                    tables.chunks.delete().where(own, column.start.in_(some))
                ).rowcount
