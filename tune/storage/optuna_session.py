"""Open Optuna's storage, and make its calls part of a transaction of ours."""

import contextlib
from collections.abc import Iterator
from typing import Any

import optuna
from optuna.storages import RDBStorage
from sqlalchemy import URL, Connection
from sqlalchemy.orm import Session

from tune.core.errors import InputError
from tune.storage.url import displayed, with_password

# Optuna finds it by loading each of its migrations, which costs more than the rest of opening a database.
SCHEMA_VERSION = "v3.2.0.a"


def open_storage(url: URL, engine_options: dict[str, Any], create_tables: bool) -> RDBStorage:
    optuna.logging.set_verbosity(optuna.logging.ERROR)  # it narrates each study and each lost connection
    text = with_password(url).replace("{", "{{").replace("}", "}}")  # Optuna calls format() on it
    try:
        # Optuna's check holds two connections at once, so processes that start together can deadlock a pooler.
        storage = RDBStorage(
            text, engine_options, skip_compatibility_check=True, skip_table_creation=not create_tables
        )
        if storage.get_current_version() != SCHEMA_VERSION:
            storage._version_manager.check_table_schema_compatibility()  # for its advice
        return storage
    except RuntimeError as error:  # Optuna's own schema is of another version
        raise InputError(f"Cannot use the database {displayed(url)}: {error}") from error


@contextlib.contextmanager
def joined(storage: RDBStorage, connection: Connection) -> Iterator[None]:
    """For this thread."""
    storage.scoped_session.registry.set(Session(bind=connection, join_transaction_mode="rollback_only"))
    try:
        yield
    finally:
        storage.scoped_session.remove()
