"""NumPy's .npy files, in either memory order."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tokenize import TokenError
from typing import Any, cast

import numpy as np
from numpy.lib import format as npy_format

from streampca.core.sizes import block_rows
from streampca.core.workspace import Array, Workspace
from streampca.errors import Error, reading
from streampca.sources.arrays import Shape, array_schema, refuse_table_settings
from streampca.sources.base import (
    Block,
    Partition,
    Request,
    Source,
    Span,
    fingerprint,
)
from streampca.sources.joining import Joined, most_joined, one_by_one
from streampca.sources.paths import Found
from streampca.storage.locations import each_file, open_file
from streampca.storage.stamps import npy_stamp

# A column-major file takes one read for each feature, so its blocks are made taller.
_COLUMN_BLOCKS = 8


@dataclass(frozen=True)
class NpyFile(Partition):
    row_shape: tuple[int, ...]
    dtype: np.dtype
    by_column: bool
    offset: int  # where the cells begin
    model_id: str | None

    @property
    def kind(self) -> Hashable:
        return self.dtype

    @property
    def block_rows(self) -> int:
        rows = block_rows(math.prod(self.row_shape), max(self.dtype.itemsize, 4))
        return rows * _COLUMN_BLOCKS if self.by_column else rows


@dataclass(frozen=True)
class NpySource(Source):
    """Reads into a reused buffer: mapped pages would count against the memory budget."""

    partitions: Sequence[NpyFile]

    @property
    def read_bytes(self) -> int:
        cells = (min(file.block_rows, file.rows) * file.dtype.itemsize for file in self.partitions)
        return (max(cells, default=0) + 8 * most_joined(self)) * len(self.schema.features)

    @property
    def joined_rows(self) -> int:
        return block_rows(len(self.schema.features), self.schema.dtype.itemsize)

    def read(self, span: Span, workspace: Workspace, labels: Sequence[str]) -> Iterator[Block]:
        npy, m = span.partition, len(self.schema.features)
        if isinstance(npy, Joined):
            yield one_by_one(self, npy, cast(NpyFile, npy.members[0]).dtype, workspace, labels)
            return
        assert isinstance(npy, NpyFile)
        with reading(npy.path, EOFError), open_file(npy.path) as file:
            for start in range(span.start, span.stop, npy.block_rows):
                shape = min(npy.block_rows, span.stop - start), m
                rows = workspace.array("block", shape, npy.dtype, npy.by_column)
                if npy.by_column:
                    # Features are numbered in row-major order, however the file stores them.
                    stored = np.arange(m).reshape(npy.row_shape, order="F").ravel().tolist()
                    for column, place in zip(rows.T, stored, strict=True):
                        _fill(column, file, npy.offset + (place * npy.rows + start) * rows.itemsize)
                else:
                    _fill(rows, file, npy.offset + start * m * rows.itemsize)
                yield Block(rows)


def open_source(files: Sequence[Found], request: Request) -> NpySource:
    refuse_table_settings(request, "a .npy file")
    partitions = list(each_file(_describe, [file.path for file in files], files[0].path))
    schema = array_schema([Shape(npy.path, npy.row_shape, npy.dtype) for npy in partitions])
    model_ids = frozenset(npy.model_id for npy in partitions if npy.model_id)
    return NpySource(replace(schema, model_ids=model_ids), partitions)


def _describe(path: Path) -> NpyFile:
    state = fingerprint(path)
    with reading(path, ValueError, EOFError, SyntaxError, TokenError), open_file(path) as file:
        old = npy_format.read_magic(file) == (1, 0)
        read_header = npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0
        shape, by_column, dtype = read_header(file)
        offset = file.tell()
        spare = file.seek(0, 2) - offset - math.prod(shape) * dtype.itemsize
        model_id = npy_stamp(path)
        if spare < 0 and not dtype.hasobject:
            raise EOFError(f"it ends {-spare:,} bytes before its last row")
    if spare > 0 and not (model_id or dtype.hasobject):
        raise Error(
            f"{path} has {spare:,} bytes after its last row, as if several arrays were saved "
            "into it. Save each array in a file of its own, and give their folder as input.path."
        )
    rows = shape[0] if shape else 1
    return NpyFile(path, rows, state, shape[1:], dtype, by_column, offset, model_id)


def _fill(cells: Array, file: Any, position: int) -> None:
    file.seek(position)
    rest = cells.reshape(-1).view(np.uint8).data
    while rest:
        if not (count := file.readinto(rest)):
            raise EOFError("it ends before its last row")
        rest = rest[count:]
