"""pandas, Polars and Arrow tables that a program already holds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa

from streampca.core.sizes import block_rows
from streampca.core.workspace import Workspace
from streampca.errors import Error
from streampca.sources.agreement import Headers
from streampca.sources.arrays import GRID_SETTINGS, refuse_settings
from streampca.sources.base import Block, Partition, Request, Source, Span
from streampca.sources.columns import assign_roles, check_unique, is_id
from streampca.sources.csv.numbers import MARKERS, is_numeric_column, looks_numeric
from streampca.sources.memory import NAME
from streampca.sources.tables import table_schema, to_block

_TYPE_SAMPLE = 1_000


@dataclass(frozen=True)
class ArrowSource(Source):
    table: pa.Table

    portable = False

    @property
    def read_bytes(self) -> int:
        m, itemsize = len(self.schema.features), self.schema.dtype.itemsize
        return 3 * block_rows(m, itemsize) * m * itemsize

    def read(self, span: Span, workspace: Workspace, labels: Sequence[str]) -> Iterator[Block]:
        schema = self.schema
        table = self.table.select(schema.stored_names(labels))
        step = block_rows(len(schema.features), schema.dtype.itemsize)
        for start in range(span.start, span.stop, step):
            rows = table.slice(start, min(step, span.stop - start))
            for batch in rows.combine_chunks().to_batches():
                yield to_block(batch, schema, labels, workspace)


@dataclass(frozen=True)
class PandasSource(Source):
    """Converts a span at a time: a frame made from a matrix would otherwise be copied whole."""

    frame: Any

    portable = False

    @property
    def read_bytes(self) -> int:
        return 64 << 20

    def read(self, span: Span, workspace: Workspace, labels: Sequence[str]) -> Iterator[Block]:
        schema = self.schema
        frame = self.frame.iloc[span.start : span.stop]
        names = schema.stored_names(())
        features = frame if list(frame.columns) == names else frame[names]
        if set(features.dtypes) == {schema.dtype}:  # A view, if pandas holds them together.
            own = _batch(frame[list(labels)]).cast(schema.of_labels(labels)) if labels else None
            yield Block(features.to_numpy(), own)
        else:
            yield to_block(_batch(frame[schema.stored_names(labels)]), schema, labels, workspace)


def frame_source(frame: Any, request: Request) -> Source:
    """Open a pandas frame, or anything that offers Arrow's stream interface."""
    refuse_settings(request, "a table", *GRID_SETTINGS[1:])
    sample: Callable[[str], Iterator[pa.Array]]
    if is_pandas := hasattr(frame, "iloc"):
        check_unique(list(frame.columns), NAME)
        header = pa.schema(
            (name, _pandas_type(frame, name, kind)) for name, kind in frame.dtypes.items()
        )
        sample = lambda name: iter([_present(frame[name])])  # noqa: E731
    else:
        frame = frame.to_arrow() if hasattr(frame, "to_arrow") else pa.table(frame)
        header, sample = frame.schema, lambda name: (c[:_TYPE_SAMPLE] for c in frame[name].chunks)
    headers = Headers()
    headers.add(NAME, header, None)
    table = headers.union({})
    roles = assign_roles(table, (), request)
    if not (request.fitted or request.reading.columns):
        for name in set(roles.keys) - request.steering(table.names).keys():
            _refuse_numbers_in_text(table.field(name), sample)
    schema = table_schema(table, roles, sample)
    partitions = [Partition(NAME, len(frame), None)]
    return (PandasSource if is_pandas else ArrowSource)(schema, partitions, frame)


def _refuse_numbers_in_text(field: pa.Field, sample: Callable[[str], Iterator[pa.Array]]) -> None:
    """One stray word makes a CSV reader type a whole column as text, which would pass for a key."""
    if field.type not in (pa.string(), pa.large_string()) or is_id(field.name):
        return
    cells = [
        cell.strip()
        for chunk in islice(sample(field.name), 1)
        for cell in chunk.drop_null().to_pylist()
    ]
    if is_numeric_column(cells, MARKERS):
        example = next((cell for cell in cells if not looks_numeric(cell)), cells[0])
        raise Error(
            f"Column {field.name!r} of X holds numbers as text, with cells such as {example!r}. "
            "Convert it to numbers, or name it in `exclude`."
        )


def _pandas_type(frame: Any, name: str, dtype: Any) -> pa.DataType:
    if getattr(dtype, "kind", None) in ("f", "i", "u", "b") and hasattr(dtype, "isbuiltin"):
        return pa.from_numpy_dtype(dtype)
    return _present(frame[name]).type


def _present(column: Any) -> pa.Array:
    """A column's first values that are not null."""
    head = column.iloc[:_TYPE_SAMPLE].dropna()
    head = head if len(head) else column.dropna().iloc[:_TYPE_SAMPLE]
    return _batch(head.to_frame()).column(0)


def _batch(frame: Any) -> pa.RecordBatch:
    try:
        table = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
    except pa.ArrowException as error:
        raise Error(
            "A column of X mixes kinds of value, or holds neither numbers nor text: "
            f"{'; '.join(map(str, error.args))}. Convert it with pandas.to_numeric, or drop it."
        ) from error
    return pa.record_batch(
        [column.combine_chunks() for column in table.columns], table.column_names
    )
