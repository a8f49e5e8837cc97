"""The rows of a SQL query, as Arrow batches."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from streampca.core.workspace import Workspace
from streampca.errors import Error, suggestion
from streampca.settings import Sql, SqlInput
from streampca.sources.arrays import GRID_SETTINGS, refuse_settings
from streampca.sources.base import Block, Partition, Request, Source, Span
from streampca.sources.columns import Roles, assign_roles, check_unique, is_id, is_list
from streampca.sources.paths import Found
from streampca.sources.spool import Counted, spooled
from streampca.sources.tables import table_schema, to_block
from streampca.storage.databases import connected, database_type, within_budget
from streampca.storage.databases.base import Database, guarded

_READ_BYTES = 16_000_000
_ACTION = "read from"


@dataclass(frozen=True)
class SqlPartition(Partition):
    label: str
    condition: str | None

    @property
    def name(self) -> str:
        return self.label

    def check_unchanged(self) -> None:
        pass  # Its snapshot, its lock or its spool sees to that.


class Session:
    """The connection that fixes a run's rows. Other processes get only the way to see them."""

    def __init__(self, settings: Sql) -> None:
        self.settings, self._stack, self._lock = settings, ExitStack(), threading.Lock()
        self.database = self._stack.enter_context(connected(settings, _ACTION))
        self.snapshot: str | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {"settings": self.settings, "snapshot": self.snapshot}

    def close(self) -> None:
        self._stack.close()

    @contextmanager
    def reading(self) -> Iterator[Database]:
        with guarded(self.settings, _ACTION), ExitStack() as stack:
            if database_type(self.settings).shares_connection:
                stack.enter_context(self._lock)
                database = self.database
            else:
                database = stack.enter_context(connected(self.settings, _ACTION))
                if self.snapshot:
                    database.import_snapshot(self.snapshot)
            yield database


@dataclass(frozen=True)
class SqlSource(Source):
    partitions: Sequence[SqlPartition]
    session: Session
    rows_clause: str  # what follows FROM
    expressions: dict[str, str]
    kinds: pa.Schema
    shows_changes: bool  # its fingerprints are more than counts
    spool: Path | None = None

    counted = False
    slow = True

    @property
    def libraries(self) -> set[str]:
        return {"duckdb" if self.session.settings.scheme == "duckdb" else "driver"}

    @property
    def read_bytes(self) -> int:
        return _READ_BYTES

    def close(self) -> None:
        self.session.close()

    def files(self) -> dict[Path, str | None] | None:
        settings = self.session.settings
        if settings.file:  # Both kinds keep their newest rows in a log beside the file.
            paths = (Path(settings.file + ending) for ending in ("", "-wal", ".wal"))
            return {path: None for path in paths if path.is_file() and path.stat().st_size}
        signs = {Path(each.name): each.fingerprint for each in self.partitions}
        return signs if self.shows_changes else None

    def spooling(self, folder: Path) -> Self:
        return replace(self, spool=folder)

    def spans(self, rows: int) -> Iterator[Span]:
        return (Span(each, 0, 0, each.rows) for each in self.partitions)

    def read(self, span: Span, workspace: Workspace, labels: Sequence[str]) -> Iterator[Block]:
        if self.spool:
            batches = spooled(self.spool, span, lambda: self._fetched(span, self.kinds.names))
        else:
            batches = self._fetched(span, self.schema.stored_names(labels))
        for batch, _ in batches:
            yield to_block(batch, self.schema, labels, workspace)

    def place(self, span: Span, row: int) -> str:
        return f"row {row:,} (counting from 0) of {span.partition.name}"

    def _fetched(self, span: Span, names: Sequence[str]) -> Iterator[Counted]:
        assert isinstance(span.partition, SqlPartition)
        kinds, condition = pa.schema(map(self.kinds.field, names)), span.partition.condition
        query = (
            f"SELECT {', '.join(self.expressions[name] for name in names)} FROM {self.rows_clause}"
        )
        query += f" WHERE {condition}" if condition else ""
        with self.session.reading() as database, closing(database.batches(query, kinds)) as batches:
            for batch in filter(len, batches):
                yield batch.rename_columns(names), 0


@dataclass(frozen=True)
class HeldSqlSource(SqlSource):
    """Of a file whose lock or snapshot is this process's."""

    portable = False


def open_source(files: Sequence[Found], request: Request) -> SqlSource:
    refuse_settings(request, "SQL", *GRID_SETTINGS, "csv")
    settings = request.job.input.sql
    assert settings is not None
    if settings.file and not Path(settings.file).is_file():
        raise Error(f"{settings.file} does not exist. Check input.sql.url.")
    session = Session(within_budget(settings, request.job.compute))
    try:
        with guarded(settings, _ACTION):
            return _described(session, settings, request)
    except BaseException:
        session.close()
        raise


def _described(session: Session, settings: SqlInput, request: Request) -> SqlSource:
    database, by = session.database, request.job.input.partition_by
    session.snapshot = database.export_snapshot()
    # The line breaks keep a last comment from swallowing the bracket.
    rows = (
        f"(\n{settings.query.strip().rstrip(';')}\n) AS q"
        if settings.query
        else database.table_name(str(settings.table))
    )
    header = database.header(rows)
    check_unique(header.names, "The query")
    for key, name in {"partition_by": by, "sql.updated_column": settings.updated_column}.items():
        if name and name not in header.names:
            raise Error(
                f"input.{key} names {name!r}, which is no column. {suggestion(name, header.names)}"
            )
    exact = {by, request.center_by, *(request.reading.keys or ()), *filter(is_id, header.names)}
    selected = {field.name: database.plain(field, field.name in exact) for field in header}
    table = pa.schema((name, kind) for name, (_, kind) in selected.items())
    roles = assign_roles(table, list(filter(None, [by, settings.updated_column])), request)
    expressions = {name: selected[name][0] for name in [*roles.used, *filter(None, [by])]}

    def sample(name: str) -> Iterator[pa.Array]:
        own = expressions[name]
        query = f"SELECT {own} FROM {rows} WHERE {own} IS NOT NULL LIMIT 64"
        return iter([batch.column(0) for batch in database.batches(query)])

    schema = table_schema(table, roles, sample)
    partitions = _partitions(database, rows, expressions, table, roles, request)
    kind = HeldSqlSource if settings.file else SqlSource
    return kind(
        schema,
        partitions,
        session,
        rows,
        expressions,
        pa.schema(map(table.field, roles.used)),
        _seeks_changes(request),
    )


def _partitions(
    database: Database,
    rows: str,
    expressions: dict[str, str],
    table: pa.Schema,
    roles: Roles,
    request: Request,
) -> list[SqlPartition]:
    job, by = request.job, request.job.input.partition_by
    if not (by or _seeks_changes(request)):
        return [
            SqlPartition(Path("query"), max(database.estimate(rows), 1), None, "the query", None)
        ]
    signs = ["count(*)", *_signs_of_change(database, expressions, roles, request)]
    if not by:
        [found] = database.tuples(f"SELECT {', '.join(signs)} FROM {rows}")
        return [SqlPartition(Path("query"), found[0], str(found), "the query", None)]
    if is_list(table.field(by).type):
        raise Error(f"input.partition_by cannot use {by!r}, which holds lists. Name another.")
    column = database.name(by)
    groups = database.tuples(
        f"SELECT {expressions[by]}, {', '.join(signs)} FROM {rows} GROUP BY {column} ORDER BY "
        f"{column}"
    )
    if by in job.input.select and groups:
        from streampca.sources.labels import selected

        values = pa.record_batch({by: pa.array([group[0] for group in groups])})
        groups = list(compress(groups, selected(values, {by: job.input.select[by]})))
    return [
        SqlPartition(
            Path("query"),
            found[0],
            str(found),
            f"{by}={value}",
            database.among(column, [value]),
            value=value,
        )
        for value, *found in sorted(groups, key=lambda group: group[0] is not None)
    ]


def _seeks_changes(request: Request) -> bool:
    """A checksum costs the server a scan, so it is taken only for `state`."""
    job = request.job
    return bool(job.state.path or (job.input.sql and job.input.sql.updated_column))


def _signs_of_change(
    database: Database, expressions: dict[str, str], roles: Roles, request: Request
) -> list[str]:
    job = request.job
    assert job.input.sql is not None
    if not _seeks_changes(request):
        return []
    if updated := job.input.sql.updated_column:
        return [f"{aggregate}({database.name(updated)})" for aggregate in ("min", "max")]
    if (checksum := database.checksum([expressions[name] for name in sorted(roles.used)])) is None:
        raise Error(
            "This driver has no checksum by which state could notice corrected rows. "
            "Set input.sql.updated_column to a column that changes with its row."
        )
    return [checksum]
