"""Parquet files, in bounded memory however large their row groups are."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from streampca.core.sizes import block_rows
from streampca.core.workspace import Workspace
from streampca.errors import reading
from streampca.sources.agreement import Headers
from streampca.sources.arrays import GRID_SETTINGS, refuse_settings
from streampca.sources.base import Block, Partition, Request, Source, Span, fingerprint
from streampca.sources.columns import assign_roles, index_columns
from streampca.sources.hive import hive_row, hive_table, with_hive
from streampca.sources.parquet import batches
from streampca.sources.parquet.memory import buffer_bytes, column_bytes, has_checksums, row_bytes
from streampca.sources.paths import Found
from streampca.sources.tables import table_schema, to_block
from streampca.storage.locations import is_remote, open_file
from streampca.storage.stamps import MODEL_ID

# Decoding a batch takes its values, their levels, and the block made from them.
_BATCH_COPIES = 4
_FOOTER_GROWTH = 12  # bytes in memory for each byte stored
_POLARS_BYTES = 100_000_000  # its library, and what its allocator keeps
_POLARS_BANDS = range(256 << 10, 64 << 20)  # worth its import, and small enough to hold
_BATCH_LABEL_BYTES = 4 << 20


@dataclass(frozen=True)
class ParquetFile(Partition):
    edges: tuple[int, ...]  # the first row of each row group, and then the number of rows
    hive: dict[str, pa.Scalar]

    def cuts(self, start: int, stop: int, rows: int) -> Iterator[tuple[int, int]]:
        """Split whole row groups into the shortest runs of at least `rows`, and what is left."""
        while start < stop:
            end = self.edges[bisect_left(self.edges, min(start + rows, stop))]
            yield start, end
            start = end

    def groups(self, start: int, stop: int) -> list[int]:
        every = range(bisect_left(self.edges, start), bisect_left(self.edges, stop))
        return [group for group in every if self.edges[group] < self.edges[group + 1]]


@dataclass(frozen=True)
class ParquetSource(Source):
    partitions: Sequence[ParquetFile]
    scratch: str | None
    footer_bytes: int
    column_bytes: Sequence[int]  # to stream each column of the largest row group, falling
    label_bytes: int  # in each row: a key may be a whole document
    polars: bool  # whether it may decode the features
    spools: bool = False

    @property
    def read_bytes(self) -> int:
        heights = {high - low for file in self.partitions for low, high in self._bands(file)} or {0}
        tallest, held = max(heights), max(map(self._held_bytes, heights))
        batch = _BATCH_COPIES * min(self._batch_rows, tallest) * self._row_bytes
        return self.footer_bytes + batch + held

    def frugal(self) -> Self:
        return replace(self, spools=True)

    def spans(self, rows: int) -> Iterator[Span]:
        for file in self.partitions:
            yield from (Span(file, a, b, b - a) for a, b in file.cuts(0, file.rows, rows))

    def read(self, span: Span, workspace: Workspace, labels: Sequence[str]) -> Iterator[Block]:
        file, schema = span.partition, self.schema
        assert isinstance(file, ParquetFile)
        names = schema.stored_names(labels)
        bands = list(file.cuts(span.start, span.stop, self._batch_rows))
        ahead = all(self._is_whole(stop - start) for start, stop in bands)
        footer = None
        if span.rows < file.rows:  # Parsed for each task, it would cost the file's size squared.
            footer = workspace.remembered(file.path, lambda: _footer(file.path))
        with _opened(file.path, footer, len(self.column_bytes), ahead) as parquet:
            needed = set(names)
            wanted = [name for name in parquet.schema_arrow.names if name in needed]
            for start, stop in bands:
                for batch in self._batches(file, parquet, wanted, start, stop):
                    yield to_block(with_hive(batch, file.hive, names), schema, labels, workspace)
                    start += len(batch)
                batch = None  # It keeps its whole band in memory.
                if start != stop:
                    raise OSError(f"its rows end at {start:,}, but its footer says {stop:,}")

    def _batches(
        self, file: ParquetFile, parquet: pq.ParquetFile, names: list[str], start: int, stop: int
    ) -> Iterator[pa.RecordBatch]:
        groups, rows = file.groups(start, stop), stop - start
        size = -(-rows // -(-rows // self._batch_rows))  # Equal batches leave no short one.
        if self.spools and len(names) > batches.COLUMNS_AT_ONCE:
            return batches.spooled(parquet, groups, names, size, self.scratch)
        if self._is_for_polars(rows):
            lists = self.schema.stored_names(())
            return batches.by_polars(parquet, groups, names, size, file.path, start, lists)
        if self._is_whole(rows):
            return batches.whole(parquet, groups, names, size)
        return batches.streamed(parquet, groups, names, size)

    def _held_bytes(self, rows: int) -> int:
        """What the way that `_batches` takes for so many rows holds."""
        if self.spools:
            return sum(self.column_bytes[: batches.spool_width(len(self.column_bytes))])
        if self._is_for_polars(rows):
            return _POLARS_BYTES + 2 * rows * self._row_bytes
        if self._is_whole(rows):
            return rows * self._row_bytes + sum(self.column_bytes[:2])
        return sum(self.column_bytes)

    def _is_for_polars(self, rows: int) -> bool:
        # It parses the footer for each band, so that must be small beside the band.
        size = rows * self._row_bytes
        return (
            self.polars
            and not self.spools
            and size in _POLARS_BANDS
            and self.footer_bytes < size / 8
        )

    def _is_whole(self, rows: int) -> bool:
        return rows <= self._most_whole_rows and not self.spools

    def _bands(self, file: ParquetFile) -> list[tuple[int, int]]:
        return list(file.cuts(0, file.rows, self._batch_rows)) or [(0, 0)]

    @property
    def _batch_rows(self) -> int:
        rows = block_rows(len(self.schema.features), self.schema.dtype.itemsize)
        return min(rows, _BATCH_LABEL_BYTES // max(self.label_bytes, 1) + 1)

    @property
    def _row_bytes(self) -> int:
        schema = self.schema
        return len(schema.features) * schema.dtype.itemsize + self.label_bytes

    @cached_property
    def _most_whole_rows(self) -> int:
        """Decoding whole pays where it holds no more than streaming would."""
        if any(column.shape for column in self.schema.features.columns):
            return 0
        return 2 * sum(self.column_bytes) // self._row_bytes


def open_source(files: Sequence[Found], request: Request) -> ParquetSource:
    refuse_settings(request, "Parquet files", *GRID_SETTINGS, "csv")
    hive = hive_table(files)
    headers, partitions, model_ids, indexes = Headers(), [], set(), list(hive)
    footer, largest = 0, (-1, files[0].path, None)
    for number, (path, _, _) in enumerate(files):
        state = fingerprint(path)
        with _opened(path) as parquet:
            metadata, header = parquet.metadata, parquet.schema_arrow
        groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
        edges = (0, *accumulate(group.num_rows for group in groups))
        partitions.append(ParquetFile(path, edges[-1], state, edges, hive_row(hive, number)))
        if headers.add(path, header, edges[-1]):
            indexes += index_columns(header)
        if stamp := (header.metadata or {}).get(MODEL_ID.encode()):
            model_ids.add(stamp.decode())
        footer = max(footer, metadata.serialized_size)
        for group in groups:
            if group.total_byte_size > largest[0]:
                largest = group.total_byte_size, path, group

    table = headers.union({key: column.type for key, column in hive.items()})
    roles = assign_roles(table, indexes, request)
    headers.check([name for name in roles.used if name not in hive])
    schema = table_schema(table, roles, lambda name: _column(partitions, name))
    _, path, group = largest
    with reading(path), open_file(path) as file:
        sizes = column_bytes(path, file, group, set(roles.used)) if group else ()
        return ParquetSource(
            replace(schema, model_ids=frozenset(model_ids)),
            partitions,
            request.job.compute.scratch,
            _FOOTER_GROWTH * footer,
            sorted(sizes, reverse=True),
            row_bytes(group, set(roles.labels)) if group else 0,
            # Polars would not verify checksums, and has its own idea of credentials.
            _are_float_lists(table, roles.features)
            and not is_remote(path)
            and not (group and has_checksums(file, group)),
        )


def _are_float_lists(table: pa.Schema, names: Sequence[str]) -> bool:
    """Plainly named ones: Polars takes `*` and `^…$` for patterns."""
    lists, floats = (
        (pa.ListType, pa.LargeListType, pa.FixedSizeListType),
        (pa.float32(), pa.float64()),
    )
    kinds = (table.field(name).type for name in names)
    plain = not any(name == "*" or name.startswith("^") for name in names)
    return plain and all(isinstance(kind, lists) and kind.value_type in floats for kind in kinds)


def _column(files: Sequence[ParquetFile], name: str) -> Iterator[pa.Array]:
    for file in filter(lambda each: each.rows, files):
        with _opened(file.path) as parquet:
            for batch in parquet.iter_batches(64, columns=[name], use_threads=False):
                yield batch[name]


def _footer(path: Path) -> pq.FileMetaData:
    with _opened(path) as parquet:
        return parquet.metadata


@contextmanager
def _opened(
    path: Path, footer: pq.FileMetaData | None = None, n_columns: int = 1, ahead: bool = False
) -> Iterator[pq.ParquetFile]:
    # Only both buffer settings together keep a large row group from being loaded whole.
    with (
        reading(path, pa.ArrowException, UnicodeDecodeError),
        open_file(path, ahead=ahead) if is_remote(path) else pa.OSFile(str(path)) as file,
        pq.ParquetFile(
            file,
            metadata=footer,
            pre_buffer=False,
            buffer_size=0 if ahead and is_remote(path) else buffer_bytes(path, n_columns),
            page_checksum_verification=True,
        ) as parquet,
    ):
        yield parquet
