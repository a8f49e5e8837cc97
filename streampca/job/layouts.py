"""The variables that scores and reconstructions are written as."""

from collections.abc import Sequence

import numpy as np

from streampca.core.batch import Batch
from streampca.core.coordinates import Coordinate
from streampca.core.grid import Grid
from streampca.core.schema import Column, Features
from streampca.core.scoring import Restorer
from streampca.core.workspace import Array, Workspace
from streampca.sinks.base import Variable

STATISTICS = ("q", "t2", "outlier")


def score_columns(n_components: int) -> tuple[Column, ...]:
    return tuple(Column(f"pc{number}") for number in range(1, n_components + 1))


def score_variables(d: int, dtype: np.dtype, vector: str | None = None) -> tuple[Variable, ...]:
    """With `vector`, a table holds the scores in one list column of that name."""
    columns = (Column(vector, (d,)),) if vector else score_columns(d)
    numbers = Coordinate("component", ("component",), np.arange(1, d + 1), {})
    kinds = dtype, dtype, np.dtype(bool)
    return (
        Variable("scores", dtype, columns, numbers.dims, (d,), (numbers,)),
        *(Variable(n, kind, (Column(n),)) for n, kind in zip(STATISTICS, kinds, strict=True)),
    )


def row_variables(features: Features, dtype: np.dtype) -> tuple[Variable, ...]:
    """A table's rows get their columns back, and an array's rows their shape."""
    name, shape = "reconstruction", features.columns[0].shape
    if features.named:
        names = Coordinate("feature", ("feature",), np.array(features.names()), {})
        return (Variable(name, dtype, features.columns, names.dims, (len(features),), (names,)),)
    dims = ("feature",) if len(shape) == 1 else tuple(f"feature_{i}" for i in range(len(shape)))
    return (Variable(name, dtype, tuple(map(Column, features.names())), dims, shape),)


def field_variables(grid: Grid, dtype: np.dtype) -> tuple[Variable, ...]:
    """A grid's rows get their variables back, with their labels and attributes."""
    return tuple(
        Variable(
            field.name.rpartition("/")[2],
            dtype,
            (),
            field.dims,
            field.states.shape,
            tuple(field.coordinates.values()),
            field.attributes,
        )
        for field in grid.fields
    )


def restore_fields(
    restorer: Restorer, grid: Grid, batch: Batch, workspace: Workspace
) -> Sequence[Array]:
    return grid.maps(*restorer.restore(batch, workspace))
