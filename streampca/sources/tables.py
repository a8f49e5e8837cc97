"""From Arrow batches to blocks, for every source that holds a table."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa

from streampca.core.batch import BadRow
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
    labels = pa.schema((name, table.field(name).type) for name in roles.labels)
    features, dtype = Features(tuple(columns)), result_dtype(*dtypes)
    return Schema(
        features, dtype, labels or None, tuple(roles.keys), left_out=tuple(roles.left_out)
    )


def to_block(
    batch: pa.RecordBatch, schema: Schema, labels: Sequence[str], workspace: Workspace
) -> Block:
    """Convert a batch. Nulls become NaN, and labels take the types that all partitions share."""
    columns = schema.features.columns
    features = batch.select([column.name for column in columns])
    cell = pa.from_numpy_dtype(schema.dtype)
    if not len(batch):
        rows = np.empty((0, len(schema.features)), schema.dtype)
    elif any(column.shape for column in columns):
        pairs = zip(features.columns, columns, strict=True)
        parts = [_cells(array, column, cell) for array, column in pairs]
        rows = parts[0]
        if len(parts) > 1:
            rows = workspace.array("block", (len(batch), len(schema.features)), schema.dtype)
            np.concatenate(parts, axis=1, out=rows)
    else:
        if set(features.schema.types) != {cell}:
            arrays = [_unwrapped(array).cast(cell, safe=False) for array in features.columns]
            features = pa.record_batch(arrays, names=features.schema.names)
        rows = features.to_tensor(null_to_nan=True, row_major=False).to_numpy()
    return Block(rows, labels_of(batch, schema, labels) if labels else None)


def labels_of(batch: pa.RecordBatch, schema: Schema, labels: Sequence[str]) -> pa.RecordBatch:
    # Labels outlive their block, and a spooled batch's columns share one buffer: a view of one
    # would keep them all in memory.
    own, kinds = batch.select(labels), schema.of_labels(labels)
    own = pa.record_batch([pa.concat_arrays([each]) for each in own.columns], schema=own.schema)
    return own if own.schema == kinds else own.cast(kinds)


def _unwrapped(array: pa.Array) -> pa.Array:
    if isinstance(array, pa.ExtensionArray):
        return _unwrapped(array.storage)
    return array.dictionary_decode() if isinstance(array, pa.DictionaryArray) else array


def _cells(array: pa.Array, column: Column, cell: pa.DataType) -> Array:
    """Return a column's cells as (n_samples, width), without a copy where it has no gaps."""
    n = len(array)
    for size in column.shape:
        array = _unwrapped(array)
        if (item := _first_misfit(array, size)) is not None:
            raise BadRow(
                item * n // len(array),
                f"Column {column.name!r} has a list of {len(array[item]):,} values, not {size:,},",
                "Features need lists of one length: mend the row, or leave the column out.",
            )
        if array.null_count:  # `flatten` would drop these rows.
            array = array.fill_null(pa.scalar([None] * size, array.type))
        array = array.flatten()
    array = _unwrapped(array)
    if array.type != cell:
        array = array.cast(cell, safe=False)
    cells: Array = np.from_dlpack(array.fill_null(np.nan) if array.null_count else array)
    return cells.reshape(n, -1)


def _first_misfit(lists: pa.Array, size: int) -> int | None:
    if isinstance(lists.type, pa.FixedSizeListType) and lists.type.list_size == size:
        return None
    lengths = lists.value_lengths()
    wrong = np.from_dlpack(lengths.fill_null(size) if lengths.null_count else lengths) != size
    return int(wrong.argmax()) if wrong.any() else None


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
