"""Whether products taken in float32 were accurate enough for the directions found."""

import numpy as np

from streampca.core.moments import Moments
from streampca.core.spectrum import drawn_on
from streampca.core.workspace import Array
from streampca.errors import Error
from streampca.settings import Pca

_FLOAT32_ROUNDING = 6e-8
# Well under the 1e-5 promised, since the estimate is empirical and no bound: one direction has
# erred by twice its estimate. In the discarded total, such misses average out.
_KEPT_TOLERANCE, _DISCARDED_TOLERANCE = 2e-6, 3e-6
# Each feature gives one sample of the rounding. With two or three, all may be small by chance,
# and errors of 2e-5 were accepted.
_FEWEST_FEATURES = 16


class Imprecise(Error):
    """The moments must be taken again, in float64."""

    def __init__(self, message: str = "") -> None:
        super().__init__(
            message
            or "The moments were summed from float32 products, which are not accurate enough "
            "for these components. Ask for fewer, or fit again with pca.precision=float64."
        )


def first_precision(dtype: np.dtype, n_features: int, pca: Pca) -> np.dtype:
    """The type in which to try the products of rows whose results are of `dtype`."""
    can_check = pca.precision == "auto" and n_features >= _FEWEST_FEATURES
    return dtype if can_check else np.dtype(np.float64)


def check_range(moments: Moments) -> None:
    """Raise if squares overflowed or vanished in float32."""
    diagonal = moments.margins.squares
    vanished = ((diagonal <= 0) & (moments.audit[0] > 0)).any()
    if np.isfinite(diagonal).all() and np.isfinite(moments.audit).all() and not vanished:
        return
    if moments.audit.any():
        raise Imprecise


def check_precision(
    audit: Array, divisors: Array | float, directions: Array, variances: Array, discarded: float
) -> None:
    """Raise unless each kept variance, and the discarded total, is safely accurate.

    The diagonal was summed in both precisions, which measures the products' relative error.
    A direction inherits that error from the features it draws on. `divisors` turn each
    feature's squares into its scaled variance.
    """
    squares, missed = audit
    used = squares > 0
    if not used.any():
        return
    rounding = max(_FLOAT32_ROUNDING, np.abs(missed[used] / squares[used]).max())
    amounts = rounding * squares / divisors
    errors = drawn_on(directions, amounts)
    rest = amounts.sum() - errors.sum() if len(directions) < len(amounts) else 0.0
    if not (
        (errors <= _KEPT_TOLERANCE * variances).all() and rest <= _DISCARDED_TOLERANCE * discarded
    ):
        raise Imprecise
