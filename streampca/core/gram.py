"""The Gram route: for few rows, YYᵀ has the covariance's variances and is far smaller.

YYᵀ is the uncentred scatter of Y's columns, so the usual kernel sums it and the usual merge
joins it. Its eigenvectors u are the scores of the rows, and Yᵀu gives the components.
"""

from typing import NamedTuple

import numpy as np

from streampca.core import eigen
from streampca.core.batch import Batch
from streampca.core.centring import Centring
from streampca.core.covariance import Reserve
from streampca.core.moments import Moments
from streampca.core.precision import Imprecise, check_precision, check_range
from streampca.core.spectrum import Problem, Spectrum
from streampca.core.workspace import Array, Workspace


class RowSpace(NamedTuple):
    variances: Array  # (n_samples,), falling
    vectors: Array  # (k, n_samples), for the first k of them
    energies: Array  # (n_samples,): the matrix's diagonal


@np.errstate(over="ignore", invalid="ignore")
def weighted(panel: Batch, centring: Centring, workspace: Workspace) -> Array:
    """Some whole columns of Y, with each row times the root of its weight."""
    y = centring.dense(panel, workspace)
    if panel.weights is not None:
        y *= np.sqrt(panel.weights)[:, None]
    return y


def decompose(moments: Moments, problem: Problem, reserve: Reserve) -> RowSpace:
    """Decompose the moments of Y's columns. Raises `Imprecise` if they must be in float64.

    Where the variances are too far apart for this to resolve, it gives every vector, for
    `decompose_turned`.
    """
    check_range(moments)
    matrix, offset = _covariance(moments, problem)
    n, narrow = len(matrix), bool(moments.audit.any())

    def count(variances: Array) -> int:
        d = n if problem.needs_grading(variances, narrow) else problem.count(variances)
        reserve(eigen.matrices(n, d) if d < n else eigen.GRADED_MATRICES + 1)
        return d

    eigen.add_outer(matrix, offset)
    energies = matrix.diagonal().copy()
    if not energies.any():
        raise Imprecise
    variances, vectors = eigen.leading(matrix, count)
    d = problem.count(variances)
    divisor, discarded = problem.margins.weight - 1, float(variances[d:].sum())
    check_precision(moments.audit, divisor, vectors[:d], variances[:d], discarded)
    return RowSpace(variances, vectors, energies)


def decompose_turned(moments: Moments, problem: Problem, first: RowSpace) -> RowSpace:
    """Decompose the moments of UY, where U is a first answer's vectors.

    Each row of UY has a scale of its own, so their products keep what those of Y rounded away.
    """
    variances, vectors = eigen.graded(*_covariance(moments, problem))
    return RowSpace(variances, vectors @ first.vectors, first.energies)


def spectrum(space: RowSpace, directions: Array, problem: Problem) -> Spectrum:
    """Finish from UY. Rounding leaves a trace of each larger direction in the smaller ones."""
    return problem.spectrum(space.variances, eigen.orthonormal(directions))


def row_statistics(space: RowSpace, d: int, weights: Array) -> tuple[Array, Array]:
    """The training rows' plain scores and `q`, from the decomposition alone."""
    factors = (weights.sum() - 1) / weights
    parts = space.vectors.T * np.sqrt(space.variances[: len(space.vectors)])
    if len(space.vectors) == len(weights):
        q = (parts[:, d:] ** 2).sum(axis=1)
    else:
        q = (space.energies - (parts[:, :d] ** 2).sum(axis=1)).clip(0)
    return parts[:, :d] * np.sqrt(factors)[:, None], q * factors


def _covariance(moments: Moments, problem: Problem) -> tuple[Array, Array]:
    """YYᵀ / (n − 1) is this matrix, plus the outer product of this offset."""
    matrix, divisor = moments.scatter, problem.margins.weight - 1
    matrix /= divisor
    return matrix, moments.margins.mean[0] * np.sqrt(moments.count / divisor)
