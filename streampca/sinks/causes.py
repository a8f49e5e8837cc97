"""Outliers' causes as columns, which are null in every other row."""

from collections.abc import Callable
from functools import cache

import numpy as np
import pyarrow as pa

from streampca.core.causes import Causes
from streampca.core.native import compiled
from streampca.core.workspace import Array


@cache
def cause_schema(count: int, dtype: np.dtype) -> pa.Schema:
    kinds = {"": pa.string(), "_share": pa.from_numpy_dtype(dtype)}
    return pa.schema(
        (f"cause{k + 1}{end}", kind) for k in range(count) for end, kind in kinds.items()
    )


def cause_columns(
    causes: Causes, n_rows: int, name: Callable[[int], str], dtype: np.dtype
) -> pa.RecordBatch:
    """Built from buffers, so that the many rows without a cause cost next to nothing."""
    count, present = causes.features.shape[1], np.unique(causes.features[causes.features >= 0])
    names = [name(j).encode() for j in present.tolist()]
    ends = np.cumsum([0, *map(len, names)])
    valid, offsets = (
        np.zeros((count, -(-n_rows // 8)), np.uint8),
        np.empty((count, n_rows + 1), np.int32),
    )
    letters = np.empty((count, len(causes.rows) * max(map(len, names), default=0)), np.uint8)
    shares = np.empty((count, n_rows), dtype)
    table = np.frombuffer(b"".join(names), np.uint8)
    rows, features, own = causes
    _spell(rows, features, own, present, ends, table, valid, offsets, letters, shares)

    schema, columns = cause_schema(count, dtype), []
    for buffers in zip(valid, offsets, letters, shares, strict=True):
        bitmap, *texts, numbers = map(pa.py_buffer, buffers)
        columns.append(pa.Array.from_buffers(schema[0].type, n_rows, [bitmap, *texts]))
        columns.append(pa.Array.from_buffers(schema[1].type, n_rows, [bitmap, numbers]))
    return pa.RecordBatch.from_arrays(columns, schema=schema)


@compiled()
def _spell(
    rows: Array,
    features: Array,
    own: Array,
    present: Array,
    ends: Array,
    table: Array,
    valid: Array,
    offsets: Array,
    letters: Array,
    shares: Array,
) -> None:
    for k in range(len(valid)):
        at = done = 0
        shares[k] = np.nan
        for i, row in enumerate(rows):
            if features[i, k] >= 0:
                offsets[k, done : row + 1], shares[k, row] = at, own[i, k]
                valid[k, row >> 3] |= 1 << (row & 7)
                name, done = np.searchsorted(present, features[i, k]), row + 1
                for letter in range(ends[name], ends[name + 1]):
                    letters[k, at], at = table[letter], at + 1
        offsets[k, done:] = at
