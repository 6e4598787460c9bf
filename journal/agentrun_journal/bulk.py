"""Writes many rows in one statement. Row by row, the drivers cost more than all the rest of an append."""

from collections.abc import Sequence
from functools import cache
from typing import Final

import orjson
from sqlalchemy import Connection, Table

from agentrun_api.base import JsonObject

_ROWS_AT_ONCE: Final = 64


def insert(connection: Connection, table: Table, rows: Sequence[JsonObject]) -> None:
    """Each row has every column."""
    _write(connection, table, rows, "")


def put(connection: Connection, table: Table, rows: Sequence[JsonObject]) -> None:
    """The same, but a row takes the place of one with its key."""
    _write(connection, table, rows, _on_conflict(table))


def _write(connection: Connection, table: Table, rows: Sequence[JsonObject], suffix: str) -> None:
    names = table.c.keys()
    into = f"INSERT INTO {table.name} ({', '.join(names)})"
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        part = rows[start : start + _ROWS_AT_ONCE]
        if connection.dialect.name == "sqlite":
            values = ",".join([f"({','.join('?' * len(names))})"] * len(part))
            statement, given = f"{into} VALUES {values}", tuple([row[name] for row in part for name in names])
        else:
            statement = f"{into} SELECT {', '.join(names)} FROM json_populate_recordset(NULL::{table.name}, %s)"
            given = (orjson.dumps(part, option=orjson.OPT_NON_STR_KEYS).decode(),)  # names subclass str
        connection.exec_driver_sql(statement + suffix, given)


@cache
def _on_conflict(table: Table) -> str:
    changes = ", ".join(f"{column.name} = excluded.{column.name}" for column in table.c if not column.primary_key)
    return f" ON CONFLICT ({', '.join(table.primary_key.columns.keys())}) DO UPDATE SET {changes}"
