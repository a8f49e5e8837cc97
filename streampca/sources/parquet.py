"""Parquet files, streamed a few pages at a time however large their row groups are."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from streampca.core.model import Recipe
from streampca.core.sizes import block_rows
from streampca.core.workspace import Workspace
from streampca.errors import reading
from streampca.settings import Job
from streampca.sources.agreement import Headers
from streampca.sources.arrays import refuse_settings
from streampca.sources.base import Block, Partition, Schema, Span, fingerprint
from streampca.sources.columns import assign_roles, index_columns
from streampca.sources.hive import hive_table
from streampca.sources.parquet_memory import BUFFER_BYTES, streaming_bytes
from streampca.sources.paths import Found
from streampca.sources.tables import keys_of, table_schema, to_block
from streampca.storage.stamps import MODEL_ID

# Decoding a batch takes its values, their levels, and the block made from them.
_BATCH_COPIES = 4


@dataclass(frozen=True)
class ParquetFile(Partition):
    edges: tuple[int, ...]  # the first row of each row group, and then the number of rows
    hive: dict[str, pa.Scalar]


@dataclass(frozen=True)
class ParquetSource:
    schema: Schema
    partitions: Sequence[ParquetFile]
    read_bytes: int

    def spans(self, rows: int) -> Iterator[Span]:
        for file in self.partitions:
            start = 0
            for edge in file.edges:
                if edge - start >= rows or start < edge == file.rows:
                    yield Span(file, start, edge)
                    start = edge

    def read(self, span: Span, workspace: Workspace, with_keys: bool) -> Iterator[Block]:
        file, start, schema = span.partition, span.start, self.schema
        assert isinstance(file, ParquetFile)
        names = [str(column.name) for column in schema.features.columns]
        names += schema.key_names if with_keys else []
        groups = range(bisect_left(file.edges, start), bisect_left(file.edges, span.stop))
        size = block_rows(len(schema.features), schema.dtype.itemsize)
        with _opened(file.path) as parquet:
            stored = set(parquet.schema_arrow.names)
            wanted = [name for name in names if name in stored]
            for batch in parquet.iter_batches(size, groups, wanted, use_threads=False):
                for name in file.hive.keys() & set(names) - stored:
                    batch = batch.append_column(name, pa.repeat(file.hive[name], len(batch)))
                block = to_block(batch, schema, start, file.path, workspace)
                yield (
                    replace(block, keys=keys_of(batch, schema.keys))
                    if with_keys and schema.keys
                    else block
                )
                start += len(batch)
            if start != span.stop:
                raise OSError(f"its rows end at {start:,}, but its footer says {span.stop:,}")


def open_source(files: Sequence[Found], job: Job, fitted: Recipe | None) -> ParquetSource:
    refuse_settings(job.input, "tables", "variable")
    hive = hive_table(files)
    headers, partitions, model_ids, labels = Headers(), [], set(), list(hive)
    largest = 0, files[0].path
    for number, (path, _, _) in enumerate(files):
        state = fingerprint(path)
        with _opened(path) as parquet:
            metadata, header = parquet.metadata, parquet.schema_arrow
        groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
        edges = (0, *accumulate(group.num_rows for group in groups))
        values = {key: column[number] for key, column in hive.items()}
        partitions.append(ParquetFile(path, edges[-1], state, edges, values))
        if headers.add(path, header, edges[-1]):
            labels += index_columns(header)
        if stamp := (header.metadata or {}).get(MODEL_ID.encode()):
            model_ids.add(stamp.decode())
        largest = max(largest, (max((g.total_byte_size for g in groups), default=0), path))

    table = headers.union({key: column.type for key, column in hive.items()})
    roles = assign_roles(table, labels, job.input, fitted)
    headers.check([name for name in roles.features + roles.keys if name not in hive])

    def sample(name: str) -> Iterator[pa.Array]:
        for file in filter(lambda each: each.rows, partitions):
            with _opened(file.path) as parquet:
                yield from (
                    b[name] for b in parquet.iter_batches(64, None, [name], use_threads=False)
                )

    schema = replace(table_schema(table, roles, sample), model_ids=frozenset(model_ids))
    m, itemsize = len(schema.features), schema.dtype.itemsize
    rows = min(block_rows(m, itemsize), max(file.rows for file in partitions))
    read_bytes = _BATCH_COPIES * rows * m * itemsize
    if largest[0]:
        with _opened(largest[1]) as parquet:
            read_bytes += streaming_bytes(
                largest[1], parquet.metadata, {*roles.features, *roles.keys}
            )
    return ParquetSource(schema, partitions, read_bytes)


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    # Only both buffer settings together keep a large row group from being loaded whole.
    with (
        reading(path, pa.ArrowException, UnicodeDecodeError),
        pa.OSFile(str(path)) as file,
        pq.ParquetFile(
            file, pre_buffer=False, buffer_size=BUFFER_BYTES, page_checksum_verification=True
        ) as parquet,
    ):
        yield parquet
