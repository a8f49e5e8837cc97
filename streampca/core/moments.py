"""What PCA needs to remember about some rows, and how two such summaries merge."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streampca.core.native import syrk
from streampca.core.workspace import Array


@dataclass(frozen=True, eq=False)
class Moments:
    """The count, mean and centred scatter of some rows; O(n_features²) memory."""

    count: int
    # (2, n_features): high and low words. One float64 cannot place a mean that lies
    # 1e7 deviations from zero precisely enough to merge or score with.
    mean: Array
    triangle: Array  # (n_features, n_features): the scatter's lower triangle, zero above
    # (2, n_features), over the rows multiplied in float32: each feature's squares summed
    # in float64, and by how much the float32 diagonal missed that sum.
    audit: Array

    @classmethod
    def empty(cls, n_features: int) -> Self:
        """Summarize no rows."""
        pair = np.zeros((2, n_features))
        return cls(0, pair, np.zeros((n_features, n_features)), pair)

    @property
    def scatter(self) -> Array:
        """Σ(x − mean)(x − mean)ᵀ, as a new symmetric matrix."""
        full: Array = self.triangle + self.triangle.T
        np.fill_diagonal(full, self.triangle.diagonal())
        return full

    def merge(self, other: Self) -> Self:
        """Summarize both sets of rows."""
        if not self.count or not other.count:
            return self if self.count else other
        with np.errstate(invalid="ignore", over="ignore"):  # The solver checks for overflow.
            triangle = self.triangle + other.triangle
            counts = np.array([self.count, other.count], float)
            mean = pool(counts, np.stack([self.mean, other.mean]), triangle)
            return type(self)(self.count + other.count, mean, triangle, self.audit + other.audit)

    def reordered(self, order: Array) -> Self:
        """Summarize the same rows with their features taken in another order."""
        triangle = np.tril(self.scatter[np.ix_(order, order)])
        return type(self)(self.count, self.mean[:, order], triangle, self.audit[:, order])


def pool(counts: Array, means: Array, triangle: Array) -> Array:
    """Return the mean of several parts, and add the scatter between them to `triangle`.

    `means` is (n_parts, 2, n_features). See Chan, Golub and LeVeque (1979).
    """
    origin = means[np.argmax(counts), 0]
    offsets = (means[:, 0] - origin) + means[:, 1]
    offset = counts @ offsets / counts.sum()
    add_outer_products(triangle, offsets - offset, counts)
    return two_sum(origin, offset)


def add_outer_products(triangle: Array, rows: Array, weights: Array, sign: float = 1.0) -> None:
    """Add sign·Σ weight·row·rowᵀ to a lower triangle, in place."""
    syrk(np.ascontiguousarray(rows * np.sqrt(weights)[:, None]), False, sign, 1.0, triangle)


def two_sum(a: Array, b: Array) -> Array:
    """Return a + b exactly, as a rounded high word and the low word that it left (Knuth)."""
    high = a + b
    b_part = high - a
    return np.stack([high, (a - (high - b_part)) + (b - b_part)])
