"""Rows as the mathematics sees them, and how it reports one that it cannot use."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from streampca.core.moments import UNGROUPED
from streampca.core.schema import Features
from streampca.core.sparse import Sparse
from streampca.core.tiles import is_by_column
from streampca.core.workspace import Array, Workspace
from streampca.errors import Error


class Groups(NamedTuple):
    labels: Sequence[str]
    codes: Array  # (n_samples,): each row's index into `labels`


class Batch(NamedTuple):
    # (n_samples, n_features): `Sparse`, or an array in either memory order. Missing cells are NaN.
    rows: Any
    weights: Array | None = None
    groups: Groups | None = None

    @classmethod
    def joined(cls, batches: Sequence[Self]) -> Self:
        """The rows of several alike, in row-major order."""
        parts = [batch.rows for batch in batches]
        if all(isinstance(each, Sparse) for each in parts):
            rows: Any = Sparse.joined(parts)
        else:
            parts = [each.dense() if isinstance(each, Sparse) else each for each in parts]
            rows = np.empty(
                (sum(map(len, parts)), parts[0].shape[1]), np.result_type(*{p.dtype for p in parts})
            )
            np.concatenate(parts, out=rows)
        weights = groups = None
        if any(batch.weights is not None for batch in batches):
            weights = np.concatenate([batch.row_weights for batch in batches])
        if grouped := [batch.groups for batch in batches if batch.groups]:
            places: dict[str, int] = {}
            codes = [
                places.setdefault(own.labels[c], len(places))
                for own in grouped
                for c in own.codes.tolist()
            ]
            groups = Groups(tuple(places), np.array(codes))
        return cls(rows, weights, groups)

    @property
    def row_weights(self) -> Array:
        return np.ones(len(self.rows)) if self.weights is None else self.weights

    @property
    def has_gaps(self) -> bool:
        cells = cells_of(self.rows)
        # The maximum is NaN if any cell is, and is found without a mask.
        return bool(cells.size and np.isnan(cells.max()))

    def take(self, which: Array | slice) -> Self:
        """Some rows, in the same memory order. Those chosen by index are copied."""
        rows = self.rows
        if isinstance(rows, Sparse) or isinstance(which, slice):
            rows = rows[which]
        elif is_by_column(rows):
            rows = rows.T.take(which, axis=1).T
        else:
            rows = rows.take(which, axis=0)
        return type(self)(
            rows,
            None if self.weights is None else self.weights[which],
            self.groups and Groups(self.groups.labels, self.groups.codes[which]),
        )

    def by_group(self) -> tuple[Self, list[str], Array]:
        """Return the rows with each group together, the groups' labels, and their edges."""
        if not self.groups:
            return self, list(UNGROUPED), np.array([0, len(self.rows)])
        labels, codes = self.groups
        present, counts = np.unique(codes, return_counts=True)
        together = self if (np.diff(codes) >= 0).all() else self.take(codes.argsort(kind="stable"))
        return together, [labels[code] for code in present], np.r_[0, counts.cumsum()]

    def densified(self, most: int, workspace: Workspace, allow_nan: bool) -> Iterator[Self]:
        """Yield sparse rows as dense ones, a few at a time."""
        check_finite(self.rows, allow_nan)  # Here, while the rows still have their numbers.
        for start in range(0, len(self.rows), most):
            some = self.take(slice(start, start + most))
            out = workspace.array("densified", some.rows.shape, some.rows.dtype)
            yield some._replace(rows=some.rows.dense(out))


def cells_of(rows: Array | Sparse) -> Array:
    """The cells that are stored."""
    return rows.values if isinstance(rows, Sparse) else rows


class BadRow(Exception):
    """A row that cannot be used. Whoever supplied it knows where it came from."""

    def __init__(self, row: int, problem: str, remedy: str, feature: int | None = None) -> None:
        super().__init__(row, problem, remedy, feature)
        self.row, self.problem, self.remedy, self.feature = row, problem, remedy, feature

    def error(self, place: str, features: Features | None = None) -> Error:
        subject = (
            f"Feature {features.name(self.feature)!r} "
            if features and self.feature is not None
            else ""
        )
        return Error(f"{subject}{self.problem} in {place}. {self.remedy}")


def check_finite(rows: Array | Sparse, allow_nan: bool = False) -> None:
    """Raise for the first non-finite cell. This is slow: call it once sums have shown one."""
    cells = cells_of(rows)
    bad = np.isinf(cells) if allow_nan else ~np.isfinite(cells)
    if not bad.any():
        return
    first = np.unravel_index(np.argmax(bad), bad.shape)
    row, feature = map(
        int, next(zip(*rows.where(bad), strict=True)) if isinstance(rows, Sparse) else first
    )
    if np.isnan(value := cells[first]):
        remedy = "Set input.missing to drop or mean, or leave the column out with input.exclude."
        raise BadRow(row, "is missing (NaN or null)", remedy, feature)
    remedy = f"Mend the cell, or add {value} to input.missing_values to treat it as missing."
    raise BadRow(row, f"is infinite ({value})", remedy, feature)
