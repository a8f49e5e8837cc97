"""The variables that scores and reconstructions are written as."""

import numpy as np

from streampca.core.schema import Column, Features
from streampca.sinks.base import Variable


def score_columns(n_components: int) -> tuple[Column, ...]:
    return tuple(Column(f"pc{number}") for number in range(1, n_components + 1))


def score_variables(n_components: int, dtype: np.dtype) -> tuple[Variable, ...]:
    d = n_components
    scalars = {"q": dtype, "t2": dtype, "outlier": np.dtype(bool)}
    return (
        Variable("scores", dtype, score_columns(d), ("component",), (d,), range(1, d + 1)),
        *(Variable(name, kind, (Column(name),)) for name, kind in scalars.items()),
    )


def row_variables(features: Features, dtype: np.dtype) -> tuple[Variable, ...]:
    """A table's rows get their columns back, and an array's rows their shape."""
    name, shape = "reconstruction", features.columns[0].shape
    if features.named:
        labels = features.names()
        return (Variable(name, dtype, features.columns, ("feature",), (len(labels),), labels),)
    dims = ("feature",) if len(shape) == 1 else tuple(f"feature_{i}" for i in range(len(shape)))
    return (Variable(name, dtype, tuple(map(Column, features.names())), dims, shape),)
