"""The scoring kernel: rows in, their scores and sums of squares out."""

from typing import NamedTuple

import numpy as np

from streampca.core.native import compiled
from streampca.core.sizes import tile_rows
from streampca.core.tiles import kernel_input, shaped
from streampca.core.workspace import Array, Workspace


class Projection(NamedTuple):
    """A model's arrays in the precision that the kernel is to work in."""

    high: Array  # (n_features,): with `low`, the offset to subtract
    low: Array
    gain: Array  # (n_features,): 1 / scale
    basis: Array  # (n_features, n_components), orthonormal columns
    inverse_variances: Array  # (n_components,), zero for a component without variance
    whitening: Array  # (n_components,): factors for the scores


class Projected(NamedTuple):
    scores: Array  # (n_samples, n_components), in the memory order of the rows
    energy: Array  # (n_samples,): ‖y‖²
    q: Array
    t2: Array


def project(rows: Array, projection: Projection, direct: bool, workspace: Workspace) -> Projected:
    """Project a block, with results that live in the workspace.

    `q` is ‖y‖² − ‖t‖², which cancels when it is small. With `direct` it is the residual's
    own squared length, at the cost of a second product.
    """
    (m, d), dtype, n = projection.basis.shape, projection.basis.dtype, len(rows)
    cells, by_column = kernel_input(rows, dtype, workspace)
    step = max(min(tile_rows(m, dtype.itemsize), n), 1)
    scores = workspace.array("scores", (d, n) if by_column else (n, d), dtype)
    sums = workspace.array("sums", (3, n), dtype)
    _project_tiles(
        *(cells, by_column, *projection),
        workspace.array("tile", (step * m,), dtype),
        workspace.array("tile scores", (step * d,), dtype),
        workspace.array("tile fitted", (step * m if direct else 0,), dtype),
        scores,
        sums,
    )
    return Projected(scores.T if by_column else scores, *sums)


@compiled()
def _project_tiles(
    cells: Array,
    by_column: bool,
    high: Array,
    low: Array,
    gain: Array,
    basis: Array,
    inverse_variances: Array,
    whitening: Array,
    y_buffer: Array,
    t_buffer: Array,
    fitted_buffer: Array,
    scores: Array,
    sums: Array,
) -> None:
    m, d = basis.shape
    step = len(y_buffer) // m
    for start in range(0, sums.shape[1], step):
        n = min(step, sums.shape[1] - start)
        span = slice(start, start + n)
        energy, q, t2 = sums[0, span], sums[1, span], sums[2, span]
        y, t = shaped(y_buffer, n, m, by_column), shaped(t_buffer, n, d, by_column)
        _center(cells, by_column, start, high, low, gain, y)
        _squared_lengths(y, by_column, energy)
        if by_column:
            np.dot(basis.T, y, t)
        else:
            np.dot(y, basis, t)
        _emit(t, by_column, start, inverse_variances, whitening, scores, q, t2)
        if len(fitted_buffer):
            fitted = shaped(fitted_buffer, n, m, by_column)
            if by_column:
                np.dot(basis, t, fitted)
            else:
                np.dot(t, basis.T, fitted)
            for cell in range(n * m):
                y_buffer[cell] -= fitted_buffer[cell]
            _squared_lengths(y, by_column, q)
        else:
            for i in range(n):
                q[i] = energy[i] - q[i]


@compiled()  # Never reordered: the two words must be subtracted one after the other.
def _center(
    cells: Array, by_column: bool, start: int, high: Array, low: Array, gain: Array, y: Array
) -> None:
    first = np.uint64(start)
    if by_column:
        for j in range(len(high)):
            high_j, low_j, gain_j = high[j], low[j], gain[j]
            for i in range(y.shape[1]):
                y[j, i] = ((cells[j, first + np.uint64(i)] - high_j) - low_j) * gain_j
    else:
        for i in range(len(y)):
            for j in range(len(high)):
                y[i, j] = ((cells[first + np.uint64(i), j] - high[j]) - low[j]) * gain[j]


@compiled(reorder_sums=True)
def _squared_lengths(tile: Array, by_column: bool, lengths: Array) -> None:
    if by_column:
        lengths[:] = 0
        for j in range(len(tile)):
            for i in range(len(lengths)):
                lengths[i] += tile[j, i] * tile[j, i]
    else:
        for i in range(len(lengths)):
            total = tile.dtype.type(0)
            for j in range(tile.shape[1]):
                total += tile[i, j] * tile[i, j]
            lengths[i] = total


@compiled(reorder_sums=True)
def _emit(
    t: Array,
    by_column: bool,
    start: int,
    inverse_variances: Array,
    whitening: Array,
    scores: Array,
    kept: Array,
    t2: Array,
) -> None:
    """Write a tile's scores, and sum each row's ‖t‖² into `kept` and Σt²/λ into `t2`."""
    first = np.uint64(start)
    if by_column:
        kept[:], t2[:] = 0, 0
        for k in range(len(whitening)):
            inverse, factor = inverse_variances[k], whitening[k]
            for i in range(len(kept)):
                score = t[k, i]
                kept[i] += score * score
                t2[i] += score * score * inverse
                scores[k, first + np.uint64(i)] = score * factor
    else:
        for i in range(len(kept)):
            plain = weighted = t.dtype.type(0)
            for k in range(len(whitening)):
                score = t[i, k]
                plain += score * score
                weighted += score * score * inverse_variances[k]
                scores[first + np.uint64(i), k] = score * whitening[k]
            kept[i], t2[i] = plain, weighted
