"""From moments to principal directions and their variances."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from streampca.core.moments import Moments
from streampca.core.workspace import Array
from streampca.errors import Error
from streampca.settings import Pca

# Rounding in the scatter, for each feature, as a share of the variance of the features involved.
_ROUNDING = 1e-14
# Entries of a component this close in size are tied, so that rounding cannot flip its sign.
_TIE = 1e-5


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Every direction of the scaled rows, by falling variance."""

    scale: Array  # (n_features,): what each feature is divided by
    directions: Array  # (n_features, n_features), one in each row
    variances: Array  # (n_features,), exactly zero under the rounding floor
    floors: Array  # (n_features,): the variance that rounding alone could give each direction
    n_components: int


def solve(moments: Moments, pca: Pca) -> Spectrum:
    """Decompose the covariance of the rows, scaled and centred as `pca` says. O(n_features³)."""
    covariance = moments.scatter
    covariance /= moments.weight - 1
    deviations = np.sqrt(covariance.diagonal().clip(0))
    scale = np.where(pca.standardize & (deviations > 0), deviations, 1.0)
    covariance /= scale
    covariance /= scale[:, None]
    # Uncentred, the matrix is covariance + offset·offsetᵀ.
    offset = moments.mean[0] / scale * np.sqrt(moments.weight / (moments.weight - 1))
    if pca.center:
        offset[:] = 0
    spreads = (deviations / scale) ** 2
    energies = spreads + offset**2
    if not energies.any():
        within = " within their groups" if pca.center_by else ""
        raise Error(
            f"All {moments.count:,} rows are the same{within}, so there is no variance to explain. "
            "Check input.path and input.columns."
        )

    variances, directions = _eigh(
        covariance if pca.center else covariance + np.outer(offset, offset)
    )
    least_spread = spreads[spreads > 0].min() if spreads.any() else 0.0
    # eigh errs by about 1e-16 of the largest variance. That is within the floor when the
    # features are of one scale, and harmless when no small variance is needed.
    one_scale = energies.max() <= 16 * least_spread
    if not one_scale and _needs_small(variances, _count(variances, pca, moments)):
        del directions
        variances, directions = _graded_svd(covariance, offset)
    del covariance

    m = len(scale)
    noise = m * _ROUNDING * np.maximum(spreads, least_spread) + (m * 1e-15) ** 2 * energies
    floors = drawn_on(directions, noise)
    variances[variances <= floors] = 0
    variances[moments.count - pca.center * len(moments.means.labels) :] = 0  # n rows span no more.
    order = np.argsort(-variances, kind="stable")
    variances, floors, directions = variances[order], floors[order], directions[order]
    _fix_signs(directions)
    return Spectrum(scale, directions, variances, floors, _count(variances, pca, moments))


def drawn_on(directions: Array, amounts: Array) -> Array:
    """Return Σᵢ zᵢ²·amountᵢ for each direction z: how much of each feature's amount it holds."""
    shares: Array = np.einsum("ji,ji,i->j", directions, directions, amounts)
    return shares


def check_size(n_samples: int | None, n_features: int, pca: Pca) -> None:
    """Refuse data too small for the fit. `n_samples` is None while it is unknown."""
    if n_samples is not None and n_samples < 2:
        held = "only 1 sample (row)" if n_samples else "no rows"
        raise Error(f"The input has {held} to fit, and PCA needs at least two. Check input.path.")
    most = min(n_samples or n_features, n_features)
    if isinstance(pca.n_components, int) and pca.n_components > most:
        limit = "features" if most == n_features else "rows"
        raise Error(
            f"pca.n_components is {pca.n_components:,}, but the input has only {most:,} {limit}. "
            f"Ask for at most {most:,}, or for a share of the variance such as 0.95."
        )


def _count(variances: Array, pca: Pca, moments: Moments) -> int:
    if pca.n_components is None:
        return min(moments.count, len(variances))
    if isinstance(pca.n_components, int):
        return pca.n_components
    explained = np.cumsum(variances)
    enough = np.searchsorted(explained, pca.n_components * explained[-1], side="right") + 1
    return int(min(enough, np.count_nonzero(variances)))


def _needs_small(variances: Array, n_components: int) -> bool:
    rest = variances[n_components:]
    return bool((rest.mean() if len(rest) else variances[-1]) < 1e-4 * variances[0])


def _eigh(matrix: Array) -> tuple[Array, Array]:
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1].clip(0), vectors.T[::-1]


def _graded_svd(covariance: Array, offset: Array) -> tuple[Array, Array]:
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
    values, vectors = _eigh(covariance)
    values[values <= m * _ROUNDING] = 0
    factor = np.empty((m + 1, m), order="F")
    factor[0] = offset
    np.multiply(np.sqrt(values)[:, None], vectors, out=factor[1:])
    factor[1:] *= deviations
    del vectors
    # Pivot rows and columns, skip the left vectors, and neither truncate nor perturb.
    singular, _, right, scaling, _, status = scipy.linalg.lapack.dgejsv(
        factor, joba=2, jobu=3, jobv=0, jobr=0, jobp=0, overwrite_a=True
    )
    if status:
        raise np.linalg.LinAlgError(f"The Jacobi SVD failed with status {status}")
    return (singular * (scaling[0] / scaling[1])) ** 2, right.T


def _fix_signs(directions: Array) -> None:
    """Make each direction's largest entry positive; among ties, the first."""
    sizes = np.abs(directions)
    first = np.argmax(sizes >= (1 - _TIE) * sizes.max(axis=1, keepdims=True), axis=1)
    directions *= np.sign(directions[np.arange(len(directions)), first])[:, None]
