"""Storing key columns as Zarr arrays that xarray opens as coordinates."""

from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from streampca.core.native import compiled
from streampca.core.workspace import Array
from streampca.errors import Error
from streampca.sources.base import attributes_of

_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_NOT_A_TIME = np.iinfo(np.int64).min
_REMEDY = "Write .parquet instead, or leave it out with input.exclude or input.keys."


def array_name(key: str) -> str:
    """Zarr has no empty names, and keeps those that begin with two underscores for itself."""
    name = (key.strip("_") if key.startswith("__") else key) or "index"
    if name.startswith(".") or name == "zarr.json" or any(c in name for c in "/\\"):
        raise Error(f"The key {key!r} cannot be the name of a Zarr array. {_REMEDY}")
    return name


def storage(field: pa.Field) -> tuple[np.dtype, dict[str, Any]]:
    """A key's stored type and its attributes. Times are CF-encoded, in UTC."""
    kind = field.type
    if types.is_timestamp(kind) or types.is_date(kind):
        units = f"{_UNITS[getattr(kind, 'unit', 's')]} since 1970-01-01"
        return np.dtype("<i8"), {"units": units, "calendar": "proleptic_gregorian"}
    if _is_number(kind):
        # `to_pandas_dtype` would import pandas.
        return np.dtype(
            {"halffloat": "f2", "float": "f4"}.get(str(kind), str(kind))
        ), attributes_of(field)
    if types.is_nested(kind) or "binary" in str(getattr(kind, "storage_type", kind)):
        raise Error(f"The key {field.name!r} holds {kind}, which Zarr cannot store. {_REMEDY}")
    return np.dtype(np.dtypes.StringDType()), {}


def stored_values(column: pa.Array, field: pa.Field) -> Array | pa.Array:
    """Nulls become NaT or NaN. Text stays in Arrow, for `text_bytes`."""
    kind = field.type
    if types.is_timestamp(kind) or types.is_date(kind):
        times = column.cast(pa.timestamp("s")) if types.is_date(field.type) else column
        column = times.cast(pa.int64()).fill_null(_NOT_A_TIME)
    elif not _is_number(kind):
        return column if column.type == pa.string() else column.cast(pa.large_string())
    elif column.null_count and not types.is_floating(kind):
        raise Error(f"The key {field.name!r} has nulls, which a Zarr {kind} cannot. {_REMEDY}")
    elif not column.null_count and not types.is_boolean(kind):
        return np.from_dlpack(column)
    values: Array = column.to_numpy(zero_copy_only=False)
    return values


def _is_number(kind: pa.DataType) -> bool:
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind))


def text_bytes(texts: pa.Array) -> memoryview:
    """Encode texts as in a chunk, but without the count that opens it. A null is empty."""
    valid, ends, letters = texts.buffers()
    kind = np.int32 if texts.type == pa.string() else np.int64
    offsets = np.frombuffer(ends, kind)[texts.offset : texts.offset + len(texts) + 1].astype(
        np.int64
    )
    out = np.zeros(4 * len(texts) + offsets[-1] - offsets[0], np.uint8)
    bitmap, letters = (
        np.frombuffer(memoryview(each or b"").toreadonly(), np.uint8) for each in (valid, letters)
    )
    return out[: _prefix_lengths(offsets, letters, bitmap, texts.offset, out)].data


@compiled()
def _prefix_lengths(offsets: Array, letters: Array, valid: Array, first: int, out: Array) -> int:
    at = 0
    for i in range(len(offsets) - 1):
        size, bit = offsets[i + 1] - offsets[i], first + i
        at += 4
        if size and (not len(valid) or valid[bit >> 3] >> (bit & 7) & 1):
            for byte in range(4):
                out[at - 4 + byte] = size >> 8 * byte & 255
            for letter in range(size):
                out[at + letter] = letters[offsets[i] + letter]
            at += size
    return at
