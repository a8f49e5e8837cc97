"""Whether products taken in float32 were accurate enough for the directions found."""

import numpy as np

from streampca.core.moments import Moments
from streampca.core.spectrum import Spectrum, drawn_on
from streampca.errors import Error

_FLOAT32_ROUNDING = 6e-8
# A third of the 1e-5 promised: the estimate is empirical, not a bound.
_TOLERANCE = 3e-6


class Imprecise(Error):
    """The moments must be taken again, in float64."""

    def __init__(self, message: str = "") -> None:
        super().__init__(
            message
            or "The moments were summed from float32 products, which are not accurate enough "
            "for these components. Ask for fewer, or fit again with pca.precision=float64."
        )


def check_range(moments: Moments) -> None:
    """Raise if squares overflowed, or vanished in float32."""
    diagonal = moments.triangle.diagonal()
    vanished = ((diagonal <= 0) & (moments.audit[0] > 0)).any()
    if np.isfinite(diagonal).all() and np.isfinite(moments.audit).all() and not vanished:
        return
    if moments.audit.any():
        raise Imprecise
    raise Error(
        "Some values are too large to square in float64 (beyond about 1e150). "
        "Rescale them, or remove them if they mark missing cells."
    )


def check_precision(moments: Moments, spectrum: Spectrum) -> None:
    """Raise unless each kept variance, and the discarded total, is safely accurate.

    The diagonal was summed in both precisions, which measures the products' relative error.
    A direction inherits that error from the features it draws on.
    """
    squares, missed = moments.audit
    used = squares > 0
    if not used.any():
        return
    rounding = max(_FLOAT32_ROUNDING, np.abs(missed[used] / squares[used]).max())
    amounts = squares / spectrum.scale**2 / (moments.weight - 1)
    errors = rounding * drawn_on(spectrum.directions, amounts)
    excess = errors - _TOLERANCE * spectrum.variances
    d = spectrum.n_components
    if not (excess[:d].max() <= 0 and excess[d:].sum() <= 0):
        raise Imprecise
