"""Open the database for a command that should fail, not wait, when it is not there."""

import logging
from pathlib import Path

from tune.core.errors import InputError
from tune.storage.database import Database
from tune.storage.outages import DatabaseAway
from tune.storage.studies import StudyNotFound
from tune.storage.url import URL, displayed, is_sqlite, resolve_url

log = logging.getLogger("tune")


def connect(url: URL, connections: int = 2) -> Database:
    """Create or migrate the tables if need be. It raises DatabaseAway during an outage."""
    return Database(url, connections)


def open_database(storage: str | None, create: bool = False, connections: int = 2) -> Database:
    """Without `create`, a SQLite file that does not exist is left that way."""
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
