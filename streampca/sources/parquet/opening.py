"""Reading Parquet footers, and settling the one table that the files make."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from streampca.core.sizes import task_rows
from streampca.errors import reading
from streampca.sources.agreement import Headers
from streampca.sources.arrays import GRID_SETTINGS, refuse_settings
from streampca.sources.base import Request, fingerprint
from streampca.sources.columns import assign_roles, index_columns
from streampca.sources.hive import hive_row, hive_table
from streampca.sources.parquet.file import DAMAGE, ParquetFile, opened
from streampca.sources.parquet.footer import Footer
from streampca.sources.parquet.leaves import Layout
from streampca.sources.parquet.memory import column_bytes, row_bytes
from streampca.sources.parquet.source import ParquetSource
from streampca.sources.paths import Found
from streampca.sources.tables import table_schema
from streampca.storage.locations import each_file, open_file
from streampca.storage.stamps import MODEL_ID

_MANY_GROUPS = 100


class _Described(NamedTuple):
    path: Path
    fingerprint: str
    edges: tuple[int, ...]
    kind: int  # Files of one kind store the same columns alike.
    sizes: tuple[int, int, tuple[int, ...]]


class _Survey:
    """What the footers say. Only the one with the largest row group is kept."""

    def __init__(self) -> None:
        self.headers, self.files = Headers(), list[_Described]()
        self.model_ids, self.indexes = set[str](), list[str]()
        self.kinds: dict[object, tuple[int, pq.ParquetSchema, pa.Schema]] = {}
        self.largest: tuple[int, Path, Footer, int] | None = None
        self._last: object = None

    def add(self, path: Path, state: str, footer: Footer) -> None:
        (rows, sizes), places = footer.groups.T[:2].tolist(), footer.places
        if min(rows, default=0) < 0:
            raise OSError("a row group has no count of rows")
        edges, layout = (0, *accumulate(rows)), footer.layout(places)
        if self._last != (layout, any(rows)):  # Most files are as the one before.
            self._last, bare = (layout, any(rows)), footer.only([], places)
            header = bare.header
            new = len(self.kinds), bare.metadata.schema, header
            self._kind = self.kinds.setdefault((layout[0], *header.types), new)[0]
            if self.headers.add(path, header, edges[-1]):
                self.indexes += index_columns(header)
            if stamp := (header.metadata or {}).get(MODEL_ID.encode()):
                self.model_ids.add(stamp.decode())
        own = footer.file_size, len(footer.content), places
        self.files.append(_Described(path, state, edges, self._kind, own))
        if sizes and (not self.largest or max(sizes) > self.largest[0]):
            self.largest = max(sizes), path, footer, sizes.index(max(sizes))


def open_source(files: Sequence[Found], request: Request) -> ParquetSource:
    refuse_settings(request, "Parquet files", *GRID_SETTINGS, "csv")
    hive, survey = hive_table(files), _Survey()
    for path, state, footer in each_file(_footer, [file.path for file in files], files[0].path):
        with reading(path, *DAMAGE):
            survey.add(path, state, footer)

    table = survey.headers.union({key: column.type for key, column in hive.items()})
    roles = assign_roles(table, [*hive, *survey.indexes], request)
    survey.headers.check([name for name in roles.used if name not in hive])
    schema = table_schema(table, roles, lambda name: _column(survey.files, name))
    # For a small input, loading the kernels would take longer than they save.
    groups = sum(len(file.edges) - 1 for file in survey.files)
    rows = sum(file.edges[-1] for file in survey.files)
    is_large = groups > _MANY_GROUPS or rows > task_rows(
        len(schema.features), schema.dtype.itemsize
    )
    layouts = [
        Layout.of(stored, header, schema) if is_large else None
        for _, stored, header in survey.kinds.values()
    ]
    column_sizes, label_size = list[int](), 0
    if survey.largest:
        _, path, footer, number = survey.largest
        with reading(path, *DAMAGE), open_file(path) as file:
            group = footer.only([number], footer.places).metadata.row_group(0)
            column_sizes = sorted(column_bytes(path, file, group, set(roles.used)), reverse=True)
        label_size = row_bytes(group, set(roles.labels))
    return ParquetSource(
        replace(schema, model_ids=frozenset(survey.model_ids)),
        [
            ParquetFile(
                path, edges[-1], state, edges, hive_row(hive, number), layouts[kind], *sizes
            )
            for number, (path, state, edges, kind, sizes) in enumerate(survey.files)
        ],
        request.job.compute.scratch,
        column_sizes,
        label_size,
    )


def _footer(path: Path) -> tuple[Path, str, Footer]:
    state = fingerprint(path)
    with reading(path, *DAMAGE):
        return path, state, Footer.of(path)


def _column(files: Sequence[_Described], name: str) -> Iterator[pa.Array]:
    for file in filter(lambda each: each.edges[-1], files):
        with opened(file.path) as parquet:
            for batch in parquet.iter_batches(64, columns=[name], use_threads=False):
                yield batch[name]
