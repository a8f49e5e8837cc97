"""DuckDB files. While one is open for reading, no other process can write to it."""

from collections.abc import Generator, Sequence
from typing import Any

import duckdb
import pyarrow as pa

from streampca.settings import Sql
from streampca.storage.databases.base import STAMP, Database, restamped

_BATCH_CELLS = 1 << 18
# It would otherwise download and run extensions that a query mentions.
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": "false",
    "autoload_known_extensions": "false",
}


class Duckdb(Database):
    def __init__(self, settings: Sql, writes: bool) -> None:
        given = {key: value.get_secret_value() for key, value in settings.options.items()}
        self._connection: Any = duckdb.connect(settings.file or "", not writes, _SETTINGS | given)
        self.execute("SET enable_progress_bar = false")  # It would draw on standard output.
        self.execute("BEGIN")

    def close(self) -> None:
        self._connection.close()

    def execute(self, statement: str) -> None:
        self._connection.execute(statement)

    def batches(
        self, query: str, schema: pa.Schema | None = None
    ) -> Generator[pa.RecordBatch, None, None]:
        result = self._connection.sql(query)
        yield from result.to_arrow_reader(max(_BATCH_CELLS // self._width(schema), 64))

    def header(self, rows: str) -> pa.Schema:
        return self._connection.sql(f"SELECT * FROM {rows} LIMIT 0").to_arrow_reader().schema

    def checksum(self, columns: Sequence[str]) -> str:
        return f"sum(hash(hash({', '.join(columns)}))::HUGEINT)::VARCHAR"

    def columns(self, table: str) -> list[str] | None:
        found = self.tuples(f"SELECT column_name FROM duckdb_columns() WHERE {self._is(table)}")
        return [name for (name,) in found] or None

    def is_stamped(self, table: str) -> bool:
        return bool(STAMP.search(self._comment(table) or ""))

    def stamp(self, table: str, model_id: str) -> None:
        text = self.literal(restamped(self._comment(table), model_id))
        self.execute(f"COMMENT ON TABLE {self.table_name(table)} IS {text}")

    def insert(self, table: str, rows: pa.RecordBatchReader, create: bool) -> None:
        self._connection.register("streampca_rows", rows)
        start = "CREATE TABLE {} AS" if create else "INSERT INTO {} BY NAME"
        self.execute(f"{start.format(self.table_name(table))} SELECT * FROM streampca_rows")

    @staticmethod
    def _width(schema: pa.Schema | None) -> int:
        """Cells in a row, taking a list of unknown length for an embedding."""
        sizes = (
            getattr(f.type, "list_size", 1024) if pa.types.is_nested(f.type) else 1
            for f in schema or ()
        )
        return max(sum(sizes), 8)

    def _comment(self, table: str) -> str | None:
        found = self.tuples(f"SELECT comment FROM duckdb_tables() WHERE {self._is(table)}")
        return found[0][0] if found else None

    def _is(self, table: str) -> str:
        *groups, name = table.lower().split(".")
        schema = self.literal(groups[-1]) if groups else "current_schema()"
        here = f"database_name = current_database() AND lower(schema_name) = {schema}"
        return f"{here} AND lower(table_name) = {self.literal(name)}"
