"""The fitting kernel: blocks of rows in, their moments out."""

import numpy as np
from numpy.typing import DTypeLike

from streampca.core.moments import Moments, add_outer_products, pool
from streampca.core.native import compiled, syrk
from streampca.core.sizes import tile_rows
from streampca.core.tiles import check_finite, kernel_input, shaped
from streampca.core.workspace import Array, Workspace

# Bounds both the list of tiles and the length of any one running sum.
_TILES_PER_RUN = 256


class Accumulator:
    """Sums x and xxᵀ about each tile's own mean, so that no offset can cancel the variance.

    The products are taken in `dtype` and summed in float64.
    """

    def __init__(self, n_features: int, dtype: DTypeLike, workspace: Workspace) -> None:
        self._n_features = n_features
        self._dtype = np.dtype(dtype)
        self._workspace = workspace
        self._total: Moments | None = None
        self._triangle: Array | None = None
        self._counts: list[Array] = []
        self._sums: list[Array] = []

    def add(self, rows: Array) -> None:
        """Take in a block of shape (n_samples, n_features), in either memory order."""
        if not len(rows):
            return
        m, workspace = self._n_features, self._workspace
        if self._triangle is None:
            self._triangle = np.zeros((m, m))
        n_tiles = -(-len(rows) // tile_rows(m, self._dtype.itemsize))
        edges = np.arange(n_tiles + 1) * len(rows) // n_tiles
        counts = np.diff(edges)
        sums = np.empty((n_tiles, 3, m))
        _add_tiles(
            *kernel_input(rows, self._dtype, workspace),
            edges,
            workspace.array("tile", (int(counts.max()) * m,), self._dtype),
            workspace.array(
                "product", (m, m) if self._dtype == np.float32 else (0, 0), self._dtype
            ),
            self._triangle,
            sums,
        )
        if not np.isfinite(sums).all():
            check_finite(rows)
        self._counts.append(counts)
        self._sums.append(sums)
        if sum(map(len, self._counts)) >= _TILES_PER_RUN:
            self.moments()

    def moments(self) -> Moments:
        """Summarize every row added so far."""
        if self._triangle is not None:
            run = self._close_run(self._triangle)
            self._total = self._total.merge(run) if self._total else run
            self._triangle, self._counts, self._sums = None, [], []
        return self._total or Moments.empty(self._n_features)

    @np.errstate(invalid="ignore", over="ignore")  # The solver checks for overflow.
    def _close_run(self, triangle: Array) -> Moments:
        counts = np.concatenate(self._counts).astype(float)
        shifts, sums, squares = np.concatenate(self._sums).transpose(1, 0, 2)
        audit = np.zeros((2, self._n_features))
        if self._dtype == np.float32:
            audit[0] = squares.sum(axis=0)
            audit[1] = triangle.diagonal() - audit[0]
        # The products were taken about each shift; move them to the tile's exact mean.
        rests = sums / counts[:, None]
        add_outer_products(triangle, rests, counts, sign=-1.0)
        mean = pool(counts, np.stack([shifts, rests], axis=1), triangle)
        return Moments(int(counts.sum()), mean, triangle, audit)


@compiled()
def _add_tiles(
    cells: Array,
    by_column: bool,
    edges: Array,
    buffer: Array,
    product: Array,
    triangle: Array,
    sums: Array,
) -> None:
    """Add each tile's yᵀy to `triangle`, with y = x − shift; record its shift, Σy and Σy²."""
    m = len(triangle)
    shift = np.empty(m, cells.dtype)
    for index in range(len(edges) - 1):
        start, n = edges[index], edges[index + 1] - edges[index]
        total, squares = sums[index, 1], sums[index, 2]

        # The mean of an eighth of the tile is near enough: at worst the squares grow
        # eightfold. Measuring it from the first row keeps a constant feature exactly zero.
        for j in range(m):
            shift[j] = cells[j, start] if by_column else cells[start, j]
        few = (n + 7) // 8
        _shift(cells, by_column, start, shift, shaped(buffer, few, m, by_column), total, squares)
        for j in range(m):
            shift[j] += total[j] / few
            sums[index, 0, j] = shift[j]

        tile = shaped(buffer, n, m, by_column)
        _shift(cells, by_column, start, shift, tile, total, squares)
        if len(product):
            syrk(tile, by_column, 1.0, 0.0, product)
            for i in range(m):
                for j in range(i + 1):
                    triangle[i, j] += product[i, j]
        else:
            syrk(tile, by_column, 1.0, 1.0, triangle.view(tile.dtype))


@compiled(reorder_sums=True)
def _shift(
    cells: Array,
    by_column: bool,
    start: int,
    shift: Array,
    tile: Array,
    total: Array,
    squares: Array,
) -> None:
    """Fill `tile` with x − shift from row `start` on, summing it and its squares in one sweep."""
    first = np.uint64(start)  # Unsigned indices spare the checks that stop vectorizing.
    if by_column:
        for j in range(len(shift)):
            origin, column_total, column_squares = shift[j], 0.0, 0.0
            for i in range(tile.shape[1]):
                tile[j, i] = y = cells[j, first + np.uint64(i)] - origin
                column_total += y
                column_squares += np.float64(y) * y
            total[j], squares[j] = column_total, column_squares
    else:
        total[:], squares[:] = 0.0, 0.0
        for i in range(len(tile)):
            for j in range(len(shift)):
                tile[i, j] = y = cells[first + np.uint64(i), j] - shift[j]
                total[j] += y
                squares[j] += np.float64(y) * y
