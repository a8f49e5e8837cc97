"""From Arrow batches to blocks, for every source that holds a table."""

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa

from streampca.core.schema import Column, Features, result_dtype
from streampca.core.workspace import Array, Workspace
from streampca.errors import Error
from streampca.sources.base import Block, Schema
from streampca.sources.columns import Roles, cell_type, is_list, plain


def table_schema(
    table: pa.Schema, roles: Roles, sample: Callable[[str], Iterable[pa.Array]]
) -> Schema:
    """Describe a table. `sample` streams a column, to learn how long its lists are."""
    kinds = {name: table.field(name).type for name in roles.features}
    columns = (Column(name, _shape(name, kind, sample)) for name, kind in kinds.items())
    cells = {cell_type(kind) for kind in kinds.values()}
    dtypes = (np.dtype(f"f{c.byte_width}" if pa.types.is_floating(c) else "f8") for c in cells)
    keys = pa.schema(table.field(name).with_nullable(True).remove_metadata() for name in roles.keys)
    return Schema(
        Features(tuple(columns)),
        result_dtype(*dtypes),
        keys or None,
        left_out=tuple(roles.left_out),
    )


def to_block(
    batch: pa.RecordBatch, schema: Schema, start: int, origin: object, workspace: Workspace
) -> Block:
    """Convert a batch, with nulls as NaN. Keys come along if the batch has them."""
    columns = schema.features.columns
    features = batch.select([column.name for column in columns])
    cell = pa.from_numpy_dtype(schema.dtype)
    if not any(column.shape for column in columns):
        if set(features.schema.types) != {cell}:
            arrays = [_unwrapped(array).cast(cell, safe=False) for array in features.columns]
            features = pa.record_batch(arrays, names=features.schema.names)
        rows = features.to_tensor(null_to_nan=True, row_major=False).to_numpy()
    else:
        parts = [
            _cells(array, column.shape, cell, lambda row, c=column: _place(c, origin, start + row))  # type: ignore[misc]
            for array, column in zip(features.columns, columns, strict=True)
        ]
        rows = parts[0]
        if len(parts) > 1:
            rows = workspace.array("block", (len(batch), len(schema.features)), schema.dtype)
            np.concatenate(parts, axis=1, out=rows)
    return Block(rows, start)


def keys_of(batch: pa.RecordBatch, keys: pa.Schema) -> pa.RecordBatch:
    """Take a batch's keys, in the types that all partitions share."""
    return batch.select(keys.names).cast(keys)


def _place(column: Column, origin: object, row: int) -> str:
    return f"column {column.name!r} of {origin}, row {row:,} (counting from 0)"


def _unwrapped(array: pa.Array) -> pa.Array:
    if isinstance(array, pa.ExtensionArray):
        return _unwrapped(array.storage)
    return array.dictionary_decode() if isinstance(array, pa.DictionaryArray) else array


def _cells(
    array: pa.Array, shape: tuple[int, ...], cell: pa.DataType, place: Callable[[int], str]
) -> Array:
    """Return a column's cells as (n_samples, width), without a copy where it has no gaps."""
    n = len(array)
    for size in shape:
        array = _unwrapped(array)
        if not isinstance(array.type, pa.FixedSizeListType) or array.type.list_size != size:
            _check_lengths(array, size, lambda item, many=len(array): place(item * n // many))  # type: ignore[misc]
        if array.null_count:  # `flatten` would drop these rows.
            array = array.fill_null(pa.scalar([None] * size, array.type))
        array = array.flatten()
    array = _unwrapped(array)
    if array.type != cell:
        array = array.cast(cell, safe=False)
    cells: Array = np.from_dlpack(array.fill_null(np.nan) if array.null_count else array)
    return cells.reshape(n, -1)


def _check_lengths(lists: pa.Array, size: int, place: Callable[[int], str]) -> None:
    lengths = lists.value_lengths()
    lengths = np.from_dlpack(lengths.fill_null(size) if lengths.null_count else lengths)
    if len(wrong := np.flatnonzero(lengths != size)):
        raise Error(
            f"The list in {place(int(wrong[0]))} has {lengths[wrong[0]]:,} values, not {size:,}. "
            "Features need lists of one length: mend the row, or leave the column out."
        )


def _shape(
    name: str, kind: pa.DataType, sample: Callable[[str], Iterable[pa.Array]], depth: int = 0
) -> tuple[int, ...]:
    if not is_list(kind):
        return ()
    kind = plain(kind)
    if isinstance(kind, pa.FixedSizeListType):
        size = kind.list_size
    else:
        size = next((length for array in sample(name) if (length := _length(array, depth))), 0)
    if not size:
        raise Error(f"Column {name!r} has no rows with values. Check input.path, or exclude it.")
    return size, *_shape(name, kind.value_type, sample, depth + 1)


def _length(array: pa.Array, depth: int) -> int:
    """The length of the first list with values, `depth` levels down."""
    for _ in range(depth):
        array = _unwrapped(array).flatten()
    return next(filter(None, _unwrapped(array).value_lengths().to_pylist()), 0)
