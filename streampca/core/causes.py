"""The features that add most to a row's residual."""

from typing import NamedTuple

import numpy as np

from streampca.core.native import compiled
from streampca.core.workspace import Array


class Causes(NamedTuple):
    rows: Array  # (n,): which rows of their batch these are
    features: Array  # (n, k), the largest first; -1 where no more have any residual
    shares: Array  # (n, k): of each row's `q`


@compiled(reorder_sums=True)
def rank(residuals: Array, features: Array, shares: Array) -> None:
    """Fill in each row's largest squared residuals, as shares of their sum."""
    k = features.shape[1]
    features[:], shares[:] = -1, 0.0
    for i in range(len(residuals)):
        total = least = 0.0
        for j in range(residuals.shape[1]):
            square = residuals[i, j] ** 2
            total += square
            if square > least:
                at = k - 1
                while at and shares[i, at - 1] < square:
                    features[i, at], shares[i, at] = features[i, at - 1], shares[i, at - 1]
                    at -= 1
                features[i, at], shares[i, at] = j, square
                least = shares[i, k - 1]
        for at in range(k):
            shares[i, at] = shares[i, at] / total if features[i, at] >= 0 else np.nan
