"""PostgreSQL 14 and later."""

import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from adbc_driver_postgresql import StatementOptions, dbapi

from streampca.errors import Error
from streampca.settings import Sql
from streampca.storage.databases.adbc import Adbc
from streampca.storage.databases.base import STAMP, Database, restamped

_BATCH_BYTES = 2 << 20
_STAGING = "streampca_staging"


class Postgres(Adbc):
    def __init__(self, settings: Sql, writes: bool) -> None:
        self.connection = dbapi.connect(settings.url.get_secret_value(), autocommit=True)
        level = "READ COMMITTED" if writes else "REPEATABLE READ READ ONLY"
        self.execute(f"BEGIN ISOLATION LEVEL {level}")

    def commit(self) -> None:
        self.execute("COMMIT")

    def cursor(self) -> Any:
        cursor = self.connection.cursor()
        cursor.adbc_statement.set_options(
            **{StatementOptions.BATCH_SIZE_HINT_BYTES.value: str(_BATCH_BYTES)}
        )
        return cursor

    def header(self, rows: str) -> pa.Schema:
        return self._header(f"SELECT * FROM {rows} LIMIT 0")

    def export_snapshot(self) -> str:
        # This transaction stays idle while others read, and must outlast them.
        self.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        return str(self.tuples("SELECT pg_export_snapshot()")[0][0])

    def import_snapshot(self, snapshot: str) -> None:
        self.execute(f"SET TRANSACTION SNAPSHOT {self.literal(snapshot)}")
        # A scan that joins another, or runs in parallel, gives its rows in another order.
        self.execute("SET LOCAL synchronize_seqscans = off")
        self.execute("SET LOCAL max_parallel_workers_per_gather = 0")

    def estimate(self, rows: str) -> int:
        with self.connection.cursor() as cursor:
            cursor.adbc_statement.set_options(**{StatementOptions.USE_COPY.value: "false"})
            cursor.execute(f"EXPLAIN (FORMAT JSON) SELECT * FROM {rows}")
            return int(json.loads(cursor.fetchone()[0])[0]["Plan"]["Plan Rows"])

    def plain(self, field: pa.Field, exact: bool) -> tuple[str, pa.DataType]:
        name, kind = self.name(field.name), field.type
        own = getattr(kind, "type_name", None)  # The driver knows NUMERIC and others only by name.
        if pa.types.is_list(kind) and getattr(kind.value_type, "type_name", None) == "numeric":
            return f"{name}::float8[]", pa.list_(pa.float64())
        if own in ("vector", "halfvec"):
            return f"{name}::real[]", pa.list_(pa.float32())
        if own == "numeric" and not exact:
            return f"{name}::float8", pa.float64()
        is_text = isinstance(kind, pa.BaseExtensionType) or kind == pa.string()
        return (f"{name}::text", pa.string()) if is_text else (name, kind)

    def checksum(self, columns: Sequence[str]) -> str:
        # A record's hash is linear in its cells', so it is mixed again. With a seed of 0, a
        # null and a zero would hash alike.
        return f"sum(hashint8extended(hash_record_extended(ROW({', '.join(columns)}), 1), 1))::text"

    def literal(self, value: object) -> str:
        """Always quoted, so that it takes the type of what it is compared with."""
        text = "\\x" + value.hex() if isinstance(value, bytes) else str(value)
        return "E" + Database.literal(self, text.replace("\\", "\\\\"))

    def lock(self, table: str) -> None:
        name = self.literal(table.split(".")[-1])
        self.execute(f"SELECT pg_advisory_xact_lock(hashtextextended({name}, 0))")

    def columns(self, table: str) -> list[str] | None:
        return list(self._types(table)) or None

    def is_stamped(self, table: str) -> bool:
        return bool(STAMP.search(self._comment(table)[0] or ""))

    def stamp(self, table: str, model_id: str) -> None:
        comment, is_owner = self._comment(table)
        if is_owner:
            text = self.literal(restamped(comment, model_id))
            self.execute(f"COMMENT ON TABLE {self.table_name(table)} IS {text}")
        elif not self.is_stamped(table):
            raise Error(
                f"Only the owner of {table} can mark it as an output. Have them run: "
                f"COMMENT ON TABLE {self.table_name(table)} IS 'streampca model_id 0'"
            )

    def insert(self, table: str, rows: pa.RecordBatchReader, create: bool) -> None:
        """By way of a temporary table, since a binary COPY converts no type."""
        names, target = rows.schema.names, self.table_name(table)
        with self.connection.cursor() as cursor:
            cursor.adbc_ingest(_STAGING, rows, "create", temporary=True)
        if create:
            self.execute(f"CREATE TABLE {target} AS SELECT * FROM pg_temp.{_STAGING}")
            return
        types = self._types(table)
        cells = ", ".join(f"{self.name(name)}::{types[name]}" for name in names)
        into = ", ".join(map(self.name, names))
        self.execute(f"INSERT INTO {target} ({into}) SELECT {cells} FROM pg_temp.{_STAGING}")

    def _relation(self, table: str) -> str:
        return f"to_regclass({self.literal(self.table_name(table))})"

    def _types(self, table: str) -> dict[str, str]:
        # Without their modifiers: a cast would cut a long text short, where storing it fails.
        return dict(
            self.tuples(
                "SELECT attname::text, format_type(atttypid, -1) FROM pg_attribute "
                f"WHERE attrelid = {self._relation(table)} AND attnum > 0 AND NOT attisdropped"
            )
        )

    def _comment(self, table: str) -> tuple[Any, ...]:
        return self.tuples(
            "SELECT obj_description(oid, 'pg_class'), pg_has_role(relowner, 'USAGE') "
            f"FROM pg_class WHERE oid = {self._relation(table)}"
        )[0]
