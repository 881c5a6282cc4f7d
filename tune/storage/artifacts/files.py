"""A study's code and data. They are stored end to end as one content, since they may be thousands."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import select

from tune.core.errors import InputError
from tune.storage import tables
from tune.storage.artifacts import contents
from tune.storage.artifacts.contents import Content, ContentGone
from tune.storage.artifacts.stores import Location, StoreFailed, locate
from tune.storage.database import Database
from tune.study.bundling import Bundle, Manifest

column = tables.files.c
# Every study in an outside store has this entry, by which a worker knows that it sees the same store.
_MARK, _MARK_TEXT = "", b"The files of a study of tune's.\n"


@dataclasses.dataclass(frozen=True)
class UploadedFiles:
    content: Content
    sizes: dict[str, int]  # by hash, in their order


@contextlib.contextmanager
def uploaded(db: Database, location: Location, bundle: Bundle) -> Iterator[UploadedFiles | None]:
    """Outside any transaction. They are removed again unless the block adopts them."""
    names = {sha256: name for name, sha256 in bundle.manifest.hashes.items()}
    sizes = ({_MARK: len(_MARK_TEXT)} if location else {}) | {
        sha256: bundle.sizes[sha256] for sha256 in names
    }

    def pieces() -> Iterator[bytes]:
        for sha256 in sizes:
            yield from bundle.verified(names[sha256]) if sha256 != _MARK else [_MARK_TEXT]

    if not sizes:
        yield None
        return
    if location and "://" not in location:
        try:
            Path(location).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot use the artifact store {location}: {error.strerror}") from error
    with contents.uploaded(db, location, pieces(), sum(sizes.values()), lambda action: action()) as content:
        yield UploadedFiles(content, sizes)


def adopt(db: Database, files: UploadedFiles, study_id: int) -> None:
    rows, start = [], 0
    for sha256, size in files.sizes.items():
        rows.append({"sha256": sha256, "start": start, "size": size})
        start += size
    with db.transaction() as connection:
        contents.adopt(db, files.content, study_id)
        connection.execute(tables.files.insert().values(study_id=study_id, content_id=files.content.id), rows)


def stored_bundle(db: Database, study_id: int, manifest: Manifest) -> Bundle:
    @functools.cache
    def places() -> dict[str, tuple[str, int, int]]:
        query = select(column.sha256, column.content_id, column.start, column.size)
        with db.reading() as connection:
            rows = connection.execute(query.where(column.study_id == study_id))
            return {row.sha256: (row.content_id, row.start, row.size) for row in rows}

    open_reader = functools.lru_cache(1)(functools.partial(contents.open_reader, db))

    def read(sha256: str) -> Iterator[bytes]:
        if (place := places().get(sha256)) and (reader := open_reader(place[0])):  # else its hash will differ
            yield from reader.pieces(*place[1:])

    return Bundle(manifest, read)


def store_here(db: Database, study_id: int, location: Location) -> Location:
    """Where this machine finds the store that the study began with."""
    if location is None:
        return None
    with db.reading() as connection:
        content_id = connection.scalar(select(column.content_id).where(column.study_id == study_id).limit(1))
    return locate(content_id, location) if content_id else location


def require_store(db: Database, study_id: int, location: str) -> None:
    """That this machine reads what the study wrote there, and may write there too."""
    try:
        next(iter(stored_bundle(db, study_id, Manifest()).read(_MARK)), None)
    except ContentGone as error:
        raise StoreFailed(f"{error} Every machine needs the same artifact store.") from error
    here = store_here(db, study_id, location)
    with contents.uploaded(db, here, [_MARK_TEXT], len(_MARK_TEXT), lambda action: action()):
        pass
