"""Assembling an array's steps from its chunks, decoding each chunk once.

A *step* is one index along the first sample dimension, and a *band* is the chunks that share
some steps.
"""

import itertools
import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from streampca.core.sizes import block_rows
from streampca.core.workspace import Array, Workspace
from streampca.errors import writing_scratch
from streampca.sources.grids.stores import JOINED_BYTES, Index, Region, Stored

# A larger band is turned into steps on scratch disk.
_BAND_BYTES = 96 << 20
_MANY = 16  # chunks, for reading them at once to pay


class Steps(NamedTuple):
    cells: Array  # (n_steps, cells in the box)
    absent: int  # chunks that were not stored


@dataclass(frozen=True)
class Bands:
    axis: int | None  # of the steps; None where the array is a single step
    box: tuple[tuple[int, int], ...]  # what is wanted of each other axis
    chunks: Index
    dtype: np.dtype
    decode_bytes: int
    streams: bool = False  # a chunk is decoded a block at a time

    @classmethod
    def of(cls, array: Stored, axis: int | None, box: tuple[tuple[int, int], ...]) -> Self:
        bands = cls(axis, box, array.chunks, array.dtype, array.decode_bytes)
        if axis == 0 and bands._in_place and array.stream_bytes:
            return replace(bands, decode_bytes=array.stream_bytes, streams=True)
        if not array.is_sliceable or axis is None:
            return bands
        chunks = (*array.shape[:axis], bands._block_steps, *array.shape[axis + 1 :])
        return replace(bands, chunks=chunks)

    @property
    def height(self) -> int:
        return 1 if self.axis is None else self.chunks[self.axis]

    def read_bytes(self, n_steps: int) -> int:
        """For a read of at most so many steps."""
        if self.streams:
            return self.decode_bytes + min(self._block_steps, n_steps) * self._step_bytes
        piece = 0 if self._in_place else self._chunk_bytes
        if self._spools(n_steps):
            return self.decode_bytes + self._chunk_bytes + 2 * self._block_steps * self._step_bytes
        return self.decode_bytes + piece + min(self._band_steps, n_steps) * self._step_bytes

    def read(
        self,
        array: Stored,
        start: int,
        stop: int,
        workspace: Workspace,
        scratch: str | None,
        name: str,
    ) -> Iterator[Steps]:
        """Yield the steps in order. `name` keeps their memory apart from other arrays'."""
        if self.streams:
            for low, high in cuts(start, stop, self.height):
                yield from self._streamed(array, low, high, workspace, name)
            return
        spools = self._spools(stop - start)
        for low, high in cuts(start, stop, self.height if spools else self._band_steps):
            if spools:
                yield from self._spooled(array, low, high, workspace, scratch, name)
                continue
            band = workspace.array(name, (high - low, *self._shape), self.dtype)
            run = (high - low) // self.height * self.height
            is_run = (
                self.axis == 0
                and self._in_place
                and run >= _MANY * self.height
                and not low % self.height
            )
            done = low + run if is_run and array.read_run(low, band[:run], workspace) else low
            wanted = (
                (region, self._as_stored(band[first - low : last - low, *place]))
                for first, last in (cuts(done, high, self.height) if done < high else ())
                for place, region in self._across(first, last)
            )
            absent = array.read_each(wanted, workspace)
            yield Steps(band.reshape(high - low, -1), absent)

    def _streamed(
        self, array: Stored, start: int, stop: int, workspace: Workspace, name: str
    ) -> Iterator[Steps]:
        sizes = (high - low for low, high in cuts(0, stop - start, self._block_steps))
        blocks = (workspace.array(name, (n, *self._shape), self.dtype) for n in sizes)
        for number, (block, stored) in enumerate(array.stream(start, blocks)):
            yield Steps(block.reshape(len(block), -1), not (stored or number))

    def _spooled(
        self,
        array: Stored,
        start: int,
        stop: int,
        workspace: Workspace,
        scratch: str | None,
        name: str,
    ) -> Iterator[Steps]:
        pieces, absent = [], 0
        with writing_scratch(scratch), tempfile.TemporaryFile(dir=scratch) as spool:
            for place, region in self._across(start, stop):
                shape = tuple(part.stop - part.start for part in place)
                piece = workspace.array("piece", (stop - start, *shape), self.dtype)
                absent += not array.read(region, self._as_stored(piece), workspace)
                pieces.append((place, shape, spool.tell()))
                spool.write(piece.data)
            for low in range(start, stop, self._block_steps):
                n = min(self._block_steps, stop - low)
                # By column, a narrow chunk's cells land next to each other.
                by_column = len(self.box) == 1 and len(pieces) * 8 > self._shape[0]
                steps = workspace.array(name, (n, *self._shape), self.dtype, by_column)
                for place, shape, position in pieces:
                    piece = workspace.array("piece", (n, *shape), self.dtype)
                    spool.seek(position + (low - start) * piece[:1].nbytes)
                    spool.readinto(piece.data)
                    steps[:, *place] = piece
                yield Steps(steps.reshape(n, -1), absent)
                absent = 0

    def _across(self, start: int, stop: int) -> Iterator[tuple[Region, Region]]:
        """For each chunk that holds these steps: its place in the box, and its region."""
        sizes = [size for axis, size in enumerate(self.chunks) if axis != self.axis]
        across = [
            list(cuts(low, high, size)) for (low, high), size in zip(self.box, sizes, strict=True)
        ]
        for cut in itertools.product(*across):
            region = [slice(low, high) for low, high in cut]
            if self.axis is not None:
                region.insert(self.axis, slice(start, stop))
            place = (
                slice(a - low, b - low) for (a, b), (low, _) in zip(cut, self.box, strict=True)
            )
            yield tuple(place), tuple(region)

    def _as_stored(self, steps: Array) -> Array:
        if self.axis is None:
            return steps[0, ...]
        return np.moveaxis(steps, 0, self.axis) if self.axis else steps

    def _spools(self, n_steps: int) -> bool:
        steps = min(self.height, n_steps)
        return steps > 1 and steps * self._step_bytes > max(_BAND_BYTES, 2 * self._chunk_bytes)

    @property
    def _shape(self) -> Index:
        return tuple(high - low for low, high in self.box)

    @property
    def _in_place(self) -> bool:
        return not self.axis and self.chunks[self.axis is not None :] == self._shape

    @property
    def _step_bytes(self) -> int:
        return math.prod(self._shape) * self.dtype.itemsize

    @property
    def _chunk_bytes(self) -> int:
        return math.prod(self.chunks) * self.dtype.itemsize

    @property
    def _block_steps(self) -> int:
        steps = block_rows(math.prod(self._shape), max(self.dtype.itemsize, 4))
        return max(min(steps, _BAND_BYTES // 2 // self._step_bytes), 1) if steps <= 8 else steps

    @property
    def _band_steps(self) -> int:
        steps = min(self._block_steps, JOINED_BYTES // self._step_bytes)
        return max(steps // self.height, 1) * self.height


def cuts(start: int, stop: int, size: int) -> Iterator[tuple[int, int]]:
    """Split a range at the multiples of `size`."""
    return itertools.pairwise([start, *range(start // size * size + size, stop, size), stop])
