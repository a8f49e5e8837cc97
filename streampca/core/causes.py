"""The residuals of single rows, and the features that add most to them."""

from typing import NamedTuple

import numpy as np

from streampca.core.batch import Batch
from streampca.core.centring import center, fill_gaps
from streampca.core.native import compiled
from streampca.core.project import Projection
from streampca.core.workspace import Array


class Causes(NamedTuple):
    rows: Array  # (n,): which rows of their batch these are
    features: Array  # (n, k), the largest first; -1 where no more have any residual
    shares: Array  # (n, k): of each row's `q`

    def moved(self, start: int, stop: int, to: int) -> "Causes":
        """Those of the rows from `start` to `stop`, numbered from `to`."""
        own = slice(*self.rows.searchsorted((start, stop)))
        return Causes(self.rows[own] + (to - start), self.features[own], self.shares[own])


def residuals(batch: Batch, exact: Projection) -> tuple[Array, Array]:
    """Return dense rows' plain scores and residuals, in float64.

    A missing cell is scored as its mean, and leaves no residual.
    """
    own, rows = exact.centring, np.array(batch.rows, float, order="C")
    rows.flags.writeable = False
    offsets = own.places(batch), own.high, own.low, own.gain
    return _residuals(rows, *offsets, own.fill, exact.basis)


@compiled()
def _residuals(
    rows: Array, places: Array, high: Array, low: Array, gain: Array, fill: Array, basis: Array
) -> tuple[Array, Array]:
    y = np.empty(rows.shape)
    center(rows, False, 0, 0, places, high, low, gain, y)
    fill_gaps(y, False, fill)
    t = np.dot(y, basis)
    fitted = np.dot(t, basis.T)
    for i in range(len(y)):
        for j in range(len(gain)):
            y[i, j] = y[i, j] - fitted[i, j] if rows[i, j] == rows[i, j] else 0.0
    return t, y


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
