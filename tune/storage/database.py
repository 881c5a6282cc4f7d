"""One database, shared by Optuna and our tables, with transactions that cover both."""

import contextlib
import math
import os
import shutil
import stat
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import filelock
import psycopg2.extensions
import sqlalchemy
from optuna.storages import RDBStorage
from sqlalchemy import URL, ColumnElement, Connection, Double, NullPool, event, func, literal_column, select
from sqlalchemy.engine import Engine, ExceptionContext

from tune.core.errors import InputError, TuneError
from tune.core.privacy import make_private_file
from tune.storage import optuna_session, schema_version
from tune.storage.outages import DatabaseFull, DriverError, is_read_only, translated, translating_errors
from tune.storage.url import displayed, has_several_hosts, is_sqlite

MISSED_BEATS = 4
DEFAULT_HEARTBEAT_SECONDS = 5.0
MAX_TEXT_LENGTH = 2000
_LONG_IDLE_MILLISECONDS = 600_000
_SPARE_BYTES = 16 * 2**20  # for the write-ahead log and the results
_ADVISORY_LOCK = int.from_bytes(b"tune")


def heartbeat_seconds() -> float:
    text = os.environ.get("TUNE_HEARTBEAT_SECONDS") or str(DEFAULT_HEARTBEAT_SECONDS)
    with contextlib.suppress(ValueError):
        if 0 < float(text) <= 86_400:
            return float(text)
    raise InputError(f"TUNE_HEARTBEAT_SECONDS must be a number of seconds above 0, not {text!r}.")


class Database:
    """`connecting.connect` opens one."""

    optuna: RDBStorage
    engine: Engine

    def __init__(self, url: URL) -> None:
        self.url = url
        self.name = displayed(url)
        self.is_sqlite = is_sqlite(url)
        # How long a frozen process may sit on its locks before Postgres ends its session.
        self._lock_milliseconds = math.ceil(1000 * max(MISSED_BEATS * heartbeat_seconds(), 10))
        self._thread = threading.local()
        self._codec = "utf-8"
        self._options = {"connect_args": self._connect_arguments(), "hide_parameters": True}

    @contextlib.contextmanager
    def setting_up(self) -> Iterator[Connection]:
        """A transaction on a connection of its own, for use before the tables are known to be there."""
        engine = sqlalchemy.create_engine(self.url, poolclass=NullPool, **self._options)
        with self._file_lock(), engine.begin() as connection:
            if not self.is_sqlite:
                connection.exec_driver_sql(_idle_limit(_LONG_IDLE_MILLISECONDS))
                self._codec = _codec_of(connection)
            yield connection

    def begin_migration(self, connection: Connection) -> bool:
        """Take the global lock and make Optuna's tables. It is False while another process holds that lock."""
        if self.is_sqlite:
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")  # Readers and the writer do not block.
        elif not connection.scalar(select(func.pg_try_advisory_xact_lock(_ADVISORY_LOCK))):
            return False
        optuna_session.open_storage(self.url, self._options | {"poolclass": NullPool}, create_tables=True)
        if self.is_sqlite:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        return True

    def open_pool(self, connections: int) -> None:
        pool = {"pool_size": connections, "max_overflow": 0, "pool_timeout": 600, "pool_pre_ping": True}
        with self._file_lock():
            self.optuna = optuna_session.open_storage(self.url, self._options | pool, create_tables=False)
        self.engine = self.optuna.engine
        event.listen(self.engine, "handle_error", self._remember_error)
        if self.is_sqlite:
            event.listen(self.engine, "connect", _configure_sqlite)
            self.engine.dispose()

    def _remember_error(self, context: ExceptionContext) -> None:
        error = context.original_exception
        if isinstance(error, DriverError):
            self._thread.error = getattr(self._thread, "error", None) or error
        if is_read_only(error):  # Such a connection would stay on the standby after a failover.
            context.is_disconnect = True

    def _connect_arguments(self) -> dict[str, Any]:
        """None that PgBouncer refuses or forgets, so settings are made in each transaction."""
        if self.is_sqlite:
            return {"timeout": 30}
        defaults = {
            "application_name": "tune",
            "client_encoding": "utf8",
            "connect_timeout": 10,
            # Without these, a connection into a network partition hangs for a quarter of an hour.
            "keepalives_idle": 10,
            "keepalives_interval": 3,
            "keepalives_count": 3,
            "tcp_user_timeout": 20_000,
        }
        if has_several_hosts(self.url):
            defaults["target_session_attrs"] = "read-write"
        return {key: value for key, value in defaults.items() if key not in self.url.query}

    @contextlib.contextmanager
    def _file_lock(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if self.is_sqlite:
                try:
                    path = Path(str(self.url.database))
                    make_private_file(path)  # SQLite gives its other files the same mode.
                    mode = stat.S_IMODE(path.stat().st_mode)
                    stack.enter_context(filelock.FileLock(f"{path}.lock", mode=mode))
                except OSError as error:
                    raise InputError(f"Cannot use the database {self.name}: {error.strerror}.") from error
            yield

    @contextlib.contextmanager
    def globally_locked(self) -> Iterator[None]:
        """A transaction that excludes every other of its kind."""
        with self.transaction() as connection:
            if not self.is_sqlite:  # where every writing transaction already excludes the others
                connection.execute(select(func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
            yield

    def transaction(self) -> contextlib.AbstractContextManager[Connection]:
        """For writing. Optuna's calls in this thread join it, so both sets of tables change as one."""
        return self._joined("BEGIN IMMEDIATE" if self.is_sqlite else _idle_limit(self._lock_milliseconds))

    def reading(self) -> contextlib.AbstractContextManager[Connection]:
        """Takes no lock. Inside a transaction, it is that transaction."""
        return self._joined(None if self.is_sqlite else _idle_limit(_LONG_IDLE_MILLISECONDS))

    @contextlib.contextmanager
    def _joined(self, opening: str | None) -> Iterator[Connection]:
        if (outer := getattr(self._thread, "connection", None)) is not None:
            yield outer
            return
        with translating_errors(self.name), self.engine.begin() as connection:
            self._begin(connection, opening)
            self._thread.connection, self._thread.error = connection, None
            try:
                with optuna_session.joined(self.optuna, connection):
                    yield connection
            except Exception as error:
                # Optuna catches some errors and tries again, and what it raises then hides the cause.
                if self._thread.error and not isinstance(error, TuneError):
                    raise translated(self._thread.error, self.name) from error
                raise
            finally:
                self._thread.connection = None

    def _begin(self, connection: Connection, opening: str | None) -> None:
        """A newer tune may have migrated the tables since the last transaction, or an old dump replaced them."""
        query = schema_version.QUERY
        if not self.is_sqlite:
            query = f"{opening}; {query}"  # So it costs no further round trip.
        elif opening:
            connection.exec_driver_sql(opening)
        if (version := schema_version.read_version(connection, query)) not in (None, schema_version.VERSION):
            raise TuneError(
                f"The database {self.name} has gone back to schema version {version}, and this tune reads "
                f"version {schema_version.VERSION}. Start the command again, which upgrades the database."
            )

    def now(self) -> ColumnElement[float]:
        """The database's clock, so that workers' clocks and time zones do not matter."""
        sqlite_now = "((julianday('now') - 2440587.5) * 86400.0)"
        postgres_now = "extract(epoch from clock_timestamp())::float8"
        return literal_column(sqlite_now if self.is_sqlite else postgres_now, Double)

    def storable(self, text: str | None) -> str | None:
        """Text such as a user's exception, which may hold a NUL or what this database's encoding lacks."""
        return text and text[:MAX_TEXT_LENGTH].replace("\0", "").encode(self._codec, "replace").decode(
            self._codec
        )

    def require_room(self, size: int) -> None:
        """SQLite on a disk that is quite full cannot even delete."""
        if self.is_sqlite and shutil.disk_usage(str(self.url.database)).free < size + _SPARE_BYTES:
            raise DatabaseFull(f"The database {self.name} has no space left on its disk for {size:,} bytes")

    def read_clock(self) -> float:
        with self.reading() as connection:
            return connection.execute(select(self.now())).scalar_one()

    def close(self) -> None:
        self.engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _idle_limit(milliseconds: int) -> str:
    return f"SET LOCAL idle_in_transaction_session_timeout = {milliseconds}"


def _codec_of(connection: Connection) -> str:
    encoding = str(connection.exec_driver_sql("SHOW server_encoding").scalar())
    return (
        "utf-8" if encoding == "SQL_ASCII" else psycopg2.extensions.encodings[encoding]
    )  # which takes any bytes


def _configure_sqlite(connection: Any, _record: Any) -> None:
    connection.execute("PRAGMA foreign_keys=ON")
