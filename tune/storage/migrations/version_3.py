"""Upgrade the tables of version 3, whose studies did not say that their files are of format 1."""

from sqlalchemy import Connection, inspect, select
from sqlalchemy.schema import CreateColumn

from tune.storage import tables


def upgrade(connection: Connection) -> None:
    add_what_is_missing(connection)
    column = tables.studies.c
    for study_id, defaults in connection.execute(select(column.id, column.defaults)).all():
        marked = tables.studies.update().values(defaults=defaults | {"format": 1})
        connection.execute(marked.where(column.id == study_id))


def add_what_is_missing(connection: Connection) -> None:
    tables.metadata.create_all(connection)
    for table in tables.metadata.sorted_tables:
        present = {column["name"] for column in inspect(connection).get_columns(table.name)}
        for column in table.c:
            if column.name not in present:
                definition = CreateColumn(column).compile(connection)
                connection.exec_driver_sql(f"ALTER TABLE {table.name} ADD COLUMN {definition}")
