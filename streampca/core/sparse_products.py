"""Sparse rows times thin dense matrices. A row of the matrix is a few vector registers wide."""

import numpy as np

from streampca.core.native import compiled
from streampca.core.sparse import Sparse
from streampca.core.workspace import Array


def times(rows: Sparse, matrix: Array) -> Array:
    """Return rows @ matrix."""
    product = np.zeros((len(rows), matrix.shape[1]), matrix.dtype)
    _times(*rows.arrays, matrix, product)
    return product


def add_transposed(total: Array, rows: Sparse, matrix: Array) -> None:
    """Add rows.T @ matrix to `total`."""
    _add_transposed(*rows.arrays, matrix, total)


@compiled(reorder_sums=True)
def _times(starts: Array, features: Array, values: Array, matrix: Array, product: Array) -> None:
    for i in range(len(product)):
        cell, stop = starts[i], starts[i + 1]
        # Four at a time, so that their cache misses overlap.
        while cell + 4 <= stop:
            a, b = np.uint64(features[cell]), np.uint64(features[cell + 1])
            c, d = np.uint64(features[cell + 2]), np.uint64(features[cell + 3])
            p, q, r, s = values[cell], values[cell + 1], values[cell + 2], values[cell + 3]
            for k in range(matrix.shape[1]):
                product[i, k] += (
                    p * matrix[a, k] + q * matrix[b, k] + r * matrix[c, k] + s * matrix[d, k]
                )
            cell += 4
        for last in range(cell, stop):
            a, p = np.uint64(features[last]), values[last]
            for k in range(matrix.shape[1]):
                product[i, k] += p * matrix[a, k]


@compiled(reorder_sums=True)
def _add_transposed(
    starts: Array, features: Array, values: Array, matrix: Array, total: Array
) -> None:
    for i in range(len(matrix)):
        for cell in range(starts[i], starts[i + 1]):
            j, value = np.uint64(features[cell]), values[cell]
            for k in range(matrix.shape[1]):
                total[j, k] += value * matrix[i, k]
