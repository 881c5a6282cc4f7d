"""Create the tables, or bring an older database's up to today's version."""

from collections.abc import Callable

import tenacity
from sqlalchemy import Connection

from tune.storage import tables
from tune.storage.database import Database
from tune.storage.migrations import version_1, version_2, version_3
from tune.storage.schema_version import RELEASE, VERSION, stored_version

# Each takes the tables from its version straight to today's.
_UPGRADES: dict[int | None, Callable[[Connection], None]] = {
    None: tables.metadata.create_all,
    1: version_1.upgrade,
    2: version_2.upgrade,
    3: version_3.upgrade,
}


# It waits off its connection: behind a pooler, those who wait would leave the lock's holder none.
@tenacity.retry(retry=tenacity.retry_if_result(lambda done: not done), wait=tenacity.wait_fixed(0.2))
def migrate(db: Database) -> bool:
    """It takes a lock, since most of the processes that create tables at the same time crash."""
    with db.setting_up() as connection:
        if stored_version(connection) == VERSION:
            return True
        if not db.begin_migration(connection):
            return False
        if (version := stored_version(connection)) != VERSION:
            if version and not db.is_sqlite:  # Every transaction reads this table first, and so waits.
                connection.exec_driver_sql(f"LOCK TABLE {tables.schema.name}")
            _UPGRADES[version](connection)
            connection.execute(tables.schema.delete())
            connection.execute(tables.schema.insert().values(version=VERSION, release=RELEASE))
        return True
