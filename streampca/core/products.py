"""The scatter times a thin matrix, summed block by block without ever forming the scatter."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from streampca.core.batch import Batch
from streampca.core.centring import Centring, of_rows
from streampca.core.dense_products import add_product, padded, whole_patches
from streampca.core.sizes import block_rows
from streampca.core.sparse import Sparse
from streampca.core.sparse_products import add_transposed, times
from streampca.core.workspace import Array, Workspace


class _Scores:
    """Takes each block's t = yᵀV in V's precision."""

    def __init__(self, centring: Centring, vectors: Array, workspace: Workspace) -> None:
        self._centring, self._vectors, self._workspace = centring, vectors, workspace

    def _of_dense(self, batch: Batch) -> Array:
        """With the padding's columns."""
        t = np.zeros(whole_patches(len(batch.rows), self._vectors))
        add_product(t, batch, False, self._padded, self._centring, self._workspace)
        return t[: len(batch.rows)].astype(self._vectors.dtype, copy=False)

    def _of_sparse(self, batch: Batch) -> tuple[Array, Sparse]:
        """Each group's offset is taken out of the scores, and left in the rows returned."""
        y, _ = self._centring.sparse(batch, fill=True)
        t = times(y, self._vectors)
        t -= of_rows(self._offset_scores, self._centring.places(batch))
        return t, y

    @cached_property
    def _padded(self) -> Array:
        return padded(self._vectors)

    @cached_property
    def _offset_scores(self) -> Array:
        return np.asarray(self._centring.remainder @ self._vectors)


class SquareSum(_Scores):
    """Sums wt² in float64: the scatter along each vector, for half the work of a product."""

    def __init__(self, centring: Centring, vectors: Array, workspace: Workspace) -> None:
        super().__init__(centring, vectors, workspace)
        self._total = np.zeros(vectors.shape[1])

    @np.errstate(over="ignore", invalid="ignore")
    def add(self, batch: Batch) -> None:
        t = self._of_sparse(batch)[0] if isinstance(batch.rows, Sparse) else self._of_dense(batch)
        self._total += batch.row_weights @ np.square(t[:, : len(self._total)], dtype=float)

    def total(self) -> Array:
        return self._total


class ProductSum(_Scores):
    """Sums wytᵀ in float64: the scatter times V."""

    def __init__(self, centring: Centring, vectors: Array, workspace: Workspace) -> None:
        super().__init__(centring, vectors, workspace)
        self._patches = np.zeros(whole_patches(len(vectors), vectors))
        self._total = self._patches[: len(vectors), : vectors.shape[1]]
        self._score_sums = np.zeros((len(centring.high), vectors.shape[1]))  # of sparse rows

    @np.errstate(over="ignore", invalid="ignore")
    def add(self, batch: Batch) -> None:
        if isinstance(batch.rows, Sparse):
            self._add_sparse(batch)
        else:
            t = _weighted(self._of_dense(batch), batch)
            add_product(self._patches, batch, True, t, self._centring, self._workspace)

    def total(self) -> Array:
        if self._score_sums.any():
            self._total -= self._centring.remainder.T @ self._score_sums
        return self._total

    def _add_sparse(self, batch: Batch) -> None:
        t, y = self._of_sparse(batch)
        t, places = _weighted(t, batch), self._centring.places(batch)
        if len(places):
            np.add.at(self._score_sums, places, t)
        else:
            self._score_sums += t.sum(axis=0, dtype=float)
        product = self._workspace.array("product", self._vectors.shape, t.dtype)
        product[:] = 0
        add_transposed(product, y, t)
        self._total += product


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
