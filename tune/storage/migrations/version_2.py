"""Upgrade the tables of version 2, which held each artifact and each file whole, in its own row."""

from sqlalchemy import Connection

from tune.storage.migrations import version_3


def upgrade(connection: Connection) -> None:
    version_3.upgrade(connection)
    run = connection.exec_driver_sql
    run("UPDATE tune_files SET content_id = CAST(study_id AS TEXT) || '-' || sha256, size = length(content)")
    for table, key in (("tune_artifacts", "id"), ("tune_files", "content_id")):
        run(
            f"INSERT INTO tune_contents (id, study_id, size) SELECT {key}, study_id, length(content) FROM {table}"
        )
        run(f"INSERT INTO tune_chunks (content_id, start, data) SELECT {key}, 0, content FROM {table}")
        run(f"ALTER TABLE {table} DROP COLUMN content")
