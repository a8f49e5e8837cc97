"""A table in a database. Workers write parts to scratch, and one transaction loads them all."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from streampca.core.workspace import Workspace
from streampca.errors import Error, listing
from streampca.settings import SqlInput, SqlOutput
from streampca.sinks.base import Results, Sink
from streampca.sinks.tables import arrow_schema, check_columns, tables
from streampca.storage.databases import connected
from streampca.storage.databases.base import Database, guarded
from streampca.storage.staging import Stage
from streampca.storage.stamps import MODEL_ID

_SCHEMA = "schema.arrow"
_RESULT = re.compile(r"pc\d+|cause\d+(_share)?")


class SqlSink(Sink):
    def check(self) -> None:
        check_columns(self.layout)

    def prepare(self) -> None:
        self.path.mkdir()

    def write(self, part: int, results: Iterable[Results], workspace: Workspace) -> None:
        with (
            self.created(self.path / f"{part:09}.part", pa.OSFile) as file,
            pa.ipc.new_stream(file, arrow_schema(self.layout)) as writer,
        ):
            for table in tables(self.layout, results, workspace):
                writer.write_table(table)

    def finish(self) -> None:
        if len(list(self.path.glob("*.part"))) < len(self.layout.edges) - 1:
            raise Error(
                "Writing to SQL from a cluster needs a compute.scratch that all workers share."
            )
        (self.path / _SCHEMA).write_bytes(arrow_schema(self.layout).serialize())


@dataclass(frozen=True)
class StagedTable:
    """Rows under construction at `path`, which `publish` puts in a table."""

    settings: SqlOutput
    stage: Stage
    partition_by: str | None  # replace only the partitions that have new rows

    @property
    def path(self) -> Path:
        return self.stage.folder / "rows"

    @property
    def target(self) -> Path:
        return self.path  # Until the end, only scratch can fail.

    def check_replaceable(self, source: SqlInput | None) -> bool:
        """Return whether the table is there, with rows."""
        settings, name = self.settings, re.escape(self.settings.table.rpartition(".")[2])
        read = source and source.place == settings.place and (source.query or source.table)
        if read and re.search(
            rf'(?i)(^|\b(from|join)\s+|,\s*)("?\w+"?\.)*"?{name}"?(?![\w.])', read
        ):
            raise Error(
                f"The input reads {settings.table}, which the output would replace. Choose another "
                "table."
            )
        if settings.file and not os.path.exists(settings.file):
            return False
        with guarded(settings, "write to"), connected(settings, "write to") as database:
            return self._check_ours(database)

    def publish(self) -> None:
        settings, table = self.settings, self.settings.table
        schema = pa.ipc.read_schema(pa.py_buffer((self.path / _SCHEMA).read_bytes()))
        if settings.file:
            Path(settings.file).parent.mkdir(parents=True, exist_ok=True)
        with (
            guarded(settings, "write to"),
            connected(settings, "write to", writes=True) as database,
        ):
            database.lock(table)
            self._check_ours(database)
            if columns := database.columns(table):
                self._check_columns(columns, schema.names)
                # TRUNCATE would show an empty table to readers whose transaction began earlier.
                database.execute(f"DELETE FROM {database.table_name(table)}{self._where(database)}")
            rows = pa.RecordBatchReader.from_batches(schema, self._batches())
            database.insert(table, rows, create=not columns)
            database.stamp(table, schema.metadata[MODEL_ID.encode()].decode())
            database.commit()

    def _batches(self) -> Iterator[pa.RecordBatch]:
        for part in sorted(self.path.glob("*.part")):
            with pa.OSFile(str(part)) as file:
                yield from pa.ipc.open_stream(file)

    def _where(self, database: Database) -> str:
        if not (by := self.partition_by):
            return ""
        values = {value for batch in self._batches() for value in pc.unique(batch[by]).to_pylist()}
        return f" WHERE {database.among(database.name(by), values)}"

    def _check_ours(self, database: Database) -> bool:
        table = self.settings.table
        if not (
            database.columns(table)
            and database.tuples(f"SELECT 1 FROM {database.table_name(table)} LIMIT 1")
        ):
            return False
        if not database.is_stamped(table):
            raise Error(
                f"The table {table} holds rows that streampca did not write, so it will not be "
                "replaced. Empty it, or choose another."
            )
        return True

    def _check_columns(self, present: list[str], needed: list[str]) -> None:
        absent = [name for name in needed if name not in present]
        stale = [name for name in present if name not in needed and _RESULT.fullmatch(name)]
        if absent or stale:
            difference = f"lacks {listing(absent)}" if absent else f"also has {listing(stale)}"
            raise Error(
                f"The table {self.settings.table} {difference}. streampca changes no columns, "
                "since views may rest on them: alter or drop the table, and run again."
            )
