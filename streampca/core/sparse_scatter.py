"""The scatter of sparse rows, at a cost that follows their stored cells."""

import numpy as np

from streampca.core.native import compiled
from streampca.core.sparse import Sparse
from streampca.core.triangle import row_of
from streampca.core.workspace import Array

# Cells that are multiplied together: few enough that their rows stay in the cache while each
# row of the triangle collects its products.
_PASS_CELLS = 1 << 17


def add_scatter(triangle: Array, rows: Sparse, weights: Array) -> Array:
    """Add Σwyyᵀ with y = x − shift; return the shift and the mean of y, as (2, n_features).

    Only features that are stored in most rows are shifted. Any other has a mean no larger than
    its deviation, so that nothing cancels.
    """
    means = np.zeros((2, rows.width))
    shift, weights = means[0], np.array(weights, float)
    _find_shift(*rows.arrays, weights, shift)
    if shift.any():
        rows = shifted(rows, shift)
    cuts = np.searchsorted(rows.starts, np.arange(0, len(rows.values), _PASS_CELLS), "right") - 1
    edges = np.union1d(cuts, [len(rows)])
    _add_products(*rows.arrays, weights, edges, triangle, means[1])
    means[1] /= weights.sum()
    return means


def shifted(rows: Sparse, shift: Array) -> Sparse:
    """Subtract a sparse row from every row, in float64."""
    moved = np.flatnonzero(shift).astype(np.int32)
    room = len(rows.values) + len(rows) * len(moved)
    starts, features, values = np.zeros_like(rows.starts), np.empty(room, np.int32), np.empty(room)
    _merge(*rows.arrays, moved, shift, starts, features, values)
    return Sparse(starts, features[: starts[-1]], values[: starts[-1]], rows.width)


@compiled()
def _find_shift(starts: Array, features: Array, values: Array, weights: Array, out: Array) -> None:
    m, weight = len(out), 0.0
    first, stored = np.zeros(m), np.zeros(m)
    for i in range(len(weights)):
        weight += weights[i]
        for cell in range(starts[i], starts[i + 1]):
            j = np.uint64(features[cell])
            if not stored[j]:  # Measuring from it keeps a constant feature exactly zero.
                first[j] = values[cell]
            stored[j] += weights[i]
            out[j] += weights[i] * (values[cell] - first[j])
    for k in range(m):
        mean = first[k] * (stored[k] / weight) + out[k] / weight
        out[k] = mean if 2 * stored[k] > weight else 0.0


@compiled()
def _merge(
    starts: Array,
    features: Array,
    values: Array,
    moved: Array,
    shift: Array,
    new_starts: Array,
    new_features: Array,
    new_values: Array,
) -> None:
    at, past = 0, len(shift)
    for i in range(len(starts) - 1):
        cell, k = starts[i], 0
        while cell < starts[i + 1] or k < len(moved):
            own = features[cell] if cell < starts[i + 1] else past
            other = moved[k] if k < len(moved) else past
            new_features[at] = j = min(own, other)
            new_values[at] = (values[cell] if own == j else 0.0) - shift[j]
            at, cell, k = at + 1, cell + (own == j), k + (other == j)
        new_starts[i + 1] = at


@compiled(reorder_sums=True)
def _add_products(
    starts: Array,
    features: Array,
    values: Array,
    weights: Array,
    edges: Array,
    triangle: Array,
    totals: Array,
) -> None:
    """For each feature, add its cells' rows up to that feature (Gustavson, 1978)."""
    m = len(totals)
    ends = np.empty(m + 1, np.int64)
    for index in range(len(edges) - 1):
        low, high = edges[index], edges[index + 1]
        ends[:] = 0
        for cell in range(starts[low], starts[high]):
            ends[features[cell] + 1] += 1
        for j in range(m):
            ends[j + 1] += ends[j]
        stretches, factors = np.empty((ends[m], 2), np.uint32), np.empty(ends[m])
        for i in range(low, high):
            for cell in range(starts[i], starts[i + 1]):
                at = ends[features[cell]]
                ends[features[cell]] += 1
                stretches[at, 0], stretches[at, 1] = starts[i], cell + 1
                factors[at] = weights[i] * values[cell]
        for j in range(m):
            row = row_of(triangle, j)
            for at in range(ends[j - 1] if j else 0, ends[j]):
                factor = factors[at]
                totals[j] += factor
                for other in range(stretches[at, 0], stretches[at, 1]):
                    place = np.uint64(other)
                    row[np.uint64(features[place])] += factor * values[place]
