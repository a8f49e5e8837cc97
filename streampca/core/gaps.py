"""Mean imputation in one pass, before the mean is known.

Some rows' missing cells are first filled with those rows' own mean. With g a row's indicators
of missing cells and c the filled, centred row, Σwcgᵀ and Σwggᵀ then suffice to move the fill
to any other mean, exactly.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streampca.core.native import compiled
from streampca.core.schema import result_dtype
from streampca.core.tiles import is_by_column
from streampca.core.triangle import add_mirrored
from streampca.core.workspace import Array, Workspace


@dataclass(frozen=True, eq=False)
class Gaps:
    """Where one group's rows lack cells, for the k features that lack any."""

    features: Array  # (k,)
    observed: Array  # (k,): the weight of the rows that have the cell
    cross: Array  # (n_features, k): Σwcgᵀ
    pairs: Array  # (k, k): Σwggᵀ

    @classmethod
    def filled(cls, rows: Array, weights: Array, workspace: Workspace) -> tuple[Array, Array, Self]:
        """Return the observed mean as two words, the rows centred with zero gaps, and the gaps.

        Those rows are scaled by the roots of their weights, and stored by column.
        """
        (n, m), roots = rows.shape, np.sqrt(weights)
        centred = workspace.array("filled", (m, n), float)
        centred[:] = rows.T
        mean, observed, incomplete = np.zeros((2, m)), np.empty(m), np.zeros(n, bool)
        _fill(centred, weights, roots, mean, observed, incomplete)
        which = np.flatnonzero(incomplete)
        missing = np.isnan(rows.T.take(which, axis=1) if rows.flags.f_contiguous else rows[which].T)
        features = np.flatnonzero(missing.any(axis=1))
        indicators = (missing[features] * roots[which]).T
        cross, pairs = centred.take(which, axis=1) @ indicators, indicators.T @ indicators
        return mean, centred.T, cls(features, observed[features], cross, pairs)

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


def counted(rows: Array) -> tuple[Array, Array]:
    """Return which rows lack a cell, and how many cells each feature lacks."""
    by_column = is_by_column(rows)
    cells = np.ascontiguousarray(rows.T if by_column else rows, result_dtype(rows.dtype)).view()
    cells.flags.writeable = False
    across, down = np.zeros(cells.shape[1], np.int32), np.empty(len(cells), np.int32)
    _count(cells, across, down)
    return (across > 0, down) if by_column else (down > 0, across)


@compiled()
def _count(cells: Array, across: Array, down: Array) -> None:
    for i in range(len(down)):
        total = np.int32(0)
        for j in range(len(across)):
            gap = np.int32(cells[i, j] != cells[i, j])
            across[j] += gap
            total = np.int32(total + gap)
        down[i] = total


@compiled(reorder_sums=True)
def _fill(
    columns: Array, weights: Array, roots: Array, mean: Array, observed: Array, incomplete: Array
) -> None:
    for j in range(len(columns)):
        cells = columns[j]
        for cell in cells:  # Measuring from a value keeps a constant feature exactly zero.
            if cell == cell:
                mean[0, j] = cell
                break
        _subtract(cells, mean[0, j])
        total = weight = 0.0
        for i in range(len(cells)):
            is_seen = cells[i] == cells[i]
            total += weights[i] * cells[i] if is_seen else 0.0
            weight += weights[i] if is_seen else 0.0
        observed[j], rest = weight, total / weight if weight else 0.0
        mean[1, j] = rest
        for i in range(len(cells)):
            is_seen = cells[i] == cells[i]
            incomplete[i] |= not is_seen
            cells[i] = (cells[i] - rest) * roots[i] if is_seen else 0.0


@compiled()  # Never reordered, or a large offset would round the sums.
def _subtract(cells: Array, origin: float) -> None:
    for i in range(len(cells)):
        cells[i] -= origin
