"""Features that are the cells of labelled grids."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Self

import numpy as np

from streampca.core.coordinates import Attributes, Coordinate, Mismatch, check_units
from streampca.core.schema import Column, Features
from streampca.core.workspace import Array
from streampca.errors import Error, listing
from streampca.values import Select

# What a cell is: a feature, always missing, or outside a selection that is no rectangle.
KEPT, MASKED, OUTSIDE = range(3)


@dataclass(frozen=True, eq=False)
class Field:
    """One variable at one sample: its cells, and their labels."""

    name: str
    dims: tuple[str, ...]
    states: Array  # int8, with one axis for each dimension
    coordinates: dict[str, Coordinate]
    attributes: Attributes
    weights: Array | None = None  # shaped as `states`

    @cached_property
    def kept(self) -> Array:
        """The place of each feature among the cells, in row-major order."""
        return np.flatnonzero(self.states == KEPT)

    def __str__(self) -> str:
        sizes = (f"{dim} {size:,}" for dim, size in zip(self.dims, self.states.shape, strict=True))
        return f"{self.name} ({' × '.join(sizes)})" if self.dims else self.name

    def cell_name(self, cell: int) -> str:
        index = dict(
            zip(self.dims, map(int, np.unravel_index(cell, self.states.shape)), strict=True)
        )
        labels = (
            f"{dim}={self.coordinates[dim].label((at,)) if dim in self.coordinates else at}"
            for dim, at in index.items()
        )
        return f"{self.name}[{', '.join(labels)}]" if self.dims else self.name

    def find(self, kind: str) -> Coordinate | None:
        """The `latitude` or the `longitude`. A rotated grid has true ones beside its own."""
        return next((each for each in self.coordinates.values() if each.is_a(kind)), None)

    def picks_in(self, other: Self) -> dict[str, Array]:
        """For each dimension, where `other` has each of these labels. Raises `Mismatch`."""
        if set(self.dims) != set(other.dims):
            theirs, ours = (listing(each.dims) or "no dimension" for each in (other, self))
            raise Mismatch(f"its {other.name} lies along {theirs}, not {ours}")
        check_units(other.name, self.attributes, other.attributes)
        picks = {}
        for dim, size in zip(self.dims, self.states.shape, strict=True):
            if dim in self.coordinates and dim in other.coordinates:
                picks[dim] = self.coordinates[dim].order_in(other.coordinates[dim])
            elif (found := other.states.shape[other.dims.index(dim)]) != size:
                raise Mismatch(f"its {dim} has {found:,} cells, not {size:,}")
            else:
                picks[dim] = np.arange(size)
        for name in self.coordinates.keys() & other.coordinates.keys() - set(self.dims):
            self.coordinates[name].check_same(other.coordinates[name].taken(picks))
        return picks


@dataclass(frozen=True, eq=False)
class Grid(Features):
    """The kept cells of some fields. To a table or a plain array, they are unnamed features."""

    fields: tuple[Field, ...]
    select: Select  # that cut the fields from larger ones, and cuts new data likewise
    sample_dims: tuple[str, ...]
    calendar: str | None  # of the samples' times, unless it is Gregorian

    @classmethod
    def of(
        cls,
        fields: Sequence[Field],
        select: Select,
        sample_dims: Sequence[str],
        calendar: str | None,
    ) -> Self:
        columns = (Column(None, (sum(len(field.kept) for field in fields),)),)
        return cls(columns, tuple(fields), select, tuple(sample_dims), calendar)

    @cached_property
    def variable_starts(self) -> list[int]:
        return [0, *accumulate(len(field.kept) for field in self.fields)]

    @cached_property
    def weights(self) -> Array | None:
        own = [f.weights.ravel()[f.kept] for f in self.fields if f.weights is not None]
        return np.concatenate(own) if own else None

    @property
    def masked(self) -> int:
        return sum(int(np.count_nonzero(field.states == MASKED)) for field in self.fields)

    @property
    def parts(self) -> list[str]:
        return [str(field) for field in self.fields]

    def name(self, feature: int) -> str:
        index = bisect_right(self.variable_starts, feature) - 1
        field = self.fields[index]
        return field.cell_name(field.kept[feature - self.variable_starts[index]])

    def keeping(self, seen: Array) -> Self:
        """Mask the features that were never `seen`."""
        fields = []
        for field, own in zip(self.fields, np.split(seen, self.variable_starts[1:-1]), strict=True):
            if not own.any():
                raise Error(
                    f"Every cell of {field.name} is missing. Check input.variable and input.select."
                )
            states = field.states.copy()
            states.flat[field.kept[~own]] = MASKED
            fields.append(replace(field, states=states))
        return self.of(fields, self.select, self.sample_dims, self.calendar)

    def map(self, number: int, rows: Array) -> Array:
        """Put rows of features on one field's cells, with NaN in those that are no features."""
        field, starts = self.fields[number], self.variable_starts
        cells = np.full((len(rows), field.states.size), np.nan, rows.dtype)
        cells[:, field.kept] = rows[:, starts[number] : starts[number + 1]]
        return cells.reshape(len(rows), *field.states.shape)

    def maps(self, rows: Array) -> list[Array]:
        return [self.map(number, rows) for number in range(len(self.fields))]

    def order_in(self, other: Features, subject: str) -> Array:
        if other is self or not isinstance(other, Grid):
            return super().order_in(other, subject)
        names = [field.name for field in other.fields]
        order = []
        try:
            for field in self.fields:
                if len(names) != len(self.fields) or (field.name not in names and len(names) > 1):
                    raise Mismatch(f"it holds {listing(names)}")
                index = names.index(field.name) if field.name in names else 0
                own = _order(field, other.fields[index])
                order.append(own + other.variable_starts[index])
        except Mismatch as mismatch:
            raise Error(f"{subject} is not on the model's grid, {self}: {mismatch}.") from None
        return np.concatenate(order)


def _order(field: Field, other: Field) -> Array:
    numbers: Array = np.full(other.states.shape, -1)
    numbers.flat[other.kept] = np.arange(len(other.kept))
    numbered = Coordinate("", other.dims, numbers, {}).taken(field.picks_in(other))
    numbers = numbered.along(field.dims).ravel()
    if len(odd := np.flatnonzero((numbers >= 0) != (field.states == KEPT).ravel())):
        raise Mismatch(f"it masks other cells, such as {field.cell_name(odd[0])}")
    order = numbers[field.kept]
    ours, theirs = (
        np.ones(len(f.kept)) if f.weights is None else f.weights.ravel()[f.kept]
        for f in (field, other)
    )
    if not np.allclose(ours, theirs[order], rtol=1e-5, atol=1e-6):
        raise Mismatch("it has other input.feature_weights")
    return np.asarray(order)
