"""The version of our tables, and the upgrades that bring an older database up to it."""

from collections.abc import Callable

from sqlalchemy import Connection, inspect, select

from tune.core.errors import TuneError
from tune.storage import tables

VERSION = 4


def stored_version(connection: Connection) -> int | None:
    if not inspect(connection).has_table(tables.schema.name):
        return None
    version: int | None = connection.scalar(select(tables.schema.c.version))
    if version is not None and version > VERSION:
        raise TuneError(
            f"This database has schema version {version}, newer than the version {VERSION} "
            "that this tune reads. Upgrade tune. Nothing was changed."
        )
    return version


def migrate(connection: Connection) -> None:
    """Call it inside a transaction, under the schema lock."""
    from tune.storage.migrations import (
        version_1,
        version_2,  # which use modules that need a Database
        version_3,
    )

    # Each takes the tables from its version straight to today's.
    upgrades: dict[int | None, Callable[[Connection], None]] = {
        None: tables.metadata.create_all,
        1: version_1.upgrade,
        2: version_2.upgrade,
        3: version_3.upgrade,
    }
    if (version := stored_version(connection)) != VERSION:
        upgrades[version](connection)
        connection.execute(tables.schema.delete())
        connection.execute(tables.schema.insert().values(version=VERSION))
