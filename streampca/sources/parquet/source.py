"""Parquet files, in bounded memory however large their row groups are."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from streampca.core.sizes import block_rows
from streampca.core.workspace import Workspace
from streampca.errors import reading
from streampca.sources.base import Block, Source, Span
from streampca.sources.binary import SLACK
from streampca.sources.hive import with_hive
from streampca.sources.joining import Joined, most_joined, one_by_one
from streampca.sources.parquet import batches, small
from streampca.sources.parquet.direct import Decoder
from streampca.sources.parquet.file import DAMAGE, REQUEST_BYTES, ParquetFile, Run, opened
from streampca.sources.parquet.footer import Footer
from streampca.sources.tables import labels_of, to_block
from streampca.storage.locations import is_remote

# Decoding a batch takes its values, their levels, and the block made from them.
_BATCH_COPIES = 4
_BATCH_LABEL_BYTES = 4 << 20
_PLAIN_LABELS = 1 << 17
_LEAST_BAND_BYTES = 4 << 20
_STORED_GROWTH = 1.5  # Floats with a dictionary take more room than without.
# Arrow must decode all the labels before each share of a row group, so there are not many.
_MOST_SHARES = 8
_PAGE_CELLS = 1 << 17  # in a usual page, at most. A shorter share would mostly decode others' rows.


class _Read(NamedTuple):
    """What is left to read of a run, in batches of `size` rows."""

    file: ParquetFile
    footer: Footer  # of the run's row groups alone
    run: Run
    size: int

    def after(self, rows: int) -> Self:
        return self._replace(run=self.run._replace(start=self.run.start + rows))


@dataclass(frozen=True)
class ParquetSource(Source):
    partitions: Sequence[ParquetFile]
    scratch: str | None
    column_bytes: Sequence[int]  # to stream each column of the largest row group, falling
    label_bytes: int  # in each row: a key may be a whole document
    spools: bool = False

    @property
    def read_bytes(self) -> int:
        runs = (file.cuts(0, file.rows, self._batch_rows) for file in self.partitions)
        heights = {high - low for own in runs for low, high in own} or {0}
        tallest, held = max(heights), max(map(self._held_bytes, heights))
        batch = _BATCH_COPIES * min(self._batch_rows, tallest) * self._row_bytes
        joined = most_joined(self) * self._row_bytes
        footer = max((file.footer_bytes(self._batch_rows) for file in self.partitions), default=0)
        if not self.spools and any(
            each.layout and is_remote(each.path) for each in self.partitions
        ):
            band = min(self._band_rows, tallest) * self._row_bytes
            held = int(_STORED_GROWTH * held) + band + REQUEST_BYTES
        return footer + batch + held + (1 if self.spools else small.COPIES) * joined

    @property
    def joined_rows(self) -> int:
        return self._batch_rows

    @property
    def reads_together(self) -> bool:
        return all(file.layout for file in self.partitions)

    def frugal(self) -> Self:
        return replace(self, spools=True)

    def spans(self, rows: int) -> Iterator[Span]:
        for file in self.partitions:
            for start, stop in file.cuts(0, file.rows, rows):
                # Each share of a remote row group would fetch it all.
                layout = None if is_remote(file.path) else file.layout
                least = max(rows, _PAGE_CELLS // (layout.features.width or 1)) if layout else stop
                shares = min(max((stop - start) // least, 1), _MOST_SHARES)
                ends = (start + (stop - start) * share // shares for share in range(shares + 1))
                yield from (Span(file, low, high, high - low) for low, high in pairwise(ends))

    def read(self, span: Span, workspace: Workspace, labels: Sequence[str]) -> Iterator[Block]:
        if isinstance(file := span.partition, Joined):
            room = 0 if self.spools else self._batch_rows * self._row_bytes
            block = small.read(file, self.schema, room, workspace, labels)
            yield block or one_by_one(self, file, self.schema.dtype, workspace, labels)
            return
        assert isinstance(file, ParquetFile)
        with reading(file.path, *DAMAGE):
            # Read for each task, it would cost the file's size squared.
            whole = workspace.remembered(file.path, file.footer)
            for run in file.runs(span.start, span.stop, self._batch_rows):
                footer, rows = whole.only(run.groups, file.places), run.stop - run.start
                size = -(-rows // -(-rows // self._batch_rows))  # Equal batches leave no short one.
                read = _Read(file, footer, run, size)
                with self._decoder(read, workspace) as decoder:
                    yield from self._blocks(read, decoder, workspace, labels)

    @contextmanager
    def _decoder(self, read: _Read, workspace: Workspace) -> Iterator[Decoder | None]:
        """A local file is read a page at a time. Of a remote one, a whole run must be held."""
        file, footer, run, size = read
        if self.spools or not file.layout:
            yield None
            return
        bands = range(run.start, run.stop, max(self._band_rows // size, 1) * size)
        decoder = partial(Decoder, file.layout, footer, bands, size, workspace)
        if not is_remote(file.path):
            with file.path.open("rb", buffering=0) as stored:
                yield decoder(stored.fileno(), np.array([[0, file.size]]))
            return
        own = file.layout.features.stretch(footer, file.size)
        if 0 < len(own) <= _STORED_GROWTH * self._held_bytes(run.rows):
            content = workspace.array("files", (len(own) + SLACK,), np.uint8)
            file.fetch(own.start, content[:-SLACK])
            yield decoder(content, np.array([[0, own.stop]]) - own.start)
        else:
            yield None

    def _blocks(
        self, read: _Read, decoder: Decoder | None, workspace: Workspace, labels: Sequence[str]
    ) -> Iterator[Block]:
        """The blocks are the same, whichever decoder makes them."""
        schema = self.schema
        if decoder:
            with closing(self._labels(read, decoder, labels)) as named:
                for cells in decoder.features(schema.dtype):
                    yield Block(cells, next(named) if labels else None)
                    read = read.after(len(cells))
        if read.run.start < read.run.stop:
            workspace.release("band")
            workspace.release("files")
            for batch in self._batches(read, schema.stored_names(labels)):
                yield to_block(batch, schema, labels, workspace)

    def _labels(
        self, read: _Read, decoder: Decoder, names: Sequence[str]
    ) -> Generator[pa.RecordBatch, None, None]:
        """One batch for each block. Plain numbers are decoded for many blocks at once."""
        schema, (_, _, run, size) = self.schema, read
        if stored := decoder.layout.stored(names):
            many = max(_PLAIN_LABELS // len(names) // size, 1) * size
            decoder = replace(decoder, bands=range(run.start, run.stop, many), size=many)
            for batch in decoder.labels(stored):
                own = labels_of(with_hive(batch, read.file.hive, names), schema, names)
                yield from (own.slice(low, size) for low in range(0, len(own), size))
                read = read.after(len(own))
        yield from (labels_of(batch, schema, names) for batch in self._batches(read, names))

    def _batches(self, read: _Read, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """By Arrow, in whichever way the budget allows."""
        file, footer, run, size = read
        is_whole = self._is_whole(run.rows)
        with opened(file.path, footer.metadata, len(self.column_bytes), is_whole) as parquet:
            needed = set(names)
            stored = [name for name in parquet.schema_arrow.names if name in needed]
            if self.spools and len(stored) > batches.COLUMNS_AT_ONCE:
                every = batches.spooled(parquet, stored, size, self.scratch)
            elif is_whole and stored:
                every = batches.whole(parquet, stored, size)
            else:
                every = batches.streamed(parquet, stored, size)
            for batch in batches.recut(every, run.start, run.stop - run.start, size):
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
        """Enough to span a page of each column, and many of a lone one: few are decoded twice."""
        size = sum(self.column_bytes) // 2 + 3 * max(self.column_bytes, default=0)
        return max(size, _LEAST_BAND_BYTES) // self._row_bytes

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
