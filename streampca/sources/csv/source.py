"""Text tables, plain or compressed: CSV, TSV, and columns divided by spaces."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Self

import pyarrow as pa

from streampca.core.workspace import Workspace
from streampca.errors import Error
from streampca.sources.agreement import Headers
from streampca.sources.arrays import GRID_SETTINGS, refuse_settings
from streampca.sources.base import Block, Request, Source, Span
from streampca.sources.columns import assign_roles
from streampca.sources.csv.describing import describe
from streampca.sources.csv.file import TextFile
from streampca.sources.csv.numbers import MARKERS
from streampca.sources.hive import hive_row, hive_table, with_hive
from streampca.sources.paths import Found
from streampca.sources.spool import spooled
from streampca.sources.tables import table_schema, to_block
from streampca.storage.locations import each_file
from streampca.storage.stamps import csv_stamp

_MANY_FILES = 16  # For fewer, loading a kernel would take longer than it saves.
_PIECE_COPIES = 20  # of two pieces: as read, cut, split, gathered, converted and stacked


@dataclass(frozen=True)
class CsvSource(Source):
    partitions: Sequence[TextFile]
    kinds: pa.Schema  # how to parse each feature and label
    hive: dict[Path, dict[str, pa.Scalar]]
    spool: Path | None = None

    counted = False
    slow = True

    @property
    def read_bytes(self) -> int:
        pieces = (min(f.piece_bytes, f.rows * f.row_bytes) for f in self.partitions)
        return _PIECE_COPIES * max(pieces, default=0)

    def spooling(self, folder: Path) -> Self:
        return replace(self, spool=folder)

    def spans(self, rows: int) -> Iterator[Span]:
        for file in self.partitions:
            yield from file.spans(rows // 2)  # Text takes that much longer to read.

    def read(self, span: Span, workspace: Workspace, labels: Sequence[str]) -> Iterator[Block]:
        names, hive = self.schema.stored_names(labels), self.hive[span.partition.path]
        if self.spool:
            batches = spooled(self.spool, span, lambda: self._parsed(span, self.kinds.names))
        else:
            batches = self._parsed(span, names)
        for batch, blank in batches:
            block = to_block(with_hive(batch, hive, names), self.schema, labels, workspace)
            yield replace(block, tally={"rows_blank": blank})

    def place(self, span: Span, row: int) -> str:
        return _file(span).place(span, row)

    def _parsed(self, span: Span, names: Sequence[str]) -> Iterator[tuple[pa.RecordBatch, int]]:
        file = _file(span)
        parser, stored = file.parser, set(file.dialect.names)
        kinds = pa.schema(self.kinds.field(name) for name in names if name in stored)
        numbers = {f.name for f in kinds if f.type == pa.float64()} - {*self.schema.label_names}
        for piece in file.pieces(span, numbers):
            yield parser.typed(piece.texts, kinds), piece.blank


def _file(span: Span) -> TextFile:
    assert isinstance(span.partition, TextFile)
    return span.partition


def open_source(files: Sequence[Found], request: Request) -> CsvSource:
    refuse_settings(request, "tables", *GRID_SETTINGS)
    given, hive = request.reading.csv, hive_table(files)
    markers = MARKERS.union(request.reading.missing_values)
    headers, paths = Headers(), [file.path for file in files]
    first = describe(paths[0], given, markers)
    like = first if len(paths) > _MANY_FILES else None
    rest = each_file(
        partial(describe, given=given, markers=markers, like=like), paths[1:], paths[0]
    )
    partitions = []
    for file, header, _ in chain([first], rest):
        headers.add(file.path, header, file.rows)
        partitions.append(file)

    if not any(file.rows for file in partitions) and not request.fitted:
        raise Error(f"{files[0].path} has no rows. Check input.path and input.csv.skip_rows.")
    table = headers.union({key: column.type for key, column in hive.items()})
    # A column whose first cells are all missing is taken for numbers: if it is not, that shows.
    table = pa.schema((f.name, pa.float64() if f.type == pa.null() else f.type) for f in table)
    # A spreadsheet may save its dates as serial numbers.
    dates = [name for name in table.names if f"_{name.lower()}".endswith(("_date", " date"))]
    roles = assign_roles(table, [*hive, *dates], request)
    headers.check([name for name in roles.used if name not in hive])
    # Only a key must stay whole: any other column of integers may hold 1.5 further down.
    kinds = pa.schema(
        (f.name, pa.float64() if f.type == pa.int64() and f.name not in roles.keys else f.type)
        for f in map(table.field, roles.used)
    )
    model_ids = frozenset(filter(None, each_file(csv_stamp, paths, paths[0])))
    schema = replace(table_schema(kinds, roles, lambda name: ()), model_ids=model_ids)
    values = {file.path: hive_row(hive, number) for number, file in enumerate(files)}
    return CsvSource(schema, partitions, kinds, values)
