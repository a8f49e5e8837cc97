"""Summing RᵀR over tiles of rows R.

Up to `MOST_FEATURES`, BLAS spends much of its time on packing its operands and on the diagonal.
There, small patches of the lower half are summed in registers, and wait in float64 until they
are collected. Beyond it, each tile goes to BLAS.
"""

from typing import NamedTuple, Self

import numpy as np

from streampca.core import simd
from streampca.core.native import compiled, syrk
from streampca.core.simd import COLUMN_HEIGHT, COLUMNS, ROW_HEIGHT, ROW_VECTORS, VECTOR_BYTES
from streampca.core.sizes import tile_rows
from streampca.core.triangle import add_strip, row_of
from streampca.core.workspace import Array, Workspace

MOST_FEATURES = 1024 if VECTOR_BYTES == 64 else 512
_FEW_FEATURES = 128  # A row of fewer does not fill its patches.
_MOST_COLUMNS = 320  # A tile of more would not stay in the cache, if stored by column.
# A patch's own operands fit the first cache. No float32 sum takes more than 256 products, so
# those of bytes stay under 2²⁴, and are exact.
_ROW_DEPTH, _COLUMN_DEPTH = 208, 33


class Tile(NamedTuple):
    """The buffers that the kernels work in."""

    cells: Array  # padded to whole patches
    product: Array  # flat
    spare: Array  # flat, for rows that come in the other layout

    @classmethod
    def empty(cls, m: int, dtype: np.dtype, by_column: bool, workspace: Workspace) -> Self:
        rows, array = tile_rows(m, dtype.itemsize), workspace.array
        if m > MOST_FEATURES:
            cells = array("tile", (m, rows) if by_column else (rows, m), dtype)
            return cls(cells, array("product", (m * m,), dtype), np.empty(0, dtype))
        width = _patch(by_column, dtype.itemsize)[1]
        padded = -(-m // width) * width
        # Rows an even number of cache lines apart would evict each other.
        pitch = (-(-padded * dtype.itemsize // 64) | 1) * 64 // dtype.itemsize
        cells = array("tile", (padded, rows) if by_column else (_ROW_DEPTH, pitch), dtype)
        product = array("product", (padded * (padded + width) // 2,), float)
        product[:] = (cells.T if by_column else cells)[:, m:] = 0
        return cls(cells, product.view(dtype), array("turned", (rows * m,), dtype))

    @staticmethod
    def most_bytes(m: int, itemsize: int) -> int:
        cells = tile_rows(m, itemsize) * m
        return itemsize * (cells + m * m) if m > MOST_FEATURES else 2 * itemsize * cells + 5 * m * m


def suits_columns(m: int, given_by_column: bool) -> bool:
    """Whether to store a tile by column, for rows that come in this layout."""
    return m < _FEW_FEATURES or (given_by_column and not _MOST_COLUMNS < m <= MOST_FEATURES)


@compiled()
def multiply(
    tile: Array, by_column: bool, n: int, product: Array, triangle: Array, diagonal: Array
) -> None:
    """Add the products of the tile's first n rows. Some reach their totals only by `collect`."""
    m = len(diagonal)
    if m > MOST_FEATURES:
        whole = product.reshape(m, m)
        syrk(tile, by_column, n, whole)
        add_strip(triangle, whole, 0, 1.0)
        for j in range(m):
            diagonal[j] += whole[j, j]
        return
    (height, width), lanes = _patch(by_column, tile.itemsize), VECTOR_BYTES // tile.itemsize
    sums = product.view(np.float64).reshape(-1, width)
    if by_column:
        for j in range(m):
            for row in range(n, n + -n % lanes):
                tile[j, row] = 0
    steps, depth = (-(-n // lanes), _COLUMN_DEPTH) if by_column else (n, _ROW_DEPTH)
    for low in range(0, steps, depth):
        count, at = min(depth, steps - low), 0
        for j in range(0, m, width):
            for i in range(j, m, height):
                if by_column:
                    simd.add_column_patch(tile, tile, i, j, low * lanes, count, sums, at)
                else:
                    simd.add_row_patch(tile, tile, i, j, low, count, sums, at)
                at += height


@compiled()
def collect(by_column: bool, product: Array, triangle: Array, diagonal: Array) -> None:
    """Add the waiting patches to `triangle`, and their `diagonal` to that."""
    m, at = len(diagonal), 0
    if m > MOST_FEATURES:
        return
    sums, (height, width) = product.view(np.float64), _patch(by_column, product.itemsize)
    for j in range(0, m, width):
        for i in range(j, m):
            own = row_of(triangle, i)[j : j + width]
            for k in range(len(own)):
                own[k] += sums[at + k]
            if i < j + width:
                diagonal[i] += sums[at + i - j]
            at += width
        at += (j - m) % height * width


@compiled()
def _patch(by_column: bool, itemsize: int) -> tuple[int, int]:
    if by_column:
        return COLUMN_HEIGHT, COLUMNS
    return ROW_HEIGHT, ROW_VECTORS * VECTOR_BYTES // itemsize
