"""The fitting kernel: blocks of rows in, their moments out."""

from bisect import bisect_right
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike

from streampca.core import triangle as triangles
from streampca.core.batch import Batch, check_finite
from streampca.core.gaps import Gaps
from streampca.core.moments import Means, Moments
from streampca.core.segments import add_segments
from streampca.core.sizes import RUN_TILES, tile_rows
from streampca.core.sparse import Sparse
from streampca.core.tile_products import MOST_FEATURES, Tile, collect, multiply, suits_columns
from streampca.core.tiles import kernel_input
from streampca.core.triangle import add_outer_products
from streampca.core.workspace import Array, Workspace

_WAITING_CELLS = 1 << 17  # of the means that wait to be pooled
_UNWEIGHTED = np.zeros(0)


class Accumulator:
    """Sums x and xxᵀ about each segment's own mean, so that no offset can cancel the variance.

    A segment is some rows of one block and one group. Segments fill a tile, so that small files
    and small groups cost no more products than large ones. The products are taken in `dtype` and
    summed in float64; those of bytes are exact in float32. With `imputes`, NaN is a missing cell;
    otherwise it is an error.
    """

    def __init__(
        self, n_features: int, dtype: DTypeLike, workspace: Workspace, imputes: bool = False
    ) -> None:
        self._n_features = n_features
        self._dtype = np.dtype(dtype)
        self._workspace = workspace
        self._imputes = imputes
        self._capacity = tile_rows(n_features, self._dtype.itemsize)
        self._tile: Tile | None = None
        self._filled, self._by_column, self._is_exact = 0, False, False
        self._total: Moments | None = None
        self._count = 0

    @np.errstate(invalid="ignore", over="ignore")  # The solver checks for overflow.
    def add(self, batch: Batch) -> None:
        """Take in some rows. Their weights must be positive."""
        given = batch.rows
        if not len(given):
            return
        has_gaps = self._imputes and batch.has_gaps
        if isinstance(given, Sparse) and (has_gaps or not given.suits_sparse_products):
            for dense in batch.densified(self._capacity, self._workspace, self._imputes):
                self.add(dense)
            return
        if not self._count:
            self._start_run()
        self._count += len(given)
        add = self._add_sparse if isinstance(given, Sparse) else self._add_tiled
        parts = (self._add_filled if has_gaps else add)(*batch.by_group())
        if not np.isfinite(parts.values).all():
            check_finite(given, allow_nan=self._imputes)
        (self._exact if has_gaps else self._shifted).append(parts)
        self._waiting += len(parts.labels)
        # The sums for gaps are as large as the scatter, so they cannot wait.
        if has_gaps or self._waiting >= min(max(_WAITING_CELLS // self._n_features, 16), 256):
            self._pool()
        if self._count >= RUN_TILES * self._capacity:
            self.moments()

    @np.errstate(invalid="ignore", over="ignore")
    def moments(self) -> Moments:
        """Summarize every row added so far."""
        if self._count:
            self._flush()
            self._pool()
            self._audit[1] -= self._audit[0]
            run = Moments(self._count, self._exact[0], self._triangle, self._audit)
            self._total, self._count = self._total.merge(run) if self._total else run, 0
        return self._total or Moments.empty(self._n_features)

    @property
    def group_bytes(self) -> int:
        """The memory that grows with the number of groups."""
        pooled = sum(parts.nbytes for parts in self._exact) if self._count else 0
        return pooled + (self._total.means.nbytes if self._total else 0)

    def _start_run(self) -> None:
        m = self._n_features
        self._triangle, self._audit = triangles.zeros(m), np.zeros((2, m))
        # Parts whose products were taken about their mean, and about its high word alone.
        self._exact: list[Means] = []
        self._shifted: list[Means] = []
        self._waiting = 0

    def _pool(self) -> None:
        if self._shifted:
            shifted = Means.joined(self._shifted)
            add_outer_products(self._triangle, shifted.values[:, 1], shifted.weights, sign=-1.0)
            self._exact.append(shifted)
        self._exact, self._shifted = [Means.joined(self._exact).pooled(self._triangle)], []
        self._waiting = 0

    def _totals(self) -> tuple[Array, Array]:
        """The triangle, and the audit or else a stand-in: only float32's rounding counts."""
        rounds = self._dtype == np.float32 and not self._is_exact
        return self._triangle, self._audit if rounds else np.zeros_like(self._audit)

    def _flush(self) -> None:
        if self._tile:
            (cells, product, _), (triangle, audit) = self._tile, self._totals()
            multiply(cells, self._by_column, self._filled, product, triangle, audit[1])
            collect(self._by_column, product, triangle, audit[1])
            self._tile, self._filled = None, 0

    def _add_tiled(self, batch: Batch, labels: list[str], group_edges: Array) -> Means:
        n, m = batch.rows.shape
        is_exact = batch.rows.itemsize == 1 and batch.weights is None and m <= MOST_FEATURES
        dtype = np.dtype(np.float32) if is_exact else self._dtype
        cells, given_by_column = kernel_input(batch.rows, dtype, self._workspace)
        by_column = suits_columns(m, given_by_column)
        if not self._tile or (by_column, is_exact) != (self._by_column, self._is_exact):
            self._flush()
            self._by_column, self._is_exact = by_column, is_exact
            self._tile = Tile.empty(m, dtype, by_column, self._workspace)
        edges, height = group_edges.tolist(), tile_rows(m, dtype.itemsize)
        cuts = sorted({*edges, *range(0, n, height)})
        sums, weights = np.empty((len(cuts) - 1, 2, m)), np.empty(len(cuts) - 1)
        given = _UNWEIGHTED if batch.weights is None else np.array(batch.weights, float)
        manner = by_column != given_by_column, by_column, is_exact
        segments, buffers = (np.array(cuts), sums, weights), (*self._tile, *self._totals())
        self._filled = add_segments(cells, *manner, given, *segments, self._filled, *buffers)
        return Means([labels[bisect_right(edges, cut) - 1] for cut in cuts[:-1]], weights, sums)

    def _add_sparse(self, batch: Batch, labels: list[str], group_edges: Array) -> Means:
        from streampca.core.sparse_scatter import add_scatter

        weights = batch.row_weights
        means = [
            add_scatter(self._triangle, batch.rows[start:stop], weights[start:stop])
            for start, stop in pairwise(group_edges)
        ]
        return Means(labels, np.add.reduceat(weights, group_edges[:-1]), np.stack(means))

    def _add_filled(self, batch: Batch, labels: list[str], group_edges: Array) -> Means:
        weights, means, gaps = np.array(batch.row_weights, float), [], {}
        for part, (start, stop) in enumerate(pairwise(group_edges)):
            rows, own = batch.rows[start:stop], weights[start:stop]
            mean, centred, gaps[part] = Gaps.filled(rows, own, self._workspace)
            add_outer_products(self._triangle, centred)
            means.append(mean)
        return Means(labels, np.add.reduceat(weights, group_edges[:-1]), np.stack(means), gaps)
