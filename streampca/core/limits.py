"""Control limits for `q` and `t2`, and what Gaussian theory makes of them."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from streampca.core.spectrum import Problem, Spectrum, Tail
from streampca.core.workspace import Array


@dataclass(frozen=True)
class Limits:
    """A row is an outlier when either statistic is above its limit."""

    kind: Literal["theory", "empirical", "leave-one-out"]
    q: float
    t2: float


def theory(problem: Problem, spectrum: Spectrum, confidence: float) -> Limits:
    q = floored(_q_limit(spectrum.tail, confidence), problem, spectrum.components)
    d = int(np.count_nonzero(spectrum.variances))
    return Limits("theory", q, _t2_limit(d, problem.margins.weight, confidence))


def floored(q: float, problem: Problem, components: Array) -> float:
    """A limit for `q` is never so low that rounding alone would pass it."""
    d, m = components.shape
    return max(q, problem.rounding(components)) if d < m else 0.0


def _q_limit(tail: Tail, confidence: float) -> float:
    if not tail.total:
        return 0.0
    # Relative to the largest, the third powers neither overflow nor vanish.
    largest = tail.variances.max()
    theta = [(tail.variances / largest) ** power @ tail.counts for power in (1, 2, 3)]
    return float(largest * _quantile(theta[0], theta[1], theta[2], confidence))


def _quantile(theta1: float, theta2: float, theta3: float, confidence: float) -> float:
    """A quantile of Σλχ²₁, from θₖ = Σλᵏ (Jackson and Mudholkar, 1979)."""
    h0 = 1 - 2 * theta1 * theta3 / (3 * theta2**2)
    if h0 < 1e-3:
        # Their power transform breaks down here; match a χ² to three moments instead.
        freedom = theta2**3 / theta3**2
        return float(theta1 + theta3 / theta2 * (special.chdtri(freedom, 1 - confidence) - freedom))
    spread = special.ndtri(confidence) * math.sqrt(2 * theta2) * h0 / theta1
    return float(theta1 * (spread + 1 + theta2 * h0 * (h0 - 1) / theta1**2) ** (1 / h0))


def _t2_limit(d: int, n: float, confidence: float) -> float:
    """Hotelling's d(n − 1)/(n − d)·F, for the d components that have variance."""
    if n <= d:
        return math.inf
    return float(d * (n - 1) / (n - d) * special.fdtri(d, n - d, confidence))
