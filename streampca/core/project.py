"""The scoring kernel: rows in, their scores and sums of squares out."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streampca.core.batch import Batch
from streampca.core.centring import Centring, center, of_rows
from streampca.core.native import compiled
from streampca.core.simd import VECTOR_BYTES
from streampca.core.sizes import projected_rows
from streampca.core.sparse_products import times
from streampca.core.tiles import kernel_input, shaped, turn, turned
from streampca.core.workspace import Array, Workspace

# Squares summed in the rows' own precision, before they join a float64 total.
_RUN = 1024
# Loops along shorter rows do not fill the vector registers, so it pays to turn enough of them.
_TURNED_BYTES, _TURNED_ROWS = 400, 32


@dataclass(frozen=True, eq=False)
class Projection:
    """A model's arrays in the precision that the kernel is to work in."""

    centring: Centring
    basis: Array  # (n_features, n_components), orthonormal columns
    inverse_variances: Array  # (n_components,), zero for a component without variance
    whitening: Array  # (n_components,): factors for the scores

    @cached_property
    def remainder_scores(self) -> Array:
        return np.asarray(self.centring.remainder @ self.basis)


class Projected(NamedTuple):
    scores: Array  # (n_samples, n_components), in the memory order of the rows
    energy: Array  # (n_samples,): ‖y‖²
    q: Array
    t2: Array


def project(batch: Batch, projection: Projection, direct: bool, workspace: Workspace) -> Projected:
    """Project a block, with results that live in the workspace.

    `q` is ‖y‖² − ‖t‖², which cancels when it is small. With `direct` it is the residual's
    own squared length, at the cost of a second product.
    """
    (m, d), dtype, n = projection.basis.shape, projection.basis.dtype, len(batch.rows)
    cells, by_column = kernel_input(batch.rows, dtype, workspace)
    centring = projection.centring
    # OpenBLAS has kernels for small products only under AVX-512.
    fewest = 16 if VECTOR_BYTES == 64 and not by_column else 96
    step = max(min(projected_rows(m, d, dtype.itemsize, fewest), n), 1)
    scores = workspace.array("scores", (d, n) if by_column else (n, d), dtype)
    sums = workspace.array("sums", (3, n), dtype)
    turns = not by_column and m * dtype.itemsize <= _TURNED_BYTES and n >= _TURNED_ROWS
    _project_tiles(
        *(cells, turns, by_column or turns),
        *(centring.places(batch), centring.high, centring.low, centring.gain),
        *(projection.basis, projection.inverse_variances, projection.whitening),
        workspace.array("tile", (step * m,), dtype),
        workspace.array("tile scores", (step * d,), dtype),
        workspace.array("turned", (step * m if direct or turns else 0,), dtype),
        direct,
        scores,
        sums,
    )
    return Projected(scores.T if by_column else scores, *sums)


def project_sparse(batch: Batch, projection: Projection) -> Projected:
    """Project sparse rows. Their `energy` includes what `q` had to cancel."""
    centring, basis = projection.centring, projection.basis
    (y, energy), places = centring.sparse(batch, fill=False), centring.places(batch)
    t = times(y, basis)
    t -= of_rows(projection.remainder_scores, places)
    scores, (kept, t2) = np.empty_like(t), np.empty((2, len(t)), t.dtype)
    _emit(t, False, 0, projection.inverse_variances, projection.whitening, scores, kept, t2)
    cancelled = energy + of_rows(centring.remainder_energy, places)
    return Projected(scores, cancelled.astype(t.dtype), (energy - kept).astype(t.dtype), t2)


@compiled()
def _project_tiles(
    cells: Array,
    turns: bool,
    by_column: bool,
    places: Array,
    high: Array,
    low: Array,
    gain: Array,
    basis: Array,
    inverse_variances: Array,
    whitening: Array,
    y_buffer: Array,
    t_buffer: Array,
    spare: Array,
    direct: bool,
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
        rows = turned(cells, by_column, start, n, spare) if turns else cells
        center(rows, by_column, 0 if turns else start, 0, places[span], high, low, gain, y)
        _squared_lengths(y, by_column, energy)
        if by_column:
            np.dot(basis.T, y, t)
        else:
            np.dot(y, basis, t)
        emitted = shaped(spare, n, d, by_column) if turns else scores
        _emit(t, by_column, 0 if turns else start, inverse_variances, whitening, emitted, q, t2)
        if turns:
            turn(emitted, scores[span])
        if direct:
            fitted = shaped(spare, n, m, by_column)
            if by_column:
                np.dot(basis, t, fitted)
            else:
                np.dot(t, basis.T, fitted)
            for cell in range(n * m):
                y_buffer[cell] -= spare[cell]
            _squared_lengths(y, by_column, q)
        else:
            for i in range(n):
                q[i] = energy[i] - q[i]


@compiled(reorder_sums=True)
def _squared_lengths(tile: Array, by_column: bool, lengths: Array) -> None:
    m = tile.shape[0 if by_column else 1]
    if by_column:
        totals = np.zeros(len(lengths))
        for low in range(0, m, _RUN):
            lengths[:] = 0
            for j in range(low, min(low + _RUN, m)):
                for i in range(len(lengths)):
                    lengths[i] += tile[j, i] * tile[j, i]
            for i in range(len(lengths)):
                lengths[i] = totals[i] = totals[i] + lengths[i]
    else:
        for i in range(len(lengths)):
            total = 0.0
            for low in range(0, m, _RUN):
                run, first = tile.dtype.type(0), np.uint64(low)
                for j in range(min(_RUN, m - low)):
                    y = tile[i, first + np.uint64(j)]
                    run += y * y
                total += run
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
