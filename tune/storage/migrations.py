"""The version of our tables, and the steps that bring an older database up to it."""

from collections.abc import Callable

from sqlalchemy import Connection, inspect, select

from tune.errors import TuneError
from tune.storage import tables

# Step i takes the tables from version i + 1 to version i + 2.
STEPS: list[Callable[[Connection], None]] = []


def current_version() -> int:
    return len(STEPS) + 1


def stored_version(connection: Connection) -> int | None:
    if not inspect(connection).has_table(tables.schema.name):
        return None
    version: int | None = connection.scalar(select(tables.schema.c.version))
    if version is not None and version > current_version():
        raise TuneError(
            f"This database has schema version {version}, newer than the version {current_version()} "
            "that this tune reads. Upgrade tune. Nothing was changed."
        )
    return version


def migrate(connection: Connection) -> None:
    """Call it inside a transaction, under the schema lock."""
    version = stored_version(connection)
    if version is None:
        tables.metadata.create_all(connection)
    else:
        for step in STEPS[version - 1 :]:
            step(connection)
    connection.execute(tables.schema.delete())
    connection.execute(tables.schema.insert().values(version=current_version()))
