"""Decoding plain numbers straight into reused blocks, in about half of Arrow's time.

Each generator stops early at what it cannot decode, and leaves the rest to Arrow.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import zstandard

from streampca.core.workspace import Array, Workspace
from streampca.sources.binary import SLACK
from streampca.sources.parquet import pages
from streampca.sources.parquet.footer import Footer
from streampca.sources.parquet.leaves import Layout, Leaves
from streampca.sources.parquet.pages import (
    CHECKSUM,
    CODEC,
    COUNT,
    INFLATED,
    LEVELS,
    SIZE,
    START,
    STORED,
    ZSTD,
    Bytes,
)
from streampca.sources.parquet.thrift import ABSENT

_GROUP_BYTES = 512 << 10  # of the small pages that share a call from Python
_NULL = np.array(np.nan).view(np.int64)


@dataclass(frozen=True)
class Decoder:
    """Reads the row groups of a footer in blocks of `size` rows, a band at a time."""

    layout: Layout
    footer: Footer
    bands: range
    size: int
    workspace: Workspace
    content: int | Array  # an open file; or files end to end, and `SLACK` spare bytes
    extents: Array  # (n_groups, 2), or one for all: where a group's file begins and ends there

    def features(self, dtype: np.dtype) -> Iterator[Array]:
        return self._blocks(self.layout.features, dtype, "band")

    def labels(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        if not (leaves := self.layout.labels(names)):
            return
        kinds = [self.layout.header.field(name).type for name in names]
        for cells in self._blocks(leaves, np.dtype(float), "band of labels"):
            if (cells.view(np.int64) == _NULL).any():  # Only Arrow can tell a null from its bits.
                return
            yield pa.record_batch(list(map(_label, cells.T, kinds)), names=list(names))

    def _blocks(self, leaves: Leaves, dtype: np.dtype, name: str) -> Iterator[Array]:
        if (chunks := leaves.chunks(self.footer, self.extents)) is None:
            return
        if not len(every := pages.find(self._bytes(0), chunks)):
            return
        columns, width, array = len(leaves.facts), leaves.width or 1, self.workspace.array
        most, stored = int(every[:, COUNT].max()), int(every[:, STORED].max())
        by_python = ((every[:, CODEC] == ZSTD) | (every[:, CHECKSUM] != ABSENT)).any()
        room = (int(every[:, SIZE].max()) + SLACK,)
        plain = array("page", room, np.uint8), array("dictionary", room, np.uint8)
        scratch = (
            array("levels", (most,), np.uint8),
            array("indexes", (2 * most + 2,), np.uint32),
            array("values", (8 * most,), np.uint8),
        )
        needed = np.empty_like(every)
        for low in self.bands:
            rows, step = min(self.bands.step, self.bands.stop - low), self.size * width
            band = array(name, (rows * columns * width,), dtype)
            own = needed[: pages.select(every, low * width, (low + rows) * width, needed)]
            rest = (
                *plain,
                np.array([low * width, step, columns, -1, 0, dtype.itemsize]),
                *scratch,
                band.view(np.uint8),
            )
            given = self._bytes(stored)
            if not (
                self._read_groups(given, own, rest) if by_python else pages.read(*given, own, *rest)
            ):
                return
            for top in range(0, len(band), step * columns):
                cells = band[top : top + step * columns]
                yield cells.reshape(-1, width) if leaves.width else cells.reshape(columns, -1).T

    def _bytes(self, most: int) -> Bytes:
        """From which pages of up to `most` bytes can be read."""
        if isinstance(self.content, np.ndarray):
            return Bytes.held(self.content)
        buffer = self.workspace.array("stored", (max(most, pages.WINDOW) + SLACK,), np.uint8)
        return Bytes(self.content, buffer, np.zeros(2, np.int64))

    def _read_groups(self, given: Bytes, own: Array, rest: Sequence[Array]) -> bool:
        """As `pages.read`, for zstd and checksums, which need a library."""
        edges = np.flatnonzero(np.diff(own[:, SIZE].cumsum() // _GROUP_BYTES)) + 1
        unpacker, checks = zstandard.ZstdDecompressor(), (own[:, CHECKSUM] != ABSENT).any()
        for some in np.split(own.copy(), edges):
            is_packed = some[:, CODEC] == ZSTD
            size, sizes = int(some[:, STORED].sum()), (some[:, SIZE] - some[:, LEVELS]) * is_packed
            ends = size + sizes.cumsum()
            some[:, INFLATED], held = ends - sizes, self._buffer("gathered", int(ends[-1]))
            if not (
                pages.gather(*given, some, held)
                and (not checks or _are_intact(some, held))
                and self._inflate(unpacker, some[is_packed], held, size)
                and pages.read(*Bytes.held(held), some, *rest)
            ):
                return False
        return True

    def _inflate(
        self, unpacker: zstandard.ZstdDecompressor, some: Array, held: Array, start: int
    ) -> bool:
        """Fill `held` from `start` on, in one call: frames of zstd may be joined."""
        if not len(some):
            return True
        some[:, START] += some[:, LEVELS]
        some[:, STORED] -= some[:, LEVELS]
        frames = self._buffer("frames", int(some[:, STORED].sum()))
        pages.gather(*Bytes.held(held), some, frames)
        reader = unpacker.stream_reader(frames[:-SLACK].data, read_across_frames=True)
        try:
            return bool(start + reader.readinto(held[start:].data) == len(held) - SLACK)
        except zstandard.ZstdError:
            return False

    def _buffer(self, name: str, size: int) -> Array:
        """Of `size` bytes and `SLACK`. Room is rounded up, so that it seldom has to grow."""
        room = -(-(size + SLACK) // _GROUP_BYTES) * _GROUP_BYTES
        return self.workspace.array(name, (room,), np.uint8)[: size + SLACK]


def _label(cells: Array, kind: pa.DataType) -> pa.Array:
    narrow = np.float32 if pa.types.is_floating(kind) else np.int32
    values = cells.astype(narrow) if kind.bit_width == 32 else cells
    return pa.Array.from_buffers(kind, len(cells), [None, pa.py_buffer(values)])


def _are_intact(some: Array, stored: Array) -> bool:
    content, checked = stored.data, some[some[:, CHECKSUM] != ABSENT]
    return all(
        zlib.crc32(content[start : start + size]) == checksum % 2**32
        for start, size, checksum in checked[:, [START, STORED, CHECKSUM]].tolist()
    )
