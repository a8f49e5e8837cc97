"""The variables that scores and reconstructions are written as."""

import numpy as np

from streampca.core.schema import Column, Features
from streampca.sinks.base import Variable

STATISTICS = ("q", "t2", "outlier")


def score_columns(n_components: int) -> tuple[Column, ...]:
    return tuple(Column(f"pc{number}") for number in range(1, n_components + 1))


def score_variables(d: int, dtype: np.dtype, vector: str | None = None) -> tuple[Variable, ...]:
    """With `vector`, a table holds the scores in one list column of that name."""
    columns = (Column(vector, (d,)),) if vector else score_columns(d)
    kinds = dtype, dtype, np.dtype(bool)
    return (
        Variable("scores", dtype, columns, ("component",), (d,), range(1, d + 1)),
        *(Variable(n, kind, (Column(n),)) for n, kind in zip(STATISTICS, kinds, strict=True)),
    )


def row_variables(features: Features, dtype: np.dtype) -> tuple[Variable, ...]:
    """A table's rows get their columns back, and an array's rows their shape."""
    name, shape = "reconstruction", features.columns[0].shape
    if features.named:
        labels = features.names()
        return (Variable(name, dtype, features.columns, ("feature",), (len(labels),), labels),)
    dims = ("feature",) if len(shape) == 1 else tuple(f"feature_{i}" for i in range(len(shape)))
    return (Variable(name, dtype, tuple(map(Column, features.names())), dims, shape),)
