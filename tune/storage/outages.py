"""Tell a database that is away from one that refuses us, and wait for the first kind."""

import contextlib
import logging
import re
import sqlite3
from collections.abc import Callable, Iterator
from typing import TypeAlias, TypeVar

import psycopg2
import tenacity

from tune.core.errors import InputError, TuneError

log = logging.getLogger("tune")
Result = TypeVar("Result")

DriverError: TypeAlias = psycopg2.Error | sqlite3.Error
# libpq gives no error code for a failed connection, only its own words and the server's.
_REFUSAL = re.compile(
    r"authentication failed|no password supplied|(database|role) .* does not exist|no pg_hba.conf entry"
    r"|permission denied|not permitted to log in|no such (database|user)|certificate"
)
_PASSING = re.compile(
    r"connection (refused|reset|timed out)|timeout|no route|unreachable|no such file|translate host name"
    r"|closed|eof detected|terminating|could not (send|receive)|the database system is|shutting down|read-only"
    r"|too many|connection slots|no more connections|server (login|conn)|cannot connect to server"
)
_SQLITE_PASSING = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR")
_READ_ONLY = "25006"  # a standby, as during a failover
_IDLE_TOO_LONG = "25P03"


class DatabaseAway(TuneError):
    """Trying again later may work. A commit may have gone through all the same."""


class DatabaseFull(DatabaseAway):
    pass


@contextlib.contextmanager
def translating_errors(name: str, first_contact: bool = False) -> Iterator[None]:
    """Optuna and SQLAlchemy each wrap the driver's error, and may raise another while cleaning up."""
    try:
        yield
    except TuneError:
        raise
    except Exception as error:
        driver_error = _first_driver_error(error)
        if driver_error is None:
            raise
        raise translated(driver_error, name, first_contact) from error


def _first_driver_error(error: BaseException | None) -> DriverError | None:
    found = None
    while error is not None and not isinstance(error, TuneError):
        if isinstance(error, DriverError):
            found = error
        error = error.__cause__ or error.__context__
    return found


def is_read_only(error: BaseException) -> bool:
    return getattr(error, "pgcode", None) == _READ_ONLY


def translated(error: DriverError, name: str, first_contact: bool = False) -> TuneError:
    # With several hosts there is a line for each. The indented ones are hints.
    lines = [" ".join(line.split()) for line in str(error).strip().splitlines() if not line[:1].isspace()]
    code = getattr(error, "pgcode", None) or getattr(error, "sqlite_errorname", None) or ""
    cause = "; ".join(dict.fromkeys(lines[:1] if code else lines))
    if code in ("53100", "SQLITE_FULL"):
        return DatabaseFull(f"The database {name} has no space left on its disk: {cause}")
    if isinstance(error, sqlite3.Error):
        passing = code.startswith(_SQLITE_PASSING)
    elif code:
        passing = isinstance(error, psycopg2.OperationalError) or code in (_READ_ONLY, _IDLE_TOO_LONG)
        passing = passing and not _REFUSAL.search(cause)
    else:
        # A link that has worked can fail in any words, a server's own language included, and work again.
        passing = not _REFUSAL.search(cause) and bool(not first_contact or _PASSING.search(cause.lower()))
    if passing:
        return DatabaseAway(f"Cannot reach the database {name}: {cause}")
    return InputError(f"Cannot use the database {name}: {cause}")


def retry_on_outage(action: Callable[[], Result], give_up: Callable[[], bool] = lambda: False) -> Result:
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
