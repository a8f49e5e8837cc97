"""SQLite files. Their columns have no fixed types, which ADBC's driver would guess wrongly."""

import hashlib
import sqlite3
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from streampca.errors import Error
from streampca.settings import Sql
from streampca.storage.databases.base import STAMP, Database

_BATCH_CELLS, _SAMPLE_ROWS, _WAIT_SECONDS = 1 << 17, 1_000, 60
_TYPES = {bytes: pa.binary(), str: pa.string(), float: pa.float64(), int: pa.int64()}


class _Checksum:
    def __init__(self) -> None:
        self._total = 0

    def step(self, *cells: object) -> None:
        self._total += int.from_bytes(hashlib.blake2b(repr(cells).encode(), digest_size=8).digest())

    def finalize(self) -> str:
        return str(self._total)


class Sqlite(Database):
    shares_connection = True

    def __init__(self, settings: Sql, writes: bool) -> None:
        uri = f"{Path(settings.file or '').as_uri()}?mode={'rwc' if writes else 'ro'}"
        self._connection = sqlite3.connect(
            uri, _WAIT_SECONDS, isolation_level=None, check_same_thread=False, uri=True
        )
        self._connection.create_aggregate("streampca_checksum", -1, _Checksum)  # type: ignore[arg-type]
        try:
            self.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
        except sqlite3.Error:
            self.close()
            raise

    def close(self) -> None:
        self._connection.close()

    def execute(self, statement: str) -> None:
        self._connection.execute(statement)

    def tuples(self, query: str) -> list[tuple[Any, ...]]:
        return self._connection.execute(query).fetchall()

    def batches(
        self, query: str, schema: pa.Schema | None = None
    ) -> Generator[pa.RecordBatch, None, None]:
        assert schema is not None
        cursor = self._connection.execute(query)
        while rows := cursor.fetchmany(max(_BATCH_CELLS // len(schema), 1)):
            columns = map(_column, zip(*rows, strict=True), schema)
            yield pa.RecordBatch.from_arrays(list(columns), schema=schema)

    def header(self, rows: str) -> pa.Schema:
        cursor = self._connection.execute(f"SELECT * FROM {rows} LIMIT {_SAMPLE_ROWS}")
        sample, fields = cursor.fetchall(), []
        for place, (name, *_) in enumerate(cursor.description):
            cells = [row[place] for row in sample if row[place] is not None]
            if not cells and sample:
                own = self.name(name)
                cells = [
                    c
                    for (c,) in self.tuples(f"SELECT {own} FROM {rows} WHERE {own} NOTNULL LIMIT 1")
                ]
            kinds = set(map(type, cells))
            # A stray word among numbers is an error when it is read, and does not make a key.
            kinds -= {str} if kinds & {int, float} else set()
            fields.append(
                (name, next((_TYPES[kind] for kind in _TYPES if kind in kinds), pa.float64()))
            )
        return pa.schema(fields)

    def plain(self, field: pa.Field, exact: bool) -> tuple[str, pa.DataType]:
        """Any column of integers may hold 1.5 further down."""
        widened = field.type == pa.int64() and not exact
        return self.name(field.name), pa.float64() if widened else field.type

    def checksum(self, columns: Sequence[str]) -> str:
        # A function takes at most 127 arguments, so the cells go in as a few texts.
        groups = (columns[start : start + 100] for start in range(0, len(columns), 100))
        texts = (" || ',' || ".join(f"quote({column})" for column in group) for group in groups)
        return f"streampca_checksum({', '.join(texts)})"

    def columns(self, table: str) -> list[str] | None:
        found = self.tuples(f"SELECT name FROM pragma_table_info({self.literal(table)})")
        return [name for (name,) in found] or None

    def table_name(self, table: str) -> str:
        return self.name(table)

    def is_stamped(self, table: str) -> bool:
        return bool(self._stamps(table))

    def stamp(self, table: str, model_id: str) -> None:
        """There are no comments, but an empty index has a name and goes when its table does."""
        for name in self._stamps(table):
            self.execute(f"DROP INDEX {self.name(name)}")
        name = self.name(f"streampca model_id {model_id} of {table}")
        column = (self.columns(table) or [""])[0]
        self.execute(f"CREATE INDEX {name} ON {self.name(table)} ({self.name(column)}) WHERE 0")

    def insert(self, table: str, rows: pa.RecordBatchReader, create: bool) -> None:
        target, names = self.name(table), list(map(self.name, rows.schema.names))
        if create:
            columns = map(" ".join, zip(names, map(_affinity, rows.schema.types), strict=True))
            self.execute(f"CREATE TABLE {target} ({', '.join(columns)})")
        statement = (
            f"INSERT INTO {target} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
        )
        for batch in rows:
            self._connection.executemany(statement, zip(*map(_cells, batch.columns), strict=True))

    def _stamps(self, table: str) -> list[str]:
        indexes = self.tuples(f"SELECT name FROM pragma_index_list({self.literal(table)})")
        return [name for (name,) in indexes if STAMP.match(name)]


def _column(cells: Sequence[object], field: pa.Field) -> pa.Array:
    try:
        return (
            pa.array(cells).cast(field.type)
            if field.type == pa.int64()
            else pa.array(cells, field.type)
        )
    except (pa.ArrowException, OverflowError):
        fitting = (
            (int, float)
            if field.type == pa.float64()
            else next(k for k, t in _TYPES.items() if t == field.type)
        )
        if odd := [cell for cell in cells if cell is not None and not isinstance(cell, fitting)]:
            raise Error(
                f"Column {field.name!r} holds {field.type} values, but also {odd[0]!r:.40}. "
                "Mend that cell, or convert the column in the query."
            ) from None
        return pa.array([None if cell is None else float(cell) for cell in cells], field.type)  # type: ignore[arg-type]


def _affinity(kind: pa.DataType) -> str:
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return "INTEGER"
    return "REAL" if pa.types.is_floating(kind) else "BLOB" if "binary" in str(kind) else "TEXT"


def _cells(column: pa.Array) -> list[Any]:
    cells: list[Any] = column.to_pylist()
    return (
        [None if c is None else str(c) for c in cells]
        if _affinity(column.type) == "TEXT"
        else cells
    )
