"""The covariance route: from moments to a spectrum, reading no rows. O(n_features³)."""

from collections.abc import Callable

import numpy as np

from streampca.core import eigen
from streampca.core.moments import Moments
from streampca.core.precision import check_precision
from streampca.core.spectrum import Problem, Spectrum
from streampca.core.workspace import Array

# Told how many matrices of features by features a solve is about to hold, so that it can refuse.
Reserve = Callable[[float], object]


def solve(moments: Moments, problem: Problem, reserve: Reserve) -> Spectrum:
    """Raises `Imprecise` if the moments must be taken again in float64."""
    m = len(problem.scale)

    def count(variances: Array) -> int:
        d = problem.count(variances)
        reserve(eigen.matrices(m, d))
        return d

    matrix = _covariance(moments, problem)
    eigen.add_outer(matrix, problem.offset)
    variances, directions = eigen.leading(matrix, count)
    del matrix
    if problem.needs_grading(variances, bool(moments.audit.any())):
        del directions
        reserve(eigen.GRADED_MATRICES)
        variances, directions = eigen.graded(_covariance(moments, problem), problem.offset)
    spectrum = problem.spectrum(variances, directions)
    divisors = problem.scale**2 * (moments.weight - 1)
    discarded = spectrum.tail.total
    check_precision(moments.audit, divisors, spectrum.components, spectrum.variances, discarded)
    return spectrum


def _covariance(moments: Moments, problem: Problem) -> Array:
    matrix, gain = moments.scatter, 1 / (problem.scale * np.sqrt(moments.weight - 1))
    matrix *= gain
    matrix *= gain[:, None]
    return matrix
