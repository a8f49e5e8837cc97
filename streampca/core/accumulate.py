"""The fitting kernel: blocks of rows in, their moments out."""

from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike

from streampca.core.batch import Batch, check_finite
from streampca.core.gaps import Gaps
from streampca.core.moments import UNGROUPED, Means, Moments, add_outer_products
from streampca.core.native import compiled, syrk
from streampca.core.sizes import tile_rows
from streampca.core.tiles import kernel_input, shaped
from streampca.core.workspace import Array, Workspace

# Bounds both the list of tiles and the length of any one running sum.
_TILES_PER_RUN = 256
_UNWEIGHTED = np.zeros(0)


class Accumulator:
    """Sums x and xxᵀ about each tile's own mean, so that no offset can cancel the variance.

    The products are taken in `dtype` and summed in float64. With `imputes`, NaN is a missing
    cell; otherwise it is an error.
    """

    def __init__(
        self, n_features: int, dtype: DTypeLike, workspace: Workspace, imputes: bool = False
    ) -> None:
        self._n_features = n_features
        self._dtype = np.dtype(dtype)
        self._workspace = workspace
        self._imputes = imputes
        self._total: Moments | None = None
        self._start_run()

    @np.errstate(invalid="ignore", over="ignore")  # The solver checks for overflow.
    def add(self, batch: Batch) -> None:
        """Take in some rows. Their weights must be positive."""
        given = batch.rows
        if not len(given):
            return
        labels, edges = list(UNGROUPED), np.array([0, len(given)])
        if batch.groups:
            codes, counts = np.unique(batch.groups.codes, return_counts=True)
            labels, edges = [batch.groups.labels[c] for c in codes], np.r_[0, counts.cumsum()]
            batch = batch.take(np.argsort(batch.groups.codes, kind="stable"))
        has_gaps = self._imputes and bool(np.isnan(given).any())
        parts = (self._add_filled if has_gaps else self._add_tiled)(batch, labels, edges)
        if not np.isfinite(parts.values).all():
            check_finite(given, allow_nan=self._imputes)
        self._count += len(given)
        self._parts.append(parts)
        if has_gaps:  # Their sums are as large as the scatter, so they cannot wait.
            self._pool()
        if sum(len(each.labels) for each in self._parts) >= _TILES_PER_RUN:
            self.moments()

    @np.errstate(invalid="ignore", over="ignore")
    def moments(self) -> Moments:
        """Summarize every row added so far."""
        if self._count:
            self._pool()
            run = Moments(self._count, self._parts[0], self._triangle, self._audit)
            self._total = self._total.merge(run) if self._total else run
            self._start_run()
        return self._total or Moments.empty(self._n_features)

    @property
    def group_bytes(self) -> int:
        """The memory that grows with the number of groups."""
        # Unpooled tiles are few; but with gaps, the parts are already one for each group.
        waiting = sum(parts.nbytes for parts in self._parts if parts.gaps)
        return waiting + (self._total.means.nbytes if self._total else 0)

    def _start_run(self) -> None:
        m = self._n_features
        self._count = 0
        self._triangle, self._audit = np.zeros((m, m)), np.zeros((2, m))
        self._parts: list[Means] = []

    def _pool(self) -> None:
        self._parts = [Means.joined(self._parts).pooled(self._triangle)]

    def _add_tiled(self, batch: Batch, labels: list[str], group_edges: Array) -> Means:
        m, dtype, workspace = self._n_features, self._dtype, self._workspace
        sizes = np.diff(group_edges)
        n_tiles = -(-sizes // tile_rows(m, dtype.itemsize))
        group = np.repeat(np.arange(len(sizes)), n_tiles)
        within = np.arange(len(group)) - (n_tiles.cumsum() - n_tiles)[group]
        starts = group_edges[group] + within * sizes[group] // n_tiles[group]
        edges = np.append(starts, group_edges[-1])
        counts, sums = np.diff(edges), np.empty((len(starts), 3, m))
        narrow, before = dtype == np.float32, self._triangle.diagonal().copy()
        _add_tiles(
            *kernel_input(batch.rows, dtype, workspace),
            _UNWEIGHTED if batch.weights is None else np.array(batch.weights, float),
            edges,
            workspace.array("tile", (int(counts.max()) * m,), dtype),
            workspace.array("product", (m, m) if narrow else (0, 0), dtype),
            self._triangle,
            sums,
        )
        if narrow:
            squares = sums[:, 2].sum(axis=0)
            self._audit += squares, (self._triangle.diagonal() - before) - squares
        # The products were taken about each shift; move them to the tile's exact mean.
        weights = counts * 1.0 if batch.weights is None else np.add.reduceat(batch.weights, starts)
        sums[:, 1] /= weights[:, None]
        add_outer_products(self._triangle, sums[:, 1], weights, sign=-1.0)
        return Means([labels[index] for index in group], weights, sums[:, :2])

    def _add_filled(self, batch: Batch, labels: list[str], group_edges: Array) -> Means:
        weights = np.ones(len(batch.rows)) if batch.weights is None else batch.weights
        means, gaps = [], {}
        for part, (start, stop) in enumerate(pairwise(group_edges)):
            mean, centred, gaps[part] = Gaps.filled(batch.rows[start:stop], weights[start:stop])
            add_outer_products(self._triangle, centred, weights[start:stop])
            means.append(mean)
        return Means(labels, np.add.reduceat(weights, group_edges[:-1]), np.stack(means), gaps)


@compiled()
def _add_tiles(
    cells: Array,
    by_column: bool,
    weights: Array,
    edges: Array,
    buffer: Array,
    product: Array,
    triangle: Array,
    sums: Array,
) -> None:
    """Add each tile's Σwyyᵀ to `triangle`, with y = x − shift; record its shift, Σwy and Σwy²."""
    m = len(triangle)
    shift = np.empty(m, cells.dtype)
    for index in range(len(edges) - 1):
        start, n = edges[index], edges[index + 1] - edges[index]
        total, squares = sums[index, 1], sums[index, 2]

        # The mean of an eighth of the tile is near enough: at worst the squares grow
        # eightfold. Measuring it from the first row keeps a constant feature exactly zero.
        for j in range(m):
            shift[j] = cells[j, start] if by_column else cells[start, j]
        few = n if len(weights) else (n + 7) // 8
        tile = shaped(buffer, few, m, by_column)
        _shift(cells, by_column, start, shift, tile, total, squares)
        own = weights[start : start + n]
        weight = _weigh(tile, by_column, own, total, squares) if len(own) else few
        for j in range(m):
            shift[j] += total[j] / weight
            sums[index, 0, j] = shift[j]

        tile = shaped(buffer, n, m, by_column)
        _shift(cells, by_column, start, shift, tile, total, squares)
        if len(own):
            _weigh(tile, by_column, own, total, squares)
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


@compiled(reorder_sums=True)
def _weigh(tile: Array, by_column: bool, weights: Array, total: Array, squares: Array) -> float:
    """Scale each row by the root of its weight, take the sums again, and return the weight."""
    roots, weight = np.empty(len(weights)), 0.0
    for i in range(len(weights)):
        roots[i] = np.sqrt(weights[i])
        weight += weights[i]
    total[:], squares[:] = 0.0, 0.0
    if by_column:
        for j in range(len(tile)):
            column_total = column_squares = 0.0
            for i in range(len(roots)):
                tile[j, i] = y = tile[j, i] * roots[i]
                column_total += y * roots[i]
                column_squares += y * y
            total[j], squares[j] = column_total, column_squares
    else:
        for i, root in enumerate(roots):
            for j in range(len(total)):
                tile[i, j] = y = tile[i, j] * root
                total[j] += y * root
                squares[j] += y * y
    return weight
