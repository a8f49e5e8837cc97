"""Three ways for Arrow to decode all of a footer's row groups into the same batches."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.parquet as pq

from streampca.errors import writing_scratch

# While spooling: few enough columns at once to hold their pages, and few enough files to open.
COLUMNS_AT_ONCE = 8
_MOST_SPOOLS = 64
_CELLS_PER_CALL = 1 << 17  # Short columns are read several at once, as a call costs too.


def whole(file: pq.ParquetFile, names: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
    """Hold all the rows. The fastest, as each column reuses the last one's warm buffers."""
    groups = range(file.num_row_groups)
    rows = sum(file.metadata.row_group(group).num_rows for group in groups)
    step = max(_CELLS_PER_CALL // rows, 1)
    columns = []
    for some in (names[low : low + step] for low in range(0, len(names), step)):
        columns += file.read_row_groups(groups, some, use_threads=False).select(some).columns
    yield from pa.table(columns, names=list(names)).combine_chunks().to_batches(size)


def streamed(file: pq.ParquetFile, names: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
    """Hold a page and a dictionary for every column."""
    for batch in file.iter_batches(size, columns=names, use_threads=False):
        yield batch.select(names)


def spooled(
    file: pq.ParquetFile,
    names: Sequence[str],
    size: int,
    scratch: str | None,
) -> Iterator[pa.RecordBatch]:
    """Hold a few columns' pages, by passing the rows through scratch disk."""
    with ExitStack() as stack:
        readers = []
        step = spool_width(len(names))
        for low in range(0, len(names), step):
            some = names[low : low + step]
            with writing_scratch(scratch):
                spool = stack.enter_context(tempfile.TemporaryFile(dir=scratch))
            schema = pa.schema(map(file.schema_arrow.field, some))
            writer = pa.ipc.new_stream(spool, schema)
            for batch in streamed(file, some, size):
                with writing_scratch(scratch):
                    writer.write_batch(batch)
                    spool.flush()
            spool.seek(0)
            readers.append(pa.ipc.open_stream(spool))
        for parts in zip(*readers, strict=True):
            columns = [column for part in parts for column in part.columns]
            yield pa.record_batch(columns, names=list(names))


def recut(
    every: Iterator[pa.RecordBatch], skip: int, rows: int, size: int
) -> Iterator[pa.RecordBatch]:
    """Yield so many rows after the first `skip`, in batches of exactly `size` and a rest."""
    parts, room = [], min(size, rows)
    for batch in every:
        batch, skip = batch[skip:], max(skip - len(batch), 0)
        while taken := min(room, len(batch)):
            parts.append(batch[:taken])
            batch, room, rows = batch[taken:], room - taken, rows - taken
            if not room:
                yield pa.concat_batches(parts) if parts[1:] else parts[0]
                parts, room = [], min(size, rows)
        if not rows:
            return
    raise OSError(f"it has {rows:,} rows fewer than its footer says")


def spool_width(n_columns: int) -> int:
    return max(COLUMNS_AT_ONCE, -(-n_columns // _MOST_SPOOLS))
