"""Reading the metadata of an archive's files, and matching each to one grid by its labels."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streampca.core.clock import Clock
from streampca.core.coordinates import Coordinate, Mismatch
from streampca.core.grid import KEPT, Field, Grid
from streampca.core.workspace import Array
from streampca.errors import Error, listing
from streampca.sources.grids.bands import Bands
from streampca.sources.grids.fields import Cut, fixed_labels, weighted
from streampca.sources.grids.packing import Packing
from streampca.sources.grids.source import Piece, Placement
from streampca.sources.grids.steps import Label, StepLabels
from streampca.sources.grids.stores import File, Store, Stored
from streampca.sources.grids.variables import arrays_of, beside, dims_of, is_scalar
from streampca.values import Select

Box = tuple[tuple[int, int], ...]


class Run(NamedTuple):
    """The selected steps of one variable in one file."""

    piece: Piece
    n_steps: int
    kept: Array | None
    left_out: int  # steps


@dataclass
class Archive:
    names: Sequence[str]
    sample_dims: Sequence[str]
    select: Select
    step_select: Select
    label_names: Sequence[str]  # of those that change from step to step
    weights: str | None
    model: Grid | None
    by_position: bool  # whether the cells' labels are to be ignored

    fields: dict[int, Field] = field(default_factory=dict)
    inner: Field | None = None  # the sample dimensions after the first
    labels: dict[str, Label] = field(default_factory=dict)
    runs: dict[int, list[Run]] = field(default_factory=dict)
    firsts: dict[Hashable, Path] = field(default_factory=dict)  # each file's first label
    repeats: list[tuple[Path, Path]] = field(default_factory=list)
    _origin: Path | None = None
    _placements: dict[Hashable, tuple[Placement, Box]] = field(default_factory=dict)

    def add(self, file: File, store: Store) -> None:
        """Take in a file, which may hold only some of the variables."""
        names = [name for name in self.names if store.array(name) is not None] or self.names
        self._origin = self._origin or file.path
        try:
            for name, array in zip(names, arrays_of(store, names, file.path), strict=True):
                number = self.names.index(name)
                self.runs.setdefault(number, []).append(self._run(file, store, number, array))
        except Mismatch as mismatch:
            other = "the model" if self.model else self._origin
            remedy = "Regrid or convert it" if self.model else "Narrow input.path, or mend the file"
            raise Error(f"{file.path} does not match {other}: {mismatch}. {remedy}.") from None

    def _run(self, file: File, store: Store, number: int, array: Stored) -> Run:
        name, outer, dims = self.names[number], self.sample_dims[0], dims_of(array)
        axis = dims.index(outer) if outer in dims else None
        # Beside variables that change, a fixed one has no samples to give.
        single = is_scalar(store, outer) or (self.model and store.array(outer) is None)
        if absent := [d for d in self.sample_dims if d not in dims and not (d == outer and single)]:
            raise Error(
                f"{name} in {file.path} lies along {listing(dims) or 'no dimension'}, so it has no "
                f"{listing(absent)}. Check input.variable and input.sample_dims."
            )
        placement, box = self._placed(file, store, number, array)
        steps, n_steps = StepLabels(store, name, outer), 1 if axis is None else array.shape[axis]
        for key in {*self.step_select, *(() if number else self.label_names)}:
            stored = beside(store, name, key)
            if stored is None or (
                stored.shape
                and stored.shape[stored.dims.index(outer) if outer in stored.dims else 0] != n_steps
            ):
                raise Mismatch(f"it has no {key} with a value for each of its {n_steps:,} steps")
        start, stop, kept = steps.selection(self.step_select, n_steps)
        if not number and (start < stop or not self.labels) and n_steps:
            self._add_labels(file, steps, start, start < stop)
        bands = Bands.of(array, axis, box)
        packing = Packing.of(array.attributes, array.dtype, store.default_fill)
        count = stop - start if kept is None else int(kept.sum())
        return Run(
            Piece(file, name, start, bands, packing, placement), stop - start, kept, n_steps - count
        )

    def _add_labels(self, file: File, steps: StepLabels, start: int, is_read: bool) -> None:
        firsts = [steps.read(name, start, start + 1) for name in self.label_names]
        for first in firsts:
            own = Label.of(first)
            self.labels[first.name] = self.labels.get(first.name, own).shared_with(own, first.name)
        if is_read and any(
            first.name == steps.outer and Clock.of(first.attributes) for first in firsts
        ):
            key = tuple(first.label((0,) * len(first.dims)) for first in firsts)
            if (earlier := self.firsts.setdefault(key, file.path)) != file.path:
                self.repeats.append((earlier, file.path))

    def _placed(
        self, file: File, store: Store, number: int, array: Stored
    ) -> tuple[Placement, Box]:
        name, outer = self.names[number], self.sample_dims[0]
        labels = {} if self.by_position else fixed_labels(store, name, array, outer)
        sizes = {
            dim: size for dim, size in zip(dims_of(array), array.shape, strict=True) if dim != outer
        }
        if 0 in sizes.values():
            raise Error(
                f"{file.path} has no features: each row's shape is {tuple(sizes.values())}. "
                "Check input.path."
            )
        described = (
            (c.name, c.dims, c.values.dtype, hash(c.values.tobytes()), c.attributes.get("units"))
            for c in labels.values()
        )
        key = number, tuple(sizes.items()), str(array.attributes.get("units")), *described
        if key not in self._placements:
            picks = self._picks(file, store, number, array, labels)
            self._placements[key] = _placement(number, list(sizes), *picks)
        return self._placements[key]

    def _picks(
        self, file: File, store: Store, number: int, array: Stored, labels: dict[str, Coordinate]
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        name, dims = self.names[number], [d for d in dims_of(array) if d not in self.sample_dims]
        inner = Cut.of(name, array, list(self.sample_dims[1:]), labels, self.select)
        if (inner.field.states != KEPT).any():
            raise Error(
                "input.select must leave a rectangle of samples. Select on their dimensions."
            )
        self.inner = self.inner or replace(inner.field, attributes={})
        cells = Cut.of(name, array, dims, labels, self.select)
        if number not in self.fields:
            own = (
                self.model.fields[number]
                if self.model
                else weighted(cells, self.weights, store, file.path)
            )
            self.fields[number] = own
        wanted = self.fields[number]
        if self.by_position:
            if cells.field.states.shape != wanted.states.shape:
                raise Error(
                    f"The arrays disagree: rows have the shape {wanted.states.shape} in "
                    f"{self._origin}, but {cells.field.states.shape} in {file.path}. "
                    "Narrow input.path to arrays with the same features."
                )
            return inner.picks, cells.picks
        return inner.as_in(self.inner), cells.as_in(wanted)


def _placement(
    number: int, stored_dims: list[str], inner: dict[str, Array], cells: Mapping[str, Array]
) -> tuple[Placement, Box]:
    picks = {**inner, **cells}
    box = tuple((int(picks[dim].min()), int(picks[dim].max()) + 1) for dim in stored_dims)
    sizes = [high - low for low, high in box]
    offsets = {
        dim: (picks[dim] - box[axis][0]) * math.prod(sizes[axis + 1 :])
        for axis, dim in enumerate(stored_dims)
    }
    rows = np.asarray(sum(np.ix_(*(offsets[dim] for dim in inner))), np.int64).ravel()
    return Placement(number, rows, tuple(offsets[dim] for dim in cells), inner), box
