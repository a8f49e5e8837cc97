"""From results to Arrow tables, for every sink that writes a table."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from streampca.core.causes import Causes
from streampca.core.clock import Clock
from streampca.core.schema import Column
from streampca.core.workspace import Array, Workspace
from streampca.errors import Error
from streampca.sinks.base import Layout, Results, Variable, refuse_collisions
from streampca.sources.base import ATTRIBUTES, attributes_of
from streampca.storage.stamps import MODEL_ID

_TABLE_BYTES = 8 << 20


def check_columns(layout: Layout) -> None:
    names = [field.name for field in _result_fields(layout)]
    refuse_collisions(layout.keys.names if layout.keys else (), names)
    if len(set(names)) < len(names):
        raise Error(f"output.vector cannot be {names[0]!r}, which names another column. Rename it.")


def _result_fields(layout: Layout) -> list[pa.Field]:
    return [
        pa.field(column.name, _arrow_type(column, variable.dtype), nullable=layout.nullable)
        for variable in layout.variables
        for column in variable.columns
    ] + [
        *(layout.causes.schema if layout.causes else ()),
        *[pa.field(MODEL_ID, pa.string())] * bool(layout.partition_by),
    ]


def arrow_schema(layout: Layout) -> pa.Schema:
    return pa.schema(
        [*map(_readable, layout.keys or ()), *_result_fields(layout)], {MODEL_ID: layout.model_id}
    )


def tables(layout: Layout, results: Iterable[Results], workspace: Workspace) -> Iterator[pa.Table]:
    """Gather results into tables of a few megabytes, each valid until the next is asked for."""
    schema, variables = arrow_schema(layout), layout.variables
    most = _TABLE_BYTES // sum(variable.row_bytes for variable in variables)
    capacity = max(min(most, max(layout.longest_part, 1_024), 1 << 18), 1)
    buffers = [_buffer(variable, capacity, workspace) for variable in variables]
    keys: list[pa.RecordBatch] = []
    causes: list[Causes] = []
    filled = key_bytes = 0

    def table() -> pa.Table:
        columns = pa.Table.from_batches(keys).columns if keys else []
        columns = list(map(_decoded, columns, layout.keys or ()))
        nulls = np.isnan(buffers[0][:filled, 0]) if layout.nullable else None
        for variable, buffer in zip(variables, buffers, strict=True):
            columns.extend(_arrays(variable, buffer[:filled], nulls))
        columns += layout.causes.arrays(causes, filled) if layout.causes else []
        columns += [pa.repeat(layout.model_id, filled)] if layout.partition_by else []
        return pa.Table.from_arrays(columns, schema=schema)

    for values, own_keys, own_causes in results:
        start = 0
        while start < len(values[0]):
            n = min(len(values[0]) - start, capacity - filled)
            for buffer, value in zip(buffers, values, strict=True):
                buffer[filled : filled + n] = value[start : start + n].reshape(n, -1)
            if own_keys is not None:
                keys.append(own_keys.slice(start, n))
                key_bytes += keys[-1].nbytes
            if own_causes is not None:
                causes.append(own_causes.moved(start, start + n, filled))
            start, filled = start + n, filled + n
            if filled == capacity or key_bytes >= _TABLE_BYTES:
                yield table()
                keys, causes, filled, key_bytes = [], [], 0, 0
    if filled:
        yield table()


def readable(keys: pa.RecordBatch) -> pa.RecordBatch:
    columns = map(_decoded, keys.columns, keys.schema)
    return pa.RecordBatch.from_arrays(list(columns), names=keys.schema.names)


def _readable(key: pa.Field) -> pa.Field:
    """A table has no place for a calendar, so times become timestamps, or else ISO text."""
    if not (clock := Clock.of(attributes_of(key))):
        return key.remove_metadata() if ATTRIBUTES in (key.metadata or {}) else key
    return pa.field(key.name, pa.timestamp(clock.resolution) if clock.is_gregorian else pa.string())


def _decoded(column: pa.ChunkedArray, key: pa.Field) -> pa.ChunkedArray | pa.Array:
    if not (clock := Clock.of(attributes_of(key))):
        return column
    return pa.array(clock.dates(column.to_numpy()), _readable(key).type)


def _buffer(variable: Variable, rows: int, workspace: Workspace) -> Array:
    shape = rows, math.prod(variable.shape)
    by_column = not any(column.shape for column in variable.columns)
    return workspace.array(f"table {variable.name}", shape, variable.dtype, by_column)


def _arrow_type(column: Column, dtype: np.dtype) -> pa.DataType:
    kind = pa.from_numpy_dtype(dtype)
    for size in reversed(column.shape):
        kind = pa.list_(kind, size)
    return kind


def _arrays(variable: Variable, values: Array, nulls: Array | None) -> Iterator[pa.Array]:
    valid = None if nulls is None else pa.py_buffer(np.packbits(~nulls, bitorder="little"))
    start = 0
    for column in variable.columns:
        cells = values[:, start : start + column.width].ravel()
        start += column.width
        # `pa.array` would import pandas, which takes longer than a small job.
        data = np.packbits(cells, bitorder="little") if cells.dtype == bool else cells
        kind, own = pa.from_numpy_dtype(cells.dtype), None if column.shape else valid
        array = pa.Array.from_buffers(kind, len(cells), [own, pa.py_buffer(data)])
        for depth, size in reversed(list(enumerate(column.shape))):
            kind, own = pa.list_(kind, size), None if depth else valid
            array = pa.Array.from_buffers(kind, len(array) // size, [own], children=[array])
        yield array
