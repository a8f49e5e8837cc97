"""What PCA needs to remember about some rows, and how such summaries merge."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from streampca.core import triangle as triangles
from streampca.core.gaps import Gaps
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
    seen: Array | None = None  # `observed`, where cells are missing but no `gaps` are kept

    @classmethod
    def joined(cls, several: Sequence[Self]) -> Self:
        labels: list[str] = []
        gaps: dict[int, Gaps] = {}
        for means in several:
            gaps |= {len(labels) + part: own for part, own in means.gaps.items()}
            labels += means.labels
        weights = np.concatenate([means.weights for means in several])
        values = np.concatenate([means.values for means in several])
        seen = None
        if any(means.seen is not None for means in several):
            seen = np.concatenate([means.observed for means in several])
        return cls(labels, weights, values, gaps, seen)

    @property
    def observed(self) -> Array:
        """The weight of the cells that were not missing: (n_parts, n_features)."""
        if self.seen is not None:
            return self.seen
        observed = np.broadcast_to(self.weights[:, None], self.values[:, 0].shape)
        observed = observed.copy() if self.gaps else observed
        for part, gaps in self.gaps.items():
            observed[part, gaps.features] = gaps.observed
        return observed

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + sum(2 * gaps.cross.nbytes for gaps in self.gaps.values())

    def pooled(self, triangle: Array | None = None, squares: Array | None = None) -> Self:
        """Make one part of each group, adding the scatter between its parts to `triangle`.

        `squares` receives that scatter's diagonal. See Chan, Golub and LeVeque (1979).
        """
        places = {label: place for place, label in enumerate(sorted(set(self.labels)))}
        group = np.array([places[label] for label in self.labels], int)
        order = np.argsort(group, kind="stable")
        starts = np.searchsorted(group[order], range(len(places)))

        def by_group(values: Array, operation: np.ufunc = np.add) -> Array:
            if len(places) == 1:  # Many times faster for wide rows.
                return np.asarray(operation.reduce(values, keepdims=True))
            return np.asarray(operation.reduceat(values[order], starts))

        observed, high, low = self.observed, self.values[:, 0], self.values[:, 1]
        seen, totals = observed > 0, by_group(observed)
        # Measuring from one of the parts' own means cancels any common offset exactly.
        origin = np.nan_to_num(by_group(np.where(seen, high, np.nan), np.fmax))
        offsets = np.where(seen, (high - origin[group]) + low, 0)
        offset = by_group(observed * offsets) / np.where(totals > 0, totals, 1)
        moves = np.where(seen, offsets - offset[group], 0)

        gaps: dict[int, Gaps] = {}
        if squares is not None:
            squares += np.einsum("pj,pj,pj->j", observed, moves, moves)
        if triangle is not None:
            triangles.add_outer_products(triangle, moves, self.weights)
            for part, own in self.gaps.items():
                moved, index = own.moved(moves[part], triangle), int(group[part])
                gaps[index] = gaps[index].merge(moved) if index in gaps else moved
            gaps = {i: replace(own, observed=totals[i, own.features]) for i, own in gaps.items()}
        values = np.stack(two_sum(origin, offset), axis=1)
        return type(self)(
            tuple(places),
            by_group(self.weights),
            values,
            gaps,
            None if self.seen is None else totals,
        )


@dataclass(frozen=True, eq=False)
class Margins:
    """Each feature by itself: the count, the means and the scatter's diagonal."""

    count: int
    means: Means  # one part for each group
    squares: Array  # (n_features,)

    @classmethod
    def empty(cls, n_features: int) -> Self:
        return cls(0, Means((), np.zeros(0), np.zeros((0, 2, n_features))), np.zeros(n_features))

    @classmethod
    def beside(cls, parts: Sequence[Self]) -> Self:
        """Join the margins of the same rows over consecutive features."""
        values, seen = np.concatenate([part.means.values for part in parts], axis=2), None
        if any(part.means.seen is not None for part in parts):
            seen = np.concatenate([part.means.observed for part in parts], axis=1)
        means = replace(parts[0].means, values=values, seen=seen)
        return cls(parts[0].count, means, np.concatenate([part.squares for part in parts]))

    @property
    def weight(self) -> float:
        """The number of rows, each counted as often as its weight says."""
        return float(self.means.weights.sum())

    @cached_property
    def mean(self) -> Array:
        """The mean over all groups, as high and low words: (2, n_features)."""
        means = self.means
        if len(means.labels) > 1:
            means = replace(means, labels=UNGROUPED * len(means.labels)).pooled()
        return np.asarray(means.values[0])

    @cached_property
    def group_means(self) -> Array:
        """(n_groups, 2, n_features). Where a group never had a feature, `mean` stands in."""
        observed, values = self.means.observed, self.means.values
        return values if observed.all() else np.where(observed[:, None] > 0, values, self.mean)

    @property
    def variances(self) -> Array:
        return np.asarray(self.squares.clip(0) / (self.weight - 1))

    @np.errstate(invalid="ignore", over="ignore")  # The solver checks for overflow.
    def merge(self, other: Self) -> Self:
        if not self.count or not other.count:
            return self if self.count else other
        squares = self.squares + other.squares
        means = Means.joined([self.means, other.means]).pooled(squares=squares)
        return type(self)(self.count + other.count, means, squares)


@dataclass(frozen=True, eq=False)
class Moments:
    """The count, means and centred scatter of some rows; O(n_features²) memory.

    Each row is centred on its own group's mean, and a missing cell counts as that mean.
    """

    count: int
    means: Means  # one part for each group
    triangle: Array  # the scatter, packed
    # (2, n_features), over the rows multiplied in float32: each feature's squares summed
    # in float64, and by how much the float32 diagonal missed that sum.
    audit: Array

    @classmethod
    def empty(cls, n_features: int) -> Self:
        """Summarize no rows."""
        means = Margins.empty(n_features).means
        return cls(0, means, triangles.zeros(n_features), np.zeros((2, n_features)))

    @cached_property
    def margins(self) -> Margins:
        return Margins(self.count, self.means, triangles.diagonal(self.triangle))

    @property
    def weight(self) -> float:
        return self.margins.weight

    @property
    def scatter(self) -> Array:
        """Σw(x − mean)(x − mean)ᵀ, as a new symmetric matrix."""
        return triangles.unpacked(self.triangle)

    @np.errstate(invalid="ignore", over="ignore")  # The solver checks for overflow.
    def merge(self, other: Self) -> Self:
        """Summarize both sets of rows."""
        if not self.count or not other.count:
            return self if self.count else other
        triangle = triangles.added(self.triangle, other.triangle)
        means = Means.joined([self.means, other.means]).pooled(triangle)
        return type(self)(self.count + other.count, means, triangle, self.audit + other.audit)

    def reordered(self, order: Array) -> Self:
        """Summarize the same rows with their features taken in another order."""
        if (order == np.arange(len(order))).all():
            return self
        gaps = {part: own.reordered(order) for part, own in self.means.gaps.items()}
        means = replace(self.means, values=self.means.values[:, :, order], gaps=gaps)
        triangle = triangles.packed(self.scatter[np.ix_(order, order)])
        return type(self)(self.count, means, triangle, self.audit[:, order])


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """Return a + b exactly, as a rounded high word and the low word that it left (Knuth)."""
    high = a + b
    b_part = high - a
    return high, (a - (high - b_part)) + (b - b_part)
