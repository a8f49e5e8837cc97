"""Eigenpairs of a symmetric matrix. Values fall, and each vector is a row."""

from collections.abc import Callable

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from streampca.core.workspace import Array

# Rounding in the scatter, for each feature, as a share of the variance of the features involved.
ROUNDING = 1e-14
# With this many rows and an eighth of the vectors, the others are worth leaving out.
_LARGE, _FEW = 128, 8
_REFLECTORS = 128
GRADED_MATRICES = 4.5


def matrices(order: int, count: int) -> float:
    """How many matrices of its input's size `leading` holds for so many vectors, that one too."""
    return 1 + 4 * count / order if count * _FEW <= order else 4


def leading(matrix: Array, count: Callable[[Array], int]) -> tuple[Array, Array]:
    """Return every eigenvalue, and at least as many vectors as `count` makes of those values.

    Overwrites the matrix. A few vectors of a large one take no other matrix of its size.
    """
    m = len(matrix)
    if m < _LARGE:
        values, vectors = np.linalg.eigh(matrix)
        return values[::-1].clip(0), vectors.T[::-1]
    size = matrix.diagonal().max()
    matrix /= size  # The tridiagonal solvers square their entries.
    reflectors, middle, side, factors, _ = lapack.dsytrd(
        matrix.T, lower=True, lwork=int(lapack.dsytrd_lwork(m)[0]), overwrite_a=True
    )
    values = scipy.linalg.eigvalsh_tridiagonal(middle, side, lapack_driver="sterf")
    values = values[::-1].clip(0) * size
    wanted = max(count(values), 1)
    if wanted * _FEW <= m:
        # Inverse iteration, from the values already known. The matrix is taken as one block.
        blocks, ends = np.ones(m, np.int32), np.full(m, m, np.int32)
        vectors, failed = lapack.dstein(middle, side, values[wanted - 1 :: -1] / size, blocks, ends)
    if wanted * _FEW > m or failed:
        _, vectors = scipy.linalg.eigh_tridiagonal(middle, side, lapack_driver="stevd")
    rows = np.ascontiguousarray(vectors.T[: -wanted - 1 : -1])
    del vectors
    _reflect(rows, reflectors, factors)
    return values, rows


def _reflect(rows: Array, reflectors: Array, factors: Array) -> None:
    """Turn the tridiagonal matrix's vectors into the original's. SciPy does not wrap dormtr."""
    for low in reversed(range(0, len(factors), _REFLECTORS)):
        some = factors[low : low + _REFLECTORS]
        panel = reflectors[low + 1 :, low : low + len(some)]
        work = 64 * (len(rows) + 65)
        rows[:, low + 1 :] = lapack.dormqr("L", "N", panel, some, rows[:, low + 1 :].T, work)[0].T


def add_outer(matrix: Array, vector: Array) -> None:
    """Add vector·vectorᵀ, without a second matrix."""
    if vector.any():
        scipy.linalg.blas.dger(1.0, vector, vector, a=matrix.T, overwrite_a=True)


def orthonormal(rows: Array) -> Array:
    """Make each row a unit vector at right angles to those before it. Overwrites them."""
    columns = scipy.linalg.qr(rows.T, mode="economic", overwrite_a=True, check_finite=False)[0]
    return np.asarray(columns.T)


def graded(covariance: Array, offset: Array) -> tuple[Array, Array]:
    """Decompose covariance + offset·offsetᵀ without losing the directions of small features.

    The correlation matrix is well scaled, so it factors accurately. With the scales put back,
    a Jacobi SVD of that factor keeps each variance's relative accuracy (Drmač and Veselić,
    2008). The usual SVDs do not, even with sorted columns: they err by 1e-7 on two groups of
    features 1e9 apart. Overwrites `covariance`.
    """
    m = len(offset)
    deviations = np.sqrt(covariance.diagonal().clip(0))
    divisors = np.where(deviations > 0, deviations, 1.0)
    covariance /= divisors
    covariance /= divisors[:, None]
    values, vectors = scipy.linalg.eigh(covariance.T, overwrite_a=True, driver="evd")
    values[values <= m * ROUNDING] = 0
    factor = np.empty((m + 1, m), order="F")
    factor[0] = offset
    np.multiply(np.sqrt(values[::-1])[:, None], vectors.T[::-1], out=factor[1:])
    factor[1:] *= deviations
    del vectors
    # Pivot rows and columns, skip the left vectors, and neither truncate nor perturb.
    singular, _, right, scaling, _, status = lapack.dgejsv(
        factor, joba=2, jobu=3, jobv=0, jobr=0, jobp=0, overwrite_a=True
    )
    if status:
        raise np.linalg.LinAlgError(f"The Jacobi SVD failed with status {status}")
    return (singular * (scaling[0] / scaling[1])) ** 2, right.T
