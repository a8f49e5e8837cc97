"""Parquet files, in bounded memory however large their row groups are."""

from bisect import bisect_left, bisect_right
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Self

import pyarrow as pa
import pyarrow.parquet as pq

from streampca.core.sizes import block_rows
from streampca.core.workspace import Array, Workspace
from streampca.errors import reading
from streampca.sources.base import Block, Partition, Source, Span
from streampca.sources.hive import with_hive
from streampca.sources.parquet import batches, direct
from streampca.sources.parquet.direct import Leaves
from streampca.sources.parquet.footer import Footer
from streampca.sources.parquet.memory import buffer_bytes
from streampca.sources.tables import labels_of, to_block
from streampca.storage.locations import is_remote, open_file

DAMAGE = pa.ArrowException, UnicodeDecodeError
# Decoding a batch takes its values, their levels, and the block made from them.
_BATCH_COPIES = 4
_BATCH_LABEL_BYTES = 4 << 20
_LEAST_BAND_BYTES = 4 << 20
# Arrow must decode all the labels before each share of a row group, so there are not many.
_MOST_SHARES = 8
_PAGE_CELLS = 1 << 17  # in a usual page, at most. A shorter share would mostly decode others' rows.


class Run(NamedTuple):
    """Row groups that are decoded together, and the rows wanted of them."""

    groups: list[int]
    rows: int
    start: int
    stop: int


@dataclass(frozen=True)
class ParquetFile(Partition):
    edges: tuple[int, ...]  # the first row of each row group, and then the number of rows
    hive: dict[str, pa.Scalar]
    leaves: Leaves | None  # if it can be decoded directly

    def cuts(self, start: int, stop: int, rows: int) -> Iterator[tuple[int, int]]:
        """Split whole row groups into the shortest runs of at least `rows`, and what is left."""
        while start < stop:
            end = self.edges[bisect_left(self.edges, min(start + rows, stop))]
            yield start, end
            start = end

    def runs(self, start: int, stop: int, rows: int) -> Iterator[Run]:
        edges = self.edges
        first, last = edges[bisect_right(edges, start) - 1], edges[bisect_left(edges, stop)]
        for low, high in self.cuts(first, last, rows):
            every = range(bisect_left(edges, low), bisect_left(edges, high))
            groups = [group for group in every if edges[group] < edges[group + 1]]
            yield Run(groups, high - low, max(start - low, 0), min(stop, high) - low)


@dataclass(frozen=True)
class ParquetSource(Source):
    partitions: Sequence[ParquetFile]
    scratch: str | None
    footer_bytes: int
    column_bytes: Sequence[int]  # to stream each column of the largest row group, falling
    label_bytes: int  # in each row: a key may be a whole document
    spools: bool = False

    @property
    def read_bytes(self) -> int:
        runs = (file.cuts(0, file.rows, self._batch_rows) for file in self.partitions)
        heights = {high - low for own in runs for low, high in own} or {0}
        tallest, held = max(heights), max(map(self._held_bytes, heights))
        batch = _BATCH_COPIES * min(self._batch_rows, tallest) * self._row_bytes
        return self.footer_bytes + batch + held

    def frugal(self) -> Self:
        return replace(self, spools=True)

    def spans(self, rows: int) -> Iterator[Span]:
        for file in self.partitions:
            for start, stop in file.cuts(0, file.rows, rows):
                least = max(rows, _PAGE_CELLS // (file.leaves.width or 1)) if file.leaves else stop
                shares = min(max((stop - start) // least, 1), _MOST_SHARES)
                ends = (start + (stop - start) * share // shares for share in range(shares + 1))
                yield from (Span(file, low, high, high - low) for low, high in pairwise(ends))

    def read(self, span: Span, workspace: Workspace, labels: Sequence[str]) -> Iterator[Block]:
        file = span.partition
        assert isinstance(file, ParquetFile)
        with reading(file.path, *DAMAGE):
            # Parsed for each task, it would cost the file's size squared.
            footer = workspace.remembered(file.path, lambda: Footer.of(file.path))
            for run in file.runs(span.start, span.stop, self._batch_rows):
                yield from self._blocks(file, footer, run, workspace, labels)

    def _blocks(
        self,
        file: ParquetFile,
        footer: Footer,
        run: Run,
        workspace: Workspace,
        labels: Sequence[str],
    ) -> Iterator[Block]:
        """The blocks are the same, whichever decoder makes them."""
        rows, schema = run.stop - run.start, self.schema
        size = -(-rows // -(-rows // self._batch_rows))  # Equal batches leave no short one.
        with closing(self._batches(file, footer, run, labels, size)) as named:
            for cells in self._direct(file, footer, run, size, workspace):
                yield Block(cells, labels_of(next(named), schema, labels) if labels else None)
                run = run._replace(start=run.start + len(cells))
        if run.start < run.stop:
            workspace.release("band")
            for batch in self._batches(file, footer, run, schema.stored_names(labels), size):
                yield to_block(batch, schema, labels, workspace)

    def _direct(
        self, file: ParquetFile, footer: Footer, run: Run, size: int, workspace: Workspace
    ) -> Iterator[Array]:
        if self.spools or not file.leaves:
            return
        if (chunks := file.leaves.chunks(footer, run.groups)) is not None:
            count = max(self._band_rows // size, 1)
            bands = range(run.start, run.stop, count * size)
            yield from direct.blocks(
                file.path, file.leaves, chunks, bands, size, self.schema.dtype, workspace
            )

    def _batches(
        self, file: ParquetFile, footer: Footer, run: Run, names: Sequence[str], size: int
    ) -> Generator[pa.RecordBatch, None, None]:
        """By Arrow, in whichever way the budget allows."""
        rows = run.stop - run.start
        is_whole = self._is_whole(run.rows)
        with opened(file.path, footer.metadata, len(self.column_bytes), is_whole) as parquet:
            needed = set(names)
            stored = [name for name in parquet.schema_arrow.names if name in needed]
            if self.spools and len(stored) > batches.COLUMNS_AT_ONCE:
                every = batches.spooled(parquet, run.groups, stored, size, self.scratch)
            elif is_whole and stored:
                every = batches.whole(parquet, run.groups, stored, size)
            else:
                every = batches.streamed(parquet, run.groups, stored, size)
            for batch in batches.recut(every, run.start, rows, size):
                yield with_hive(batch, file.hive, names)

    def _held_bytes(self, rows: int) -> int:
        """What Arrow holds for so many rows. A band that is decoded directly takes no more."""
        if self.spools:
            return sum(self.column_bytes[: batches.spool_width(len(self.column_bytes))])
        if self._is_whole(rows):
            return rows * self._row_bytes + sum(self.column_bytes[:2])
        return sum(self.column_bytes) + 4 * max(self.column_bytes, default=0)

    def _is_whole(self, rows: int) -> bool:
        return rows <= self._most_whole_rows and not self.spools

    @cached_property
    def _batch_rows(self) -> int:
        rows = block_rows(len(self.schema.features), self.schema.dtype.itemsize)
        return min(rows, _BATCH_LABEL_BYTES // max(self.label_bytes, 1) + 1)

    @cached_property
    def _band_rows(self) -> int:
        """Enough to span a page of each column, so that few are decoded twice."""
        return max(sum(self.column_bytes) // 2, _LEAST_BAND_BYTES) // self._row_bytes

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


@contextmanager
def opened(
    path: Path, footer: pq.FileMetaData | None = None, n_columns: int = 1, ahead: bool = False
) -> Iterator[pq.ParquetFile]:
    # Only both buffer settings together keep a large row group from being loaded whole.
    with (
        reading(path, *DAMAGE),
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
