"""Control limits for `q` and `t2`, from Gaussian theory."""

import math

import numpy as np
from scipy import special

from streampca.core.spectrum import Spectrum


def q_limit(spectrum: Spectrum, confidence: float) -> float:
    """The limit for squared residuals, never so low that rounding alone would pass it."""
    d, m = spectrum.n_components, len(spectrum.variances)
    if d == m:
        return 0.0
    rounding = 10 * spectrum.floors[d:].sum() + (m * 1e-15) ** 2 * spectrum.variances.sum()
    largest = spectrum.variances[d]
    if not largest:
        return float(rounding)
    # Relative to the largest, the third powers neither overflow nor vanish.
    theta = [np.sum((spectrum.variances[d:] / largest) ** power) for power in (1, 2, 3)]
    return float(max(largest * _quantile(theta[0], theta[1], theta[2], confidence), rounding))


def _quantile(theta1: float, theta2: float, theta3: float, confidence: float) -> float:
    """A quantile of Σλχ²₁, from θₖ = Σλᵏ (Jackson and Mudholkar, 1979)."""
    h0 = 1 - 2 * theta1 * theta3 / (3 * theta2**2)
    if h0 < 1e-3:
        # Their power transform breaks down here; match a χ² to three moments instead.
        freedom = theta2**3 / theta3**2
        return float(theta1 + theta3 / theta2 * (special.chdtri(freedom, 1 - confidence) - freedom))
    spread = special.ndtri(confidence) * math.sqrt(2 * theta2) * h0 / theta1
    return float(theta1 * (spread + 1 + theta2 * h0 * (h0 - 1) / theta1**2) ** (1 / h0))


def t2_limit(spectrum: Spectrum, n_samples: float, confidence: float) -> float:
    """Hotelling's d(n − 1)/(n − d)·F, counting only the components that have variance."""
    d, n = int(np.count_nonzero(spectrum.variances[: spectrum.n_components])), n_samples
    if n <= d:
        return math.inf
    return float(d * (n - 1) / (n - d) * special.fdtri(d, n - d, confidence))
