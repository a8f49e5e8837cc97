"""Rows as the mathematics sees them, and how it reports one that it cannot use."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from streampca.core.schema import Features
from streampca.core.workspace import Array
from streampca.errors import Error


class Groups(NamedTuple):
    labels: Sequence[str]
    codes: Array  # (n_samples,): each row's index into `labels`


class Batch(NamedTuple):
    rows: Array  # (n_samples, n_features), in either memory order; missing cells are NaN
    weights: Array | None = None
    groups: Groups | None = None

    def take(self, which: Array) -> Self:
        """Copy some rows, chosen by index, keeping their memory order."""
        rows = self.rows
        by_column = abs(rows.strides[0]) < abs(rows.strides[1])
        return type(self)(
            rows.T.take(which, axis=1).T if by_column else rows.take(which, axis=0),
            None if self.weights is None else self.weights[which],
            self.groups and Groups(self.groups.labels, self.groups.codes[which]),
        )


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


def check_finite(rows: Array, allow_nan: bool = False) -> None:
    """Raise for the first non-finite cell. This is slow: call it once sums have shown one."""
    bad = np.isinf(rows) if allow_nan else ~np.isfinite(rows)
    if not bad.any():
        return
    row, feature = map(int, np.unravel_index(np.argmax(bad), bad.shape))
    if np.isnan(value := rows[row, feature]):
        remedy = "Set input.missing to drop or mean, or leave the column out with input.exclude."
        raise BadRow(row, "is missing (NaN or null)", remedy, feature)
    remedy = f"Mend the cell, or add {value} to input.missing_values to treat it as missing."
    raise BadRow(row, f"is infinite ({value})", remedy, feature)
