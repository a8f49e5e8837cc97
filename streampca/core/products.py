"""The scatter times a thin matrix, summed block by block without ever forming the scatter."""

from collections.abc import Iterable
from functools import reduce

import numpy as np

from streampca.core.batch import Batch
from streampca.core.centring import Centring, of_rows
from streampca.core.sizes import SMALL_PRODUCT, block_rows
from streampca.core.sparse import Sparse
from streampca.core.sparse_products import add_transposed, times
from streampca.core.workspace import Array, Workspace

_FEW_ROWS = 512  # A block of so few is wide, and is multiplied a panel of columns at a time.


class ProductSum:
    """Sums w·y(yᵀV), taking each block's products in V's precision and their total in float64."""

    def __init__(self, centring: Centring, vectors: Array, workspace: Workspace) -> None:
        self._centring, self._vectors, self._workspace = centring, vectors, workspace
        self._total = np.zeros(vectors.shape)
        # For sparse rows, each group's offset is taken out of the products and not of the cells.
        self._offset_scores: Array | None = None
        self._score_sums = np.zeros((len(centring.high), vectors.shape[1]))

    @np.errstate(over="ignore", invalid="ignore")
    def add(self, batch: Batch) -> None:
        if not len(batch.rows):
            return
        vectors, is_sparse = self._vectors, isinstance(batch.rows, Sparse)
        product = self._workspace.array("product", vectors.shape, vectors.dtype)
        (self._multiply_sparse if is_sparse else self._multiply)(batch, product)
        self._total += product

    def total(self) -> Array:
        if self._offset_scores is not None:
            self._total -= self._centring.remainder.T @ self._score_sums
        return self._total

    def _multiply(self, batch: Batch, product: Array) -> None:
        y = self._centring.dense(batch, self._workspace)
        (n, m), vectors = y.shape, self._vectors
        width = max(SMALL_PRODUCT // (n * vectors.shape[1]), 64) if n <= _FEW_ROWS else m
        panels = [slice(low, low + width) for low in range(0, m, width)]
        t = _weighted(reduce(np.add, (y[:, each] @ vectors[each] for each in panels)), batch)
        for each in panels:
            np.matmul(y[:, each].T, t, out=product[each])

    def _multiply_sparse(self, batch: Batch, product: Array) -> None:
        centring = self._centring
        if self._offset_scores is None:
            self._offset_scores = centring.remainder @ self._vectors
        (y, _), places = centring.sparse(batch, fill=True), centring.places(batch)
        t = times(y, self._vectors)
        t -= of_rows(self._offset_scores, places)
        t = _weighted(t, batch)
        if len(places):
            np.add.at(self._score_sums, places, t)
        else:
            self._score_sums += t.sum(axis=0, dtype=float)
        product[:] = 0
        add_transposed(product, y, t)


def residual_squares(
    batch: Batch, centring: Centring, components: Array, workspace: Workspace
) -> float:
    """Σw‖y − ZZᵀy‖², for where it is too small a part of the total to be found by subtracting."""
    parts: Iterable[Batch] = [batch]
    total = 0.0
    if isinstance(batch.rows, Sparse):
        parts = batch.densified(block_rows(batch.rows.width, 8), workspace, allow_nan=True)
    for part in parts:
        y = centring.dense(part, workspace)
        y -= (y @ components.T) @ components
        total += float(part.row_weights @ np.einsum("ij,ij->i", y, y))
    return total


def _weighted(t: Array, batch: Batch) -> Array:
    if batch.weights is not None:
        t *= batch.weights[:, None]
    return t
