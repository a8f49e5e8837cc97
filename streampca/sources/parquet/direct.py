"""Decoding a local file's features straight into reused blocks, in about half of Arrow's time.

This covers columns of plain numbers, or one column of full lists of them.
"""

import json
import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streampca.core.schema import Column
from streampca.core.workspace import Array, Workspace
from streampca.sources.parquet import footer, pages
from streampca.sources.parquet.codecs import unsnap
from streampca.sources.parquet.footer import Footer
from streampca.sources.parquet.pages import CHECKSUM, CHUNK, CODEC, COUNT, ENCODING, FIRST, SIZE
from streampca.sources.parquet.thrift import ABSENT

_TYPES = {"INT32": pages.INT32, "INT64": pages.INT64, "FLOAT": pages.FLOAT, "DOUBLE": pages.DOUBLE}
_CODECS = {pages.UNCOMPRESSED, pages.SNAPPY, pages.ZSTD}
_SMALL_PAGE = 16 << 10  # Python's time for each would outweigh the gain.


@dataclass(frozen=True, eq=False)
class Leaves:
    """Where files of one schema keep the features."""

    numbers: Array  # of their columns, rising
    facts: Array  # for each: its place among the features, its type, and its definition level
    width: int  # of a list, or 0

    @classmethod
    def of(cls, schema: pq.ParquetSchema, columns: Sequence[Column]) -> Self | None:
        """None unless the kernels can decode them."""
        [first, *others], found = columns, []
        if any(column.shape for column in others) or len(first.shape) > (not others):
            return None
        places = {column.name: place for place, column in enumerate(columns)}
        for number, leaf in enumerate(map(schema.column, range(len(schema)))):
            if first.shape:
                place = 0 if leaf.path.startswith(f"{first.name}.") else None
            else:
                place = places.get(leaf.path)
            if place is not None:
                if not _is_plain(leaf, bool(first.shape)):
                    return None
                found.append((number, place, _TYPES[leaf.physical_type], leaf.max_definition_level))
        if sorted(each[1] for each in found) != list(range(len(columns))):
            return None
        table = np.array(found)
        return cls(table[:, 0], table[:, 1:], sum(first.shape))

    def chunks(self, stored: Footer, groups: Sequence[int]) -> Array | None:
        """The table that `pages.find` takes."""
        if stored.chunks.shape[1] <= self.numbers[-1]:
            return None
        given, rows = stored.chunks[groups][:, self.numbers], stored.groups[groups, :1]
        counts = rows * (self.width or 1)
        codecs = given[..., footer.CODEC]
        if (
            (given[..., footer.COUNT] != counts).any()
            or (given[..., footer.ELSEWHERE] != ABSENT).any()
            or (given[..., footer.DATA_AT :] < 0).any()
            or not _CODECS.issuperset(codecs.ravel().tolist())
        ):
            return None
        table = np.empty((*codecs.shape, SIZE), np.int64)
        dictionary, data = given[..., footer.DICTIONARY_AT], given[..., footer.DATA_AT]
        table[..., pages.START] = np.where((dictionary > 0) & (dictionary < data), dictionary, data)
        table[..., pages.STORED], table[..., CODEC] = given[..., footer.STORED], codecs
        table[..., FIRST], table[..., COUNT] = counts.cumsum(axis=0) - counts, counts
        table[..., pages.COLUMN : pages.WIDTH], table[..., pages.WIDTH] = self.facts, self.width
        return table.reshape(-1, SIZE)


def blocks(
    path: Path,
    leaves: Leaves,
    chunks: Array,
    bands: range,
    size: int,
    dtype: np.dtype,
    workspace: Workspace,
) -> Iterator[Array]:
    """Yield blocks of `size` rows, a band at a time. Stops early at what it cannot decode."""
    columns, width = len(leaves.numbers), leaves.width or 1
    with path.open("rb", buffering=0) as file:
        every = pages.find(file.fileno(), chunks)
        if not len(every):
            return
        by_python = ((every[:, CODEC] > pages.SNAPPY) | (every[:, CHECKSUM] != ABSENT)).any()
        if by_python and every[:, SIZE].mean() < _SMALL_PAGE:
            return
        most = int(every[:, COUNT].max())
        buffers = (
            workspace.array("stored", (pages.room(every, pages.STORED),), np.uint8),
            workspace.array("page", (pages.room(every, SIZE),), np.uint8),
        )
        scratch = (
            workspace.array("levels", (most,), np.uint8),
            workspace.array("indexes", (2 * most,), np.uint32),
            workspace.array("values", (most,), dtype),
            workspace.array("dictionary", (most,), dtype),
        )
        for low in bands:
            rows = min(bands.step, bands.stop - low)
            band = workspace.array("band", (rows * columns * width,), dtype)
            own = _needed(every, low * width, (low + rows) * width)
            shape = np.array([low * width, size * width, columns, -1, 0])
            read = _read_singly if by_python else pages.read
            if not read(file.fileno(), own, np.zeros(2, np.int64), *buffers, shape, *scratch, band):
                return
            for top in range(0, rows * columns * width, size * columns * width):
                cells = band[top : top + size * columns * width]
                yield cells.reshape(-1, width) if leaves.width else cells.reshape(columns, -1).T


def _is_plain(leaf: pq.ColumnSchema, in_list: bool) -> bool:
    logical = json.loads(leaf.logical_type.to_json())
    is_number = logical["Type"] == "None" or (
        logical["Type"] == "Int" and (logical["isSigned"] or logical["bitWidth"] < 32)
    )
    if in_list:
        is_shaped = leaf.max_repetition_level == 1 and leaf.max_definition_level <= 3
    else:
        is_shaped = leaf.name == leaf.path and not leaf.max_repetition_level
    return bool(is_number and is_shaped and leaf.physical_type in _TYPES)


def _needed(every: Array, low: int, high: int) -> Array:
    """The pages that hold these values, and their dictionaries."""
    if not low and high >= every[-1, FIRST] + every[-1, COUNT]:
        return every
    is_dictionary = every[:, ENCODING] == pages.DICTIONARY
    inside = (every[:, FIRST] < high) & (every[:, FIRST] + every[:, COUNT] > low) & ~is_dictionary
    indexed = np.zeros(every[-1, CHUNK] + 1, bool)
    indexed[every[inside & (every[:, ENCODING] == pages.INDEXED), CHUNK]] = True
    return np.asarray(every[inside | (is_dictionary & indexed[every[:, CHUNK]])])


def _read_singly(
    file: int, own: Array, window: Array, stored: Array, content: Array, *rest: Array
) -> bool:
    """As `pages.read`, for zstd and checksums, which need a library."""
    for page, facts in zip(own, own.tolist(), strict=True):
        given, levels = stored[: facts[pages.STORED]], facts[pages.LEVELS]
        if os.preadv(file, [given.data], facts[pages.START]) < len(given):
            return False
        if facts[CHECKSUM] != ABSENT and zlib.crc32(given.data) != facts[CHECKSUM] % 2**32:
            return False
        if facts[CODEC]:
            content[:levels] = given[:levels]
            if not _inflate(facts, stored, content):
                return False
        if not pages.decode(page, content if facts[CODEC] else stored, *rest):
            return False
    return True


def _inflate(page: list[int], stored: Array, content: Array) -> bool:
    levels, end, size = page[pages.LEVELS], page[pages.STORED], page[SIZE]
    if page[CODEC] == pages.SNAPPY:
        return unsnap(stored, levels, end, content, levels, size)
    try:
        made = pa.decompress(stored[levels:end], size - levels, "zstd")
    except (pa.ArrowException, OSError):
        return False
    content[levels:size] = np.frombuffer(made, np.uint8)
    return True
