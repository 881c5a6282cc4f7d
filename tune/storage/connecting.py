"""Open a database, with its tables ready."""

import logging
import sqlite3
from pathlib import Path

from tune.core.errors import InputError, TuneError
from tune.storage.database import Database
from tune.storage.migrations import migrate
from tune.storage.outages import DatabaseAway, translating_errors
from tune.storage.studies import StudyNotFound
from tune.storage.url import URL, displayed, is_sqlite, resolve_url, without_secrets

log = logging.getLogger("tune")
OLDEST_SQLITE = (3, 35)  # It brought RETURNING and DROP COLUMN.


def connect(url: URL, connections: int = 2) -> Database:
    """Create or migrate the tables if need be. It raises DatabaseAway during an outage."""
    if is_sqlite(url) and sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise InputError(
            f"tune needs SQLite {'.'.join(map(str, OLDEST_SQLITE))} or later, and this Python has "
            f"{sqlite3.sqlite_version}. Use a newer Python, such as conda-forge's, or Postgres."
        )
    db = Database(url)
    try:
        with translating_errors(db.name, first_contact=True):
            migrate(db)
            db.open_pool(connections)
    except TuneError as error:  # The driver repeats parts of the URL, and so would a traceback.
        raise type(error)(without_secrets(str(error), url)) from None
    return db


def open_database(storage: str | None, create: bool = False, connections: int = 2) -> Database:
    """For a command that should fail in an outage, not wait. Without `create`, no SQLite file is made."""
    url = resolve_url(storage)
    if is_sqlite(url) and not create and not Path(str(url.database)).exists():
        raise StudyNotFound(
            f"There are no studies in {displayed(url)}, which does not exist. Check --storage and TUNE_STORAGE."
        )
    try:
        db = connect(url, connections)
    except DatabaseAway as error:
        advice = "that its disk has room" if is_sqlite(url) else "the URL, and that the server runs"
        raise InputError(f"{error}. Check {advice}.") from error
    log.info("Database: %s", db.name)
    return db
