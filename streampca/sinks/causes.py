"""Outliers' causes as columns, which are null in every other row."""

from collections.abc import Callable
from functools import cache

import numpy as np
import pyarrow as pa

from streampca.core.causes import Causes


@cache
def cause_schema(count: int, dtype: np.dtype) -> pa.Schema:
    kinds = {"": pa.string(), "_share": pa.from_numpy_dtype(dtype)}
    return pa.schema(
        (f"cause{k + 1}{end}", kind) for k in range(count) for end, kind in kinds.items()
    )


def cause_columns(
    causes: Causes, n_rows: int, name: Callable[[int], str], schema: pa.Schema
) -> pa.RecordBatch:
    """Built from buffers, so that the many rows without a cause cost next to nothing."""
    present, codes = np.unique(causes.features, return_inverse=True)
    names = pa.array([name(j) if j >= 0 else "" for j in present.tolist()], pa.string())
    columns = []
    for k, (own, shares) in enumerate(zip(codes.T, causes.shares.T, strict=True)):
        has_one = causes.features[:, k] >= 0
        rows, texts = causes.rows[has_one], names.take(own[has_one])
        valid, values = (
            np.zeros(n_rows, bool),
            np.full(n_rows, np.nan, f"f{schema[1].type.byte_width}"),
        )
        valid[rows], values[rows] = True, shares[has_one]
        bitmap, nulls = pa.py_buffer(np.packbits(valid, bitorder="little")), n_rows - len(rows)
        _, ends, letters = texts.buffers()
        offsets = np.frombuffer(ends, np.int32, len(rows) + 1).repeat(
            np.diff(np.r_[-1, rows, n_rows])
        )
        columns += [
            pa.Array.from_buffers(
                pa.string(), n_rows, [bitmap, pa.py_buffer(offsets), letters], nulls
            ),
            pa.Array.from_buffers(schema[1].type, n_rows, [bitmap, pa.py_buffer(values)], nulls),
        ]
    return pa.RecordBatch.from_arrays(columns, schema=schema)
