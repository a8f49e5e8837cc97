"""How rows are handed to the kernels: in their own layout, a cache-sized tile at a time."""

import numpy as np
from numpy.typing import DTypeLike

from streampca.core.native import compiled
from streampca.core.workspace import Array, Workspace

_FEW_FEATURES, _MANY_ROWS, _STRIP = 20, 4096, 128
_FLOATS = np.dtype(np.float32), np.dtype(np.float64)


def kernel_input(rows: Array, dtype: DTypeLike, workspace: Workspace) -> tuple[Array, bool]:
    """Return C-contiguous cells and whether they are by column, copying only when needed.

    Cells by column have the shape (n_features, n_samples).
    """
    by_column = abs(rows.strides[0]) < abs(rows.strides[1])
    cells = rows.T if by_column else rows.view()
    if not by_column and rows.shape[1] < _FEW_FEATURES and len(rows) >= _MANY_ROWS:
        # Loops over so few features do not vectorize, so it pays to turn the block.
        cells = cells if cells.dtype in _FLOATS and cells.flags.aligned else cells.astype(dtype)
        (cells := np.ascontiguousarray(cells).view()).flags.writeable = False
        _turn(cells, cells := workspace.array("converted", rows.shape[::-1], dtype))
        by_column = True
    elif cells.dtype != dtype or not (cells.flags.c_contiguous and cells.flags.aligned):
        converted = workspace.array("converted", cells.shape, dtype)
        np.copyto(converted, cells, casting="unsafe")
        cells = converted
    # Numba compiles apart for writable and read-only arrays; once is enough.
    cells.flags.writeable = False
    return cells, by_column


@compiled()
def _turn(rows: Array, columns: Array) -> None:
    for low in range(0, len(rows), _STRIP):
        for j in range(len(columns)):
            for i in range(low, min(low + _STRIP, len(rows))):
                columns[j, np.uint64(i)] = rows[np.uint64(i), j]


@compiled()
def shaped(buffer: Array, n_rows: int, width: int, by_column: bool) -> Array:
    """View the start of a flat buffer as a tile."""
    return buffer[: n_rows * width].reshape((width, n_rows) if by_column else (n_rows, width))
