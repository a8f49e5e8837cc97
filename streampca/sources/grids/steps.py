"""The labels that change from step to step, such as times, and which steps are selected."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from streampca.core.clock import Clock
from streampca.core.coordinates import Attributes, Coordinate, Mismatch, check_units
from streampca.core.workspace import Array
from streampca.errors import Error
from streampca.sources.base import ATTRIBUTES, Samples
from streampca.sources.grids.selection import selected
from streampca.sources.grids.stores import Store
from streampca.sources.grids.variables import beside
from streampca.values import Select

if TYPE_CHECKING:
    import pyarrow as pa

_STEPS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class StepLabels:
    """Reads the coordinates of a variable's steps."""

    store: Store
    variable: str
    outer: str

    def read(self, name: str, start: int, stop: int) -> Coordinate:
        stored = beside(self.store, self.variable, name)
        assert stored is not None
        if not stored.shape:
            values, attributes = stored.labels()
            return Coordinate(
                name, (self.outer,), values.reshape(1).repeat(stop - start), attributes
            )
        dims = stored.dims or (self.outer,)
        region = tuple(slice(start, stop) if dim == self.outer else slice(None) for dim in dims)
        return Coordinate(name, dims, *stored.labels(region))

    def pieces(self, name: str, start: int, stop: int) -> Iterator[Coordinate]:
        for low in range(start, stop, _STEPS_AT_ONCE):
            yield self.read(name, low, min(low + _STEPS_AT_ONCE, stop))

    def selection(self, select: Select, n_steps: int) -> tuple[int, int, Array | None]:
        """The first step that is selected, the one after the last, and any gaps between them."""
        if not (select and n_steps):
            return 0, n_steps, None
        kept = np.ones(n_steps, bool)
        for name, ends in select.items():
            kept &= np.concatenate([selected(p, *ends) for p in self.pieces(name, 0, n_steps)])
        if not kept.any():
            return 0, 0, None
        start, stop = int(kept.argmax()), n_steps - int(kept[::-1].argmax())
        return start, stop, None if kept[start:stop].all() else kept[start:stop].copy()


class Label(NamedTuple):
    """The one form that a label takes, though each file may have its own."""

    dims: tuple[str, ...]
    dtype: np.dtype
    attributes: Attributes
    retimed: bool = False  # the files count time differently, so it becomes instants

    @classmethod
    def of(cls, coordinate: Coordinate) -> Self:
        dtype = coordinate.values.dtype
        return cls(
            coordinate.dims, np.dtype(str) if dtype.kind == "U" else dtype, coordinate.attributes
        )

    def shared_with(self, other: Self, name: str) -> Self:
        """Raises `Mismatch`."""
        ours, theirs = Clock.of(self.attributes), Clock.of(other.attributes)
        if (
            set(self.dims) != set(other.dims)
            or (self.dtype.kind == "U") != (other.dtype.kind == "U")
            or bool(ours) != bool(theirs)
        ):
            raise Mismatch(f"its {name} holds another kind of label")
        if not (ours and theirs):
            check_units(name, self.attributes, other.attributes)
            return self._replace(dtype=np.result_type(self.dtype, other.dtype))
        if ours.calendar != theirs.calendar and not (ours.is_gregorian and theirs.is_gregorian):
            raise Mismatch(f"its {name} has the calendar {theirs.calendar}, not {ours.calendar}")
        if (ours, self.dtype) == (theirs, other.dtype):
            return self
        return type(self)(
            self.dims, np.dtype(np.int64), self.attributes | ours.instant_attributes, True
        )

    def values(self, coordinate: Coordinate) -> Array:
        clock = Clock.of(coordinate.attributes) if self.retimed else None
        return clock.instants(coordinate.values) if clock else coordinate.values.astype(self.dtype)


def arrow_schema(labels: Mapping[str, Label]) -> "pa.Schema | None":
    if not labels:
        return None
    import pyarrow as pa

    def field(name: str, label: Label) -> pa.Field:
        kind = pa.string() if label.dtype.kind == "U" else pa.from_numpy_dtype(label.dtype)
        return pa.field(name, kind, metadata={ATTRIBUTES: json.dumps(label.attributes)})

    return pa.schema(field(name, label) for name, label in labels.items())


def arrow_labels(
    schema: "pa.Schema", coordinates: Sequence[Coordinate], samples: Samples, n_steps: int
) -> "pa.RecordBatch":
    """Give each row its labels, spreading each coordinate over the sample dimensions."""
    import pyarrow as pa

    shape, columns = (n_steps, *samples.inner), []
    for coordinate, field in zip(coordinates, schema, strict=True):
        values = np.ascontiguousarray(
            np.broadcast_to(coordinate.along(samples.dims), shape)
        ).ravel()
        if values.dtype.kind in "Ub":
            columns.append(pa.array(values, field.type))
        else:  # `pa.array` would import pandas.
            columns.append(
                pa.Array.from_buffers(field.type, math.prod(shape), [None, pa.py_buffer(values)])
            )
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def check_same_steps(
    a: Iterator[Coordinate], b: Iterator[Coordinate], paths: tuple[Path, Path]
) -> None:
    try:
        for ours, theirs in zip(a, b, strict=True):
            ours.check_same(replace(theirs, dims=ours.dims))
    except Mismatch as mismatch:
        raise Error(
            f"The variables do not cover the same steps: beside {paths[0]}, {paths[1]} differs, "
            f"since {mismatch}. Use input.select to keep the steps that they share."
        ) from None
