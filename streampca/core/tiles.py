"""How rows are handed to the kernels: a cache-sized tile at a time, by row or by column."""

import numpy as np
from numpy.typing import DTypeLike

from streampca.core.native import compiled
from streampca.core.simd import turn_eight, turn_four
from streampca.core.workspace import Array, Workspace


def is_by_column(rows: Array) -> bool:
    return abs(rows.strides[0]) < abs(rows.strides[1])


def kernel_input(rows: Array, dtype: DTypeLike, workspace: Workspace) -> tuple[Array, bool]:
    """Return C-contiguous cells and whether they are by column, copying only when needed.

    Cells by column have the shape (n_features, n_samples).
    """
    by_column = is_by_column(rows)
    cells = rows.T if by_column else rows.view()
    if cells.dtype != dtype or not (cells.flags.c_contiguous and cells.flags.aligned):
        converted = workspace.array("converted", cells.shape, dtype)
        np.copyto(converted, cells, casting="unsafe")
        cells = converted
    # Numba compiles apart for writable and read-only arrays; once is enough.
    cells.flags.writeable = False
    return cells, by_column


@compiled()
def turned(cells: Array, to_columns: bool, start: int, n: int, buffer: Array) -> Array:
    """Return n rows from `start` on, in the other layout, as a tile in a flat buffer."""
    tile = shaped(buffer, n, cells.shape[1 if to_columns else 0], to_columns)
    turn(cells[start : start + n] if to_columns else cells[:, start : start + n], tile)
    return tile


@compiled()
def turn(source: Array, target: Array) -> None:
    """Transpose, in squares. The last ones overlap their neighbours."""
    height, width = source.shape
    size = 8 if min(height, width) >= 8 else 4
    if min(height, width) >= size:
        for top in range(0, height, size):
            for left in range(0, width, size):
                if size == 8:
                    turn_eight(source, min(top, height - 8), min(left, width - 8), target)
                else:
                    turn_four(source, min(top, height - 4), min(left, width - 4), target)
    elif height < width:
        for i in range(height):
            for j in range(width):
                target[j, i] = source[i, j]
    else:
        for j in range(width):
            for i in range(height):
                target[j, i] = source[i, j]


@compiled()
def shaped(buffer: Array, n_rows: int, width: int, by_column: bool) -> Array:
    """View the start of a flat buffer as a tile."""
    return buffer[: n_rows * width].reshape((width, n_rows) if by_column else (n_rows, width))
