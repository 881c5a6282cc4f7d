"""Upgrade the tables of version 2, which held each artifact and each file whole, in its own row."""

from sqlalchemy import Connection, inspect
from sqlalchemy.schema import CreateColumn

from tune.storage import tables


def upgrade(connection: Connection) -> None:
    _add_what_is_missing(connection)
    run = connection.exec_driver_sql
    run("UPDATE tune_files SET content_id = CAST(study_id AS TEXT) || '-' || sha256, size = length(content)")
    for table, key in (("tune_artifacts", "id"), ("tune_files", "content_id")):
        run(
            f"INSERT INTO tune_contents (id, study_id, size) SELECT {key}, study_id, length(content) FROM {table}"
        )
        run(f"INSERT INTO tune_chunks (content_id, start, data) SELECT {key}, 0, content FROM {table}")
        run(f"ALTER TABLE {table} DROP COLUMN content")


def _add_what_is_missing(connection: Connection) -> None:
    tables.metadata.create_all(connection)
    for table in tables.metadata.sorted_tables:
        present = {column["name"] for column in inspect(connection).get_columns(table.name)}
        for column in table.c:
            if column.name not in present:
                definition = CreateColumn(column).compile(connection)
                connection.exec_driver_sql(f"ALTER TABLE {table.name} ADD COLUMN {definition}")
