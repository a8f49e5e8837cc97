"""Dense rows y times thin matrices, a tile at a time.

Each tile is centred just before its use, so that a wide block's y is never written to memory.
Products are summed in registers a patch at a time, and then in float64.
"""

import numpy as np

from streampca.core import simd
from streampca.core.batch import Batch
from streampca.core.centring import Centring, center, fill_gaps
from streampca.core.native import compiled
from streampca.core.simd import ROW_HEIGHT, ROW_VECTORS, VECTOR_BYTES
from streampca.core.tiles import shaped
from streampca.core.workspace import Array, Workspace

# A tile fits the second cache, and its rows are an odd number of cache lines long.
_TILE_ROWS, _TILE_ROW_BYTES = 208, 27 * 64
_PATCH_BYTES = ROW_VECTORS * VECTOR_BYTES


def padded(matrix: Array) -> Array:
    """Add columns of zeros, up to a whole number of patches."""
    spare = whole_patches(0, matrix)[1] - matrix.shape[1]
    return np.pad(matrix, ((0, 0), (0, spare))) if spare else matrix


def whole_patches(n: int, matrix: Array) -> tuple[int, int]:
    """The shape of the sums for n rows of a product with this matrix."""
    k = matrix.shape[1]
    return n + -n % ROW_HEIGHT, k + -k % (_PATCH_BYTES // matrix.itemsize)


def add_product(
    sums: Array,
    batch: Batch,
    transposed: bool,
    matrix: Array,
    centring: Centring,
    workspace: Workspace,
) -> None:
    """Add Y or Yᵀ times a padded matrix to sums in `whole_patches`."""
    cells, by_column = centring.input_of(batch, workspace)
    width = _TILE_ROW_BYTES // matrix.itemsize
    # The last patch may read beyond the tile, for sums that are never used.
    tile = workspace.array(
        "tile", ((_TILE_ROWS + ROW_HEIGHT) * (width + ROW_HEIGHT),), matrix.dtype
    )
    offsets = centring.places(batch), centring.high, centring.low, centring.gain
    fill = centring.fill[: None if centring.has_gaps else 0]
    _add_tiles(sums, cells, by_column, transposed, matrix, *offsets, fill, width, tile)


@compiled()
def _add_tiles(
    sums: Array,
    cells: Array,
    by_column: bool,
    transposed: bool,
    matrix: Array,
    places: Array,
    high: Array,
    low: Array,
    gain: Array,
    fill: Array,
    most_width: int,
    tile: Array,
) -> None:
    n, m, step = cells.shape[1 if by_column else 0], len(gain), _PATCH_BYTES // tile.itemsize
    for top in range(0, n, _TILE_ROWS):
        for left in range(0, m, most_width):
            height, width = min(_TILE_ROWS, n - top), min(most_width, m - left)
            y = shaped(tile, height, width, by_column)
            center(cells, by_column, top, left, places[top : top + height], high, low, gain, y)
            if len(fill):
                fill_gaps(y, by_column, fill[left:])
            first, count, own = (
                (left, width, matrix[top : top + height])
                if transposed
                else (top, height, matrix[left : left + width])
            )
            for j in range(0, matrix.shape[1], step):
                target = sums[first:, j:]
                for i in range(0, count, ROW_HEIGHT):
                    if transposed == by_column:
                        simd.add_turned_patch(y, own, i, j, 0, len(own), target, i)
                    else:
                        simd.add_row_patch(y, own, i, j, 0, len(own), target, i)
