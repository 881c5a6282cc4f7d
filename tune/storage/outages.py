"""Tell a database that is away from one that refuses us, and wait for the first kind."""

import contextlib
import logging
import re
import sqlite3
from collections.abc import Callable, Iterator
from typing import TypeVar

import psycopg2
import tenacity

from tune.errors import InputError, TuneError

log = logging.getLogger("tune")
Result = TypeVar("Result")

# libpq gives no error code for a failed connection, only the server's words.
_REFUSAL = re.compile(
    r"authentication failed|no password supplied|(database|role) .* does not exist|no pg_hba.conf entry"
    r"|invalid (dsn|integer value|port number|sslmode)|permission denied|not permitted to log in"
)
_SQLITE_PASSING = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR")
_READ_ONLY = "25006"  # a standby, as during a failover


class DatabaseAway(TuneError):
    """Trying again later may work. A commit may have gone through all the same."""


class DatabaseFull(DatabaseAway):
    pass


@contextlib.contextmanager
def translating_errors(name: str) -> Iterator[None]:
    """Optuna and SQLAlchemy each wrap the driver's error, and may raise another while cleaning up."""
    try:
        yield
    except TuneError:
        raise
    except Exception as error:
        driver_error = _first_driver_error(error)
        if driver_error is None:
            raise
        raise translated(driver_error, name) from error


def _first_driver_error(error: BaseException | None) -> psycopg2.Error | sqlite3.Error | None:
    found = None
    while error is not None and not isinstance(error, TuneError):
        if isinstance(error, psycopg2.Error | sqlite3.Error):
            found = error
        error = error.__cause__ or error.__context__
    return found


def translated(error: BaseException, name: str) -> TuneError:
    cause = " ".join(str(error).strip().partition("\n")[0].split())
    code = getattr(error, "pgcode", None) or getattr(error, "sqlite_errorname", None) or ""
    if code in ("53100", "SQLITE_FULL"):
        return DatabaseFull(f"The database {name} has no space left: {cause}")
    if isinstance(error, sqlite3.Error):
        passing = code.startswith(_SQLITE_PASSING)
    else:
        broken_link = isinstance(error, psycopg2.OperationalError | psycopg2.InterfaceError) or not code
        passing = (broken_link or code in (_READ_ONLY, "25P03")) and not _REFUSAL.search(cause)
    if passing:
        return DatabaseAway(f"Cannot reach the database {name}: {cause}")
    return InputError(f"Cannot use the database {name}: {cause}")


def patiently(action: Callable[[], Result], give_up: Callable[[], bool] = lambda: False) -> Result:
    """Repeat `action` until the database answers. It must be safe to repeat after an unconfirmed commit."""

    def announce(state: tenacity.RetryCallState) -> None:
        if state.attempt_number == 1 and state.outcome:
            log.warning("%s. Waiting for it.", state.outcome.exception())

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(DatabaseAway),
        wait=tenacity.wait_random_exponential(multiplier=0.1, max=2),
        stop=lambda state: give_up(),
        before_sleep=announce,
        reraise=True,
    )
    result = retrying(action)
    if retrying.statistics["attempt_number"] > 1:
        log.warning("The database is back.")
    return result
