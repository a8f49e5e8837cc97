"""Reading Parquet footers, and settling the one table that the files make."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq

from streampca.core.sizes import task_rows
from streampca.errors import reading
from streampca.sources.agreement import Headers
from streampca.sources.arrays import GRID_SETTINGS, refuse_settings
from streampca.sources.base import Request, fingerprint
from streampca.sources.columns import assign_roles, index_columns
from streampca.sources.hive import hive_row, hive_table
from streampca.sources.parquet.direct import Leaves
from streampca.sources.parquet.footer import Footer
from streampca.sources.parquet.memory import column_bytes, row_bytes
from streampca.sources.parquet.source import DAMAGE, ParquetFile, ParquetSource, opened
from streampca.sources.paths import Found
from streampca.sources.tables import table_schema
from streampca.storage.locations import is_remote, open_file
from streampca.storage.stamps import MODEL_ID

_MANY_FILES = 100
_FOOTER_GROWTH = 12  # bytes in memory for each byte stored


def open_source(files: Sequence[Found], request: Request) -> ParquetSource:
    refuse_settings(request, "Parquet files", *GRID_SETTINGS, "csv")
    hive = hive_table(files)
    headers, partitions, model_ids, indexes = Headers(), [], set(), list(hive)
    schemas: dict[bytes, tuple[int, pq.ParquetSchema]] = {}
    layouts, last, longest = list[int](), None, 0
    largest: tuple[int, Found, Footer, int] | None = None
    for number, found in enumerate(files):
        path, state = found.path, fingerprint(found.path)
        with reading(path, *DAMAGE):
            footer = Footer.of(path)
            rows, sizes = footer.groups.T.tolist()
            if last != (last := (footer.layout, any(rows))):  # Most files are as the one before.
                header = footer.header
                schemas.setdefault(footer.layout[0], (len(schemas), footer.metadata.schema))
                if headers.add(path, header, sum(rows)):
                    indexes += index_columns(header)
                if stamp := (header.metadata or {}).get(MODEL_ID.encode()):
                    model_ids.add(stamp.decode())
        edges = (0, *accumulate(rows))
        partitions.append(ParquetFile(path, edges[-1], state, edges, hive_row(hive, number), None))
        layouts.append(schemas[footer.layout[0]][0])
        longest = max(longest, len(footer.content))
        if sizes and (not largest or max(sizes) > largest[0]):
            largest = max(sizes), found, footer, sizes.index(max(sizes))

    table = headers.union({key: column.type for key, column in hive.items()})
    roles = assign_roles(table, indexes, request)
    headers.check([name for name in roles.used if name not in hive])
    schema = table_schema(table, roles, lambda name: _column(partitions, name))
    # For a small input, loading the kernels would take longer than they save.
    is_large = len(files) > _MANY_FILES or sum(each.rows for each in partitions) > task_rows(
        len(schema.features), schema.dtype.itemsize
    )
    leaves = [
        Leaves.of(own, schema.features.columns) if is_large else None for _, own in schemas.values()
    ]
    column_sizes, label_size = list[int](), 0
    if largest:
        path, group = largest[1].path, largest[2].metadata.row_group(largest[3])
        with reading(path), open_file(path) as file:
            column_sizes = sorted(column_bytes(path, file, group, set(roles.used)), reverse=True)
        label_size = row_bytes(group, set(roles.labels))
    return ParquetSource(
        replace(schema, model_ids=frozenset(model_ids)),
        [
            each if is_remote(each.path) else replace(each, leaves=leaves[layout])
            for each, layout in zip(partitions, layouts, strict=True)
        ],
        request.job.compute.scratch,
        _FOOTER_GROWTH * longest,
        column_sizes,
        label_size,
    )


def _column(files: Sequence[ParquetFile], name: str) -> Iterator[pa.Array]:
    for file in filter(lambda each: each.rows, files):
        with opened(file.path) as parquet:
            for batch in parquet.iter_batches(64, columns=[name], use_threads=False):
                yield batch[name]
