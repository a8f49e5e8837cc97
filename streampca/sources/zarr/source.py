"""Zarr v2 and v3 arrays, however they are chunked or sharded."""

import itertools
import math
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streampca.core.sizes import block_rows
from streampca.core.workspace import Array, Workspace
from streampca.errors import Error, writing_scratch
from streampca.sources.arrays import Shape, array_schema, refuse_settings
from streampca.sources.base import Block, Partition, Request, Source, Span, regular_spans
from streampca.sources.paths import Found
from streampca.sources.zarr.chunks import Chunks, Index
from streampca.sources.zarr.groups import Variable, open_variable

# A band is the chunks that share some rows. A larger one is turned into rows on scratch disk.
_BAND_BYTES = 96 << 20


@dataclass(frozen=True)
class ZarrArray(Partition):
    variable: Variable


@dataclass(frozen=True)
class ZarrSource(Source):
    partitions: Sequence[ZarrArray]
    scratch: str | None

    @property
    def read_bytes(self) -> int:
        return max(_Bands(array.variable).read_bytes for array in self.partitions)

    def spans(self, rows: int) -> Iterator[Span]:
        for array in self.partitions:
            height = _Bands(array.variable).height
            yield from regular_spans(array, max(round(rows / height), 1) * height)

    def read(self, span: Span, workspace: Workspace, labels: Sequence[str]) -> Iterator[Block]:
        assert isinstance(span.partition, ZarrArray)
        variable = span.partition.variable
        bands = _Bands(variable)
        own = variable.read_labels(labels, span.start, span.stop) if labels else None
        done = 0
        for block in bands.read(span.start, span.stop, workspace, self.scratch):
            yield replace(block, labels=None if own is None else own.slice(done, len(block.rows)))
            done += len(block.rows)


def open_source(files: Sequence[Found], request: Request) -> ZarrSource:
    refuse_settings(request, "Zarr arrays", "columns", "exclude", "csv")
    variables = [open_variable(file.path, request) for file in files]
    first = variables[0]
    shapes = [Shape(v.folder, _without(v.array.shape, v.axis), v.array.dtype) for v in variables]
    labels = [v.read_labels(list(v.labels), 0, 1).schema if v.labels else None for v in variables]
    for variable, own in zip(variables, labels, strict=True):
        if own != labels[0]:
            raise Error(
                f"The arrays disagree: {variable.folder} and {first.folder} have different "
                "sample coordinates. Set input.keys to those that they share, or to []."
            )
    schema = replace(
        array_schema(shapes),
        labels=labels[0],
        keys=first.keys,
        sample_dim=first.sample_dim,
        left_out=first.left_out,
        model_ids=frozenset(v.model_id for v in variables if v.model_id),
    )
    arrays = [ZarrArray(v.folder, v.array.shape[v.axis], None, v) for v in variables]
    return ZarrSource(schema, arrays, request.job.compute.scratch)


def _without(shape: Index, axis: int) -> Index:
    return shape[:axis] + shape[axis + 1 :]


class _Bands:
    """Assembles rows from chunks, decoding each chunk once."""

    def __init__(self, variable: Variable) -> None:
        self._chunks = chunks = Chunks(variable.array, variable.folder)
        self._axis = axis = variable.axis
        self.height = chunks.shape[axis]
        self._row = _without(variable.array.shape, axis)
        self._chunk_row = _without(chunks.shape, axis)
        self._m = math.prod(self._row)
        self._block_rows = block_rows(self._m, max(chunks.dtype.itemsize, 4))
        self._band_rows = max(self._block_rows // self.height, 1) * self.height
        self._band_bytes = self._band_rows * self._m * chunks.dtype.itemsize
        self._in_place = axis == 0 and self._chunk_row == self._row
        self._spools = self._band_bytes > max(_BAND_BYTES, 2 * chunks.nbytes)

    @property
    def read_bytes(self) -> int:
        chunks = self._chunks
        if self._spools:
            block = self._block_rows * self._m * chunks.dtype.itemsize
            return chunks.decode_bytes + 2 * chunks.nbytes + 2 * block
        return chunks.decode_bytes + self._band_bytes + (0 if self._in_place else chunks.nbytes)

    def read(
        self, start: int, stop: int, workspace: Workspace, scratch: str | None
    ) -> Iterator[Block]:
        step = self.height if self._spools else self._band_rows
        for low in range(start, stop, step):
            high = min(low + step, stop)
            if self._spools:
                yield from self._spooled(low, high, workspace, scratch)
            else:
                yield self._in_memory(low, high, workspace)

    def _in_memory(self, start: int, stop: int, workspace: Workspace) -> Block:
        band = workspace.array("block", (self._band_rows, *self._row), self._chunks.dtype)
        absent = 0
        for low in range(start, stop, self.height):
            rows = band[low - start : low - start + self.height]
            if self._in_place:
                index = (low // self.height, *[0] * len(self._row))
                absent += not self._chunks.read(index, rows, workspace)
                continue
            for region, cells, stored in self._across(low, workspace):
                rows[:, *region] = cells
                absent += not stored
        return Block(band.reshape(-1, self._m)[: stop - start], tally={"absent_chunks": absent})

    def _spooled(
        self, start: int, stop: int, workspace: Workspace, scratch: str | None
    ) -> Iterator[Block]:
        dtype, pieces, absent = self._chunks.dtype, [], 0
        with writing_scratch(scratch), tempfile.TemporaryFile(dir=scratch) as spool:
            for region, cells, stored in self._across(start, workspace):
                pieces.append((region, cells.shape[1:], spool.tell()))
                spool.write(np.ascontiguousarray(cells[: stop - start]).data)
                absent += not stored
            for low in range(start, stop, self._block_rows):
                n = min(self._block_rows, stop - low)
                # By column, a narrow chunk's cells land next to each other.
                rows = workspace.array("block", (n, *self._row), dtype, len(self._row) == 1)
                for region, shape, position in pieces:
                    piece = workspace.array("piece", (n, *shape), dtype)
                    spool.seek(position + (low - start) * piece[:1].nbytes)
                    spool.readinto(piece.data)
                    rows[:, *region] = piece
                yield Block(rows.reshape(n, self._m), tally={"absent_chunks": absent})
                absent = 0

    def _across(
        self, start: int, workspace: Workspace
    ) -> Iterator[tuple[tuple[slice, ...], Array, bool]]:
        """Yield each chunk that begins at row `start`: its place in a row, and its cells."""
        chunk = workspace.array("chunk", self._chunks.shape, self._chunks.dtype)
        cuts = [
            [(low // step, slice(low, min(low + step, size))) for low in range(0, size, step)]
            for size, step in zip(self._row, self._chunk_row, strict=True)
        ]
        for cut in itertools.product(*cuts):
            index = [number for number, _ in cut]
            index.insert(self._axis, start // self.height)
            stored = self._chunks.read(tuple(index), chunk, workspace)
            region = tuple(part for _, part in cut)
            inside = (slice(part.stop - part.start) for part in region)
            yield region, np.moveaxis(chunk, self._axis, 0)[:, *inside], stored
