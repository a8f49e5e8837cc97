"""From rows to y: each less its group's offset, and scaled."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from streampca.core.batch import BadRow, Batch, cells_of
from streampca.core.moments import Margins
from streampca.core.native import compiled
from streampca.core.schema import result_dtype
from streampca.core.sparse import Sparse
from streampca.core.spectrum import Problem
from streampca.core.tiles import kernel_input
from streampca.core.workspace import Array, Workspace
from streampca.settings import Pca

# A sparse feature whose offset is this many deviations would cancel if it were subtracted late.
_FAR = 8
_ONE_GROUP = np.zeros(0, np.int64)


@dataclass(frozen=True, eq=False)
class Centring:
    """y = ((x − high) − low)·gain, in the precision of these arrays."""

    high: Array  # (n_groups, n_features)
    low: Array
    gain: Array  # (n_features,)
    means: Array  # (n_groups, n_features): what stands in for a missing cell
    far: Array  # (n_features,): whether to subtract its offset even from sparse rows
    groups: dict[str, int]
    column: str | None  # that the groups come from
    has_gaps: bool = True  # whether the rows may lack a cell

    @classmethod
    def of(cls, margins: Margins, scale: Array, pca: Pca) -> Self:
        means = margins.group_means
        offsets = means if pca.center else np.zeros_like(means)
        far = (np.abs(offsets[:, 0]) > _FAR * np.sqrt(margins.variances)).any(axis=0)
        groups = {label: place for place, label in enumerate(margins.means.labels)}
        high, low = np.array(offsets[:, 0]), np.array(offsets[:, 1])
        return cls(high, low, 1 / scale, means[:, 0], np.asarray(far), groups, pca.center_by)

    @classmethod
    def for_fit(cls, problem: Problem) -> Self:
        """For the very rows that the problem's margins are of."""
        centring = cls.of(problem.margins, problem.scale, problem.pca)
        return replace(centring, has_gaps=problem.margins.means.seen is not None)

    @np.errstate(over="ignore", invalid="ignore")
    def astype(self, dtype: np.dtype) -> Self:
        if dtype == self.gain.dtype:
            return self
        high = self.high.astype(dtype)
        low = ((self.high - high) + self.low).astype(dtype)
        return replace(self, high=high, low=low, gain=self.gain.astype(dtype))

    def of_features(self, some: slice) -> Self:
        high, low = np.array(self.high[:, some]), np.array(self.low[:, some])
        gain, means, far = self.gain[some], self.means[:, some], self.far[some]
        return replace(self, high=high, low=low, gain=gain, means=means, far=far)

    def places(self, batch: Batch) -> Array:
        """Each row's group, as a row of `high`. Without groups this is empty."""
        if not batch.groups:
            return _ONE_GROUP
        labels, codes = batch.groups
        places = np.array([self.groups.get(label, -1) for label in labels], np.int64)[codes]
        if (places < 0).any():
            row = int(places.argmin())
            problem = f"The model has no mean for {self.column} = {labels[codes[row]]!r}, met"
            raise BadRow(row, problem, "Fit on rows that cover every group.")
        return places

    def input_of(self, batch: Batch, workspace: Workspace) -> tuple[Array, bool]:
        """As `kernel_input`. Float32 needs no copy, since `center` widens it as it reads."""
        stored = min(result_dtype(batch.rows.dtype), self.gain.dtype)
        return kernel_input(batch.rows, stored, workspace)

    def dense(self, batch: Batch, workspace: Workspace) -> Array:
        """Return y in the rows' memory order, with a missing cell standing at its mean."""
        places, (cells, by_column) = self.places(batch), self.input_of(batch, workspace)
        y = workspace.array("centred", cells.shape, self.gain.dtype)
        center(cells, by_column, 0, 0, places, self.high, self.low, self.gain, y)
        if self.has_gaps and np.isnan(y.max()):
            fill_gaps(y, by_column, self.fill)
        return y.T if by_column else y

    def sparse(self, batch: Batch, fill: bool) -> tuple[Sparse, Array]:
        """Return y + `remainder`, whose features are in no order, and each row's ‖y‖²."""
        rows, places = batch.rows, self.places(batch)
        if fill and batch.has_gaps:
            values, gaps = rows.values.astype(float), np.isnan(cells_of(rows))
            row, feature = rows.where(gaps)
            values[gaps] = self.means[places[row] if len(places) else 0, feature]
            rows = rows.with_values(values)
        far = np.flatnonzero(self.far).astype(np.int32)
        room, energy = len(rows.values) + len(rows) * len(far), np.empty(len(rows))
        y = np.zeros_like(rows.starts), np.empty(room, np.int32), np.empty(room, self.gain.dtype)
        offsets = self.high, self.low, self.gain, self.remainder, self.remainder_energy
        starts, features, values = rows.arrays
        _center_sparse(starts, features, values, places, self.far, far, offsets, y, energy)
        return Sparse(y[0], y[1][: y[0][-1]], y[2][: y[0][-1]], rows.width), energy

    @cached_property
    def fill(self) -> Array:
        """The y of a missing cell. Centred, that is exactly zero."""
        return np.zeros(len(self.gain)) if self.high.any() else self.means[0] * self.gain

    @cached_property
    def remainder(self) -> Array:
        """The part of each group's scaled offset that sparse rows keep: (n_groups, n_features)."""
        return np.where(self.far, 0.0, (self.high.astype(float) + self.low) * self.gain)

    @cached_property
    def remainder_energy(self) -> Array:
        return np.asarray(np.einsum("gj,gj->g", self.remainder, self.remainder))


def of_rows(by_group: Array, places: Array) -> Array:
    """Look up a value for each row, ready to broadcast."""
    return np.asarray(by_group[places] if len(places) else by_group[0])


@compiled()  # Never reordered: the two words must be subtracted one after the other.
def center(
    cells: Array,
    by_column: bool,
    top: int,
    left: int,
    places: Array,
    high: Array,
    low: Array,
    gain: Array,
    y: Array,
) -> None:
    """Fill the tile `y` from row `top` and feature `left` on. `places` are of the tile's rows."""
    # Unsigned indices spare the checks that stop vectorizing.
    first, n, width = np.uint64(top), y.shape[1 if by_column else 0], y.shape[0 if by_column else 1]
    if not by_column:
        for i in range(n):
            row, g = first + np.uint64(i), np.uint64(places[i] if len(places) else 0)
            for k in range(width):
                f = np.uint64(left + k)
                y[i, k] = ((cells[row, f] - high[g, f]) - low[g, f]) * gain[f]
    elif len(places):
        for j in range(left, left + width):
            for i in range(n):
                row, g = first + np.uint64(i), np.uint64(places[i])
                y[j - left, i] = ((cells[j, row] - high[g, j]) - low[g, j]) * gain[j]
    else:
        for j in range(left, left + width):
            high_j, low_j, gain_j = high[0, j], low[0, j], gain[j]
            for i in range(n):
                y[j - left, i] = ((cells[j, first + np.uint64(i)] - high_j) - low_j) * gain_j


@compiled(allocates=False)
def fill_gaps(y: Array, by_column: bool, fill: Array) -> None:
    for i in range(y.shape[0]):
        for j in range(y.shape[1]):
            if y[i, j] != y[i, j]:
                y[i, j] = fill[i if by_column else j]


@compiled()
def _center_sparse(
    starts: Array,
    features: Array,
    values: Array,
    places: Array,
    is_far: Array,
    far: Array,
    offsets: Any,
    y: Any,
    energy: Array,
) -> None:
    high, low, gain, remainder, remainder_energy = offsets
    new_starts, new_features, new_values = y
    held, at = np.zeros(len(gain) if len(far) else 0), 0
    for i in range(len(energy)):
        g = places[i] if len(places) else 0
        total = remainder_energy[g]
        for cell in range(starts[i], starts[i + 1]):
            j = np.uint64(features[cell])
            if is_far[j]:
                held[j] = values[cell]
            else:
                value = np.float64(values[cell]) * gain[j]
                new_features[at], new_values[at], at = j, value, at + 1
                total += value * (value - 2 * remainder[g, j])
        for k in far:
            value, held[k] = ((held[k] - high[g, k]) - low[g, k]) * gain[k], 0.0
            new_features[at], new_values[at], at = k, value, at + 1
            total += value * value
        new_starts[i + 1], energy[i] = at, total
