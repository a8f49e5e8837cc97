"""What PCA needs to remember about some rows, and how such summaries merge."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from streampca.core.gaps import Gaps
from streampca.core.native import syrk
from streampca.core.workspace import Array

UNGROUPED = ("",)


@dataclass(frozen=True, eq=False)
class Means:
    """The weight and mean of each of several parts. Parts with one label form a group."""

    labels: Sequence[str]
    weights: Array  # (n_parts,), all positive
    # (n_parts, 2, n_features): high and low words. One float64 cannot place a mean that lies
    # 1e7 deviations from zero precisely enough to merge or score with.
    values: Array
    gaps: dict[int, Gaps] = field(default_factory=dict)  # for the parts that have missing cells

    @classmethod
    def joined(cls, several: Sequence[Self]) -> Self:
        labels: list[str] = []
        gaps: dict[int, Gaps] = {}
        for means in several:
            gaps |= {len(labels) + part: own for part, own in means.gaps.items()}
            labels += means.labels
        weights = np.concatenate([means.weights for means in several])
        return cls(labels, weights, np.concatenate([means.values for means in several]), gaps)

    @property
    def observed(self) -> Array:
        """The weight of the cells that were not missing: (n_parts, n_features)."""
        observed = np.repeat(self.weights[:, None], self.values.shape[2], axis=1)
        for part, gaps in self.gaps.items():
            observed[part, gaps.features] = gaps.observed
        return observed

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + sum(2 * gaps.cross.nbytes for gaps in self.gaps.values())

    def pooled(self, triangle: Array | None = None) -> Self:
        """Make one part of each group, adding the scatter between its parts to `triangle`.

        See Chan, Golub and LeVeque (1979).
        """
        labels, group = np.unique(np.array(self.labels, object), return_inverse=True)
        order = np.argsort(group, kind="stable")
        starts = np.searchsorted(group[order], range(len(labels)))

        def by_group(values: Array, operation: np.ufunc = np.add) -> Array:
            return np.asarray(operation.reduceat(values[order], starts))

        observed, high, low = self.observed, self.values[:, 0], self.values[:, 1]
        seen, totals = observed > 0, by_group(observed)
        # Measuring from one of the parts' own means cancels any common offset exactly.
        origin = np.nan_to_num(by_group(np.where(seen, high, np.nan), np.fmax))
        offsets = np.where(seen, (high - origin[group]) + low, 0)
        offset = by_group(observed * offsets) / np.where(totals > 0, totals, 1)
        moves = np.where(seen, offsets - offset[group], 0)

        gaps: dict[int, Gaps] = {}
        if triangle is not None:
            add_outer_products(triangle, moves, self.weights)
            for part, own in self.gaps.items():
                moved, index = own.moved(moves[part], triangle), int(group[part])
                gaps[index] = gaps[index].merge(moved) if index in gaps else moved
            gaps = {i: replace(own, observed=totals[i, own.features]) for i, own in gaps.items()}
        values = np.stack(two_sum(origin, offset), axis=1)
        return type(self)(tuple(labels), by_group(self.weights), values, gaps)


@dataclass(frozen=True, eq=False)
class Moments:
    """The count, means and centred scatter of some rows; O(n_features²) memory.

    Each row is centred on its own group's mean, and a missing cell counts as that mean.
    """

    count: int
    means: Means  # one part for each group
    triangle: Array  # (n_features, n_features): the scatter's lower triangle, zero above
    # (2, n_features), over the rows multiplied in float32: each feature's squares summed
    # in float64, and by how much the float32 diagonal missed that sum.
    audit: Array

    @classmethod
    def empty(cls, n_features: int) -> Self:
        """Summarize no rows."""
        means = Means((), np.zeros(0), np.zeros((0, 2, n_features)))
        return cls(0, means, np.zeros((n_features, n_features)), np.zeros((2, n_features)))

    @property
    def weight(self) -> float:
        """The number of rows, each counted as often as its weight says."""
        return float(self.means.weights.sum())

    @property
    def mean(self) -> Array:
        """The mean over all groups, as high and low words: (2, n_features)."""
        means = self.means
        if len(means.labels) > 1:
            means = replace(means, labels=UNGROUPED * len(means.labels)).pooled()
        return np.asarray(means.values[0])

    @property
    def scatter(self) -> Array:
        """Σw(x − mean)(x − mean)ᵀ, as a new symmetric matrix."""
        full: Array = self.triangle + self.triangle.T
        np.fill_diagonal(full, self.triangle.diagonal())
        return full

    @np.errstate(invalid="ignore", over="ignore")  # The solver checks for overflow.
    def merge(self, other: Self) -> Self:
        """Summarize both sets of rows."""
        if not self.count or not other.count:
            return self if self.count else other
        triangle = self.triangle + other.triangle
        means = Means.joined([self.means, other.means]).pooled(triangle)
        return type(self)(self.count + other.count, means, triangle, self.audit + other.audit)

    def reordered(self, order: Array) -> Self:
        """Summarize the same rows with their features taken in another order."""
        gaps = {part: own.reordered(order) for part, own in self.means.gaps.items()}
        means = replace(self.means, values=self.means.values[:, :, order], gaps=gaps)
        triangle = np.tril(self.scatter[np.ix_(order, order)])
        return type(self)(self.count, means, triangle, self.audit[:, order])


def add_outer_products(triangle: Array, rows: Array, weights: Array, sign: float = 1.0) -> None:
    """Add sign·Σ weight·row·rowᵀ to a lower triangle, in place."""
    syrk(np.ascontiguousarray(rows * np.sqrt(weights)[:, None]), False, sign, 1.0, triangle)


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """Return a + b exactly, as a rounded high word and the low word that it left (Knuth)."""
    high = a + b
    b_part = high - a
    return high, (a - (high - b_part)) + (b - b_part)
