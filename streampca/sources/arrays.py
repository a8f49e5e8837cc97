"""What the array formats share: one axis of samples, and the rest flattened into features."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streampca.core.schema import Features, result_dtype
from streampca.errors import Error
from streampca.settings import Csv
from streampca.sources.base import Request, Schema

_UNSET = None, (), Csv()
GRID_SETTINGS = "variable", "sample_dims", "feature_weights"


class Shape(NamedTuple):
    name: object  # for messages
    row: tuple[int, ...]
    dtype: np.dtype


def array_schema(shapes: Sequence[Shape]) -> Schema:
    """Check that some arrays are numeric and can be stacked."""
    first = shapes[0]
    for name, row, dtype in shapes:
        if dtype.kind not in "biuf":
            raise Error(
                f"{name} holds {dtype} values, which are not real numbers. "
                "Store the features as a plain array of floats or integers."
            )
        if 0 in row:
            raise Error(f"{name} has no features: each row's shape is {row}. Check input.path.")
        if row != first.row:
            raise Error(
                f"The arrays disagree: rows have the shape {first.row} in {first.name}, but "
                f"{row} in {name}. Narrow input.path to arrays with the same features."
            )
    return Schema(Features.unnamed(first.row), result_dtype(*(shape.dtype for shape in shapes)))


def refuse_settings(request: Request, subject: str, *keys: str) -> None:
    """A setting that cannot take effect is an error, lest the user rely on it."""
    given = request.job.input
    for key in keys:
        if getattr(given, key) not in _UNSET:
            raise Error(f"input.{key} does not apply to {subject}. Remove it from the job.")


def refuse_table_settings(request: Request, subject: str) -> None:
    refuse_settings(request, subject, *GRID_SETTINGS, "columns", "exclude", "keys", "csv")
    for name, setting in request.steering(()).items():
        raise Error(f"{setting} needs a column {name!r}, but {subject} has none. Use a table.")
