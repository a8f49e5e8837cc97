"""The margins of a block of rows: for routes on which the whole scatter would not fit."""

from itertools import pairwise

import numpy as np

from streampca.core.batch import Batch, check_finite
from streampca.core.moments import Margins, Means, two_sum
from streampca.core.native import compiled
from streampca.core.schema import result_dtype
from streampca.core.sparse import Sparse
from streampca.core.tiles import kernel_input
from streampca.core.workspace import Array, Workspace


@np.errstate(invalid="ignore", over="ignore")  # The solver checks for overflow.
def margins_of(batch: Batch, imputes: bool, workspace: Workspace) -> Margins:
    """Summarize one or more rows. With `imputes`, NaN is a missing cell; otherwise an error."""
    given, (batch, labels, edges) = batch.rows, batch.by_group()
    rows, weights, m = batch.rows, np.array(batch.row_weights, float), given.shape[1]
    sums = np.zeros((len(labels), 4, m))
    for own, (start, stop) in zip(sums, pairwise(edges), strict=True):
        some = rows[start:stop]
        if isinstance(some, Sparse):
            _sum_sparse(*some.arrays, weights[start:stop], own)
        else:
            cells, by_column = kernel_input(some, result_dtype(some.dtype), workspace)
            # An eighth of the rows has a mean that is near enough, unless they count for less.
            few = len(some) if imputes or batch.weights is not None else -(-len(some) // 8)
            _sum_dense(cells.T if by_column else cells, weights[start:stop], few, own)
    high, low, missing, squares = sums.transpose(1, 0, 2)
    if not np.isfinite(squares).all() or (missing.any() and not imputes):
        check_finite(given, allow_nan=imputes)
    totals, seen = np.add.reduceat(weights, edges[:-1]), None
    if missing.any():
        seen = np.where(missing < totals[:, None] * (1 - 1e-12), totals[:, None] - missing, 0.0)
    means = Means(labels, totals, np.stack(two_sum(high, low), axis=1), seen=seen)
    return Margins(len(rows), means, squares.sum(axis=0))


@compiled(reorder_sums=True)
def _sum_dense(rows: Array, weights: Array, few: int, sums: Array) -> None:
    """Find each feature's mean as two words, the weight of its gaps, and its centred squares.

    A first sweep, over a `few` rows, finds the origin for the second.
    """
    high, low, missing, squares = sums[0], sums[1], sums[2], sums[3]
    n, m = rows.shape
    for j in range(m):  # Measuring from a value keeps a constant feature exactly zero.
        for i in range(n):
            if rows[i, j] == rows[i, j]:
                high[j] = rows[i, j]
                break
    for sweep in range(2):
        for j in range(m):
            high[j] += low[j]
            low[j] = missing[j] = squares[j] = 0.0
        for i in range(n if sweep else few):
            own = weights[i]
            for j in range(m):
                gap = rows[i, j] != rows[i, j]
                y = 0.0 if gap else rows[i, j] - high[j]
                low[j] += own * y
                squares[j] += own * y * y
                missing[j] += own if gap else 0.0
        _finish(sums, weights[: n if sweep else few].sum(), sweep)


@compiled()
def _sum_sparse(starts: Array, features: Array, values: Array, weights: Array, sums: Array) -> None:
    high, low, missing, squares = sums[0], sums[1], sums[2], sums[3]
    weight, stored, counts = weights.sum(), np.zeros(len(high)), np.zeros(len(high), np.int64)
    for cell in range(len(values)):
        if values[cell] == values[cell]:
            high[features[cell]] = values[cell]
    for sweep in range(2):
        for k in range(len(high)):
            high[k] += low[k]
            low[k] = missing[k] = squares[k] = stored[k] = counts[k] = 0
        for i in range(len(weights)):
            for cell in range(starts[i], starts[i + 1]):
                j = np.uint64(features[cell])
                y = values[cell] - high[j]
                stored[j] += weights[i]
                counts[j] += 1
                if values[cell] == values[cell]:
                    low[j] += weights[i] * y
                    squares[j] += weights[i] * y * y
                else:
                    missing[j] += weights[i]
        for k in range(len(high)):
            zeros = weight - stored[k] if counts[k] < len(weights) else 0.0
            low[k] -= zeros * high[k]
            squares[k] += zeros * high[k] * high[k]
        _finish(sums, weight, sweep)


@compiled()
def _finish(sums: Array, weight: float, last: int) -> None:
    """Turn Σwy into the mean of y, and in the end take the squares about that."""
    for j in range(sums.shape[1]):
        observed = weight - sums[2, j]
        mean = sums[1, j] / observed if observed > 0 else 0.0
        sums[3, j] -= last * sums[1, j] * mean
        sums[1, j] = mean
