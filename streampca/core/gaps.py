"""Mean imputation in one pass, before the mean is known.

Some rows' missing cells are first filled with those rows' own mean. With g a row's indicators
of missing cells and c the filled, centred row, Σwcgᵀ and Σwggᵀ then suffice to move the fill
to any other mean, exactly.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streampca.core.triangle import add_mirrored
from streampca.core.workspace import Array


@dataclass(frozen=True, eq=False)
class Gaps:
    """Where one group's rows lack cells, for the k features that lack any."""

    features: Array  # (k,)
    observed: Array  # (k,): the weight of the rows that have the cell
    cross: Array  # (n_features, k): Σwcgᵀ
    pairs: Array  # (k, k): Σwggᵀ

    @classmethod
    def filled(cls, rows: Array, weights: Array) -> tuple[Array, Array, Self]:
        """Return the observed mean as two words, the rows centred with zero gaps, and the gaps."""
        missing = np.isnan(rows)
        first = np.nan_to_num(rows[missing.argmin(axis=0), range(rows.shape[1])]).astype(float)
        centred = np.subtract(rows, first, order="C")
        centred[missing] = 0
        features = np.flatnonzero(missing.any(axis=0))
        indicators = missing[:, features].astype(float)
        observed = np.full(rows.shape[1], weights.sum())
        observed[features] = weights @ (1 - indicators)
        rest = weights @ centred / np.where(observed > 0, observed, 1)
        centred -= rest
        centred[missing] = 0
        weighted = indicators * weights[:, None]
        gaps = cls(features, observed[features], centred.T @ weighted, indicators.T @ weighted)
        return np.stack([first, rest]), centred, gaps

    def moved(self, step: Array, triangle: Array) -> Self:
        """Account for c becoming c + step on observed cells alone.

        The caller adds weight·step·stepᵀ to the scatter, as if no cell were missing; this takes
        the missing cells' share out of `triangle` again.
        """
        own = step[self.features]
        cross = self.cross + np.outer(step, self.pairs.diagonal())
        half = -cross * own
        half[self.features] += np.outer(own, own) * self.pairs / 2
        add_mirrored(triangle, self.features, half)
        cross[self.features] -= own[:, None] * self.pairs
        return replace(self, cross=cross)

    def merge(self, other: Self) -> Self:
        """Add the sums of two sets of rows that share a mean. The caller knows `observed`."""
        features = np.union1d(self.features, other.features)
        k = len(features)
        cross, pairs = np.zeros((len(self.cross), k)), np.zeros((k, k))
        for gaps in (self, other):
            at = np.searchsorted(features, gaps.features)
            cross[:, at] += gaps.cross
            pairs[np.ix_(at, at)] += gaps.pairs
        return type(self)(features, np.full(k, np.nan), cross, pairs)

    def reordered(self, order: Array) -> Self:
        return replace(self, features=np.argsort(order)[self.features], cross=self.cross[order])
