"""This name goes once its last importer has switched."""

from tune.storage.optuna_session import SCHEMA_VERSION as SCHEMA_VERSION
