"""The version of our tables that this tune reads and writes."""

from sqlalchemy import Connection, inspect

from tune.core.errors import TuneError
from tune.storage import tables

VERSION = 4
RELEASE = "0.3.0"  # It is the first that reads VERSION, and is stored beside it for older ones to name.
QUERY = f"SELECT * FROM {tables.schema.name}"  # Each version may have columns of its own.


def stored_version(connection: Connection) -> int | None:
    """None for a database without our tables. It raises if they are newer than this tune."""
    return read_version(connection, QUERY) if inspect(connection).has_table(tables.schema.name) else None


def read_version(connection: Connection, query: str) -> int | None:
    row = connection.exec_driver_sql(query).mappings().first()
    if row and row["version"] > VERSION:
        needed = f"to {row['release']} or later" if row.get("release") else "to a version that reads it"
        raise TuneError(
            f"This database has schema version {row['version']}, and this tune reads version {VERSION}. "
            f"Upgrade tune {needed}."
        )
    return int(row["version"]) if row else None
