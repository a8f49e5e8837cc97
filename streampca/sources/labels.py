"""Selecting, weighing and grouping rows by the columns beside their features."""

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from streampca.core.batch import BadRow, Groups
from streampca.core.clock import NOT_A_TIME, SEASONS, Clock
from streampca.core.workspace import Array
from streampca.errors import Error, suggestion
from streampca.sources.base import attributes_of, group_column
from streampca.sources.columns import is_numeric
from streampca.values import Select

_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ][\d:.]+)?)?")
_TIME_PARTS = {
    **{name: getattr(pc, name) for name in ("year", "quarter", "month", "day", "hour", "minute")},
    "dayofweek": pc.day_of_week,
    "dayofyear": pc.day_of_year,
    "season": lambda times: pa.array(SEASONS[np.asarray(pc.month(times)) % 12 // 3]),
}


def selected(labels: pa.RecordBatch, select: Select) -> Array:
    """Whether each row lies within every range, both ends included. A null lies in none."""
    tests = [test for name, ends in select.items() for test in _tests(name, labels[name], *ends)]
    return np.asarray(reduce(pc.and_kleene, tests).fill_null(False))


def _tests(name: str, column: pa.Array, low: str | None, high: str | None) -> Iterator[pa.Array]:
    yield column.is_valid()
    kind, ends = column.type, [end for end in (low, high) if end is not None]
    # Compared as text, 1/2/2020 or 2010-12-31 12:00 would fall on the wrong side.
    is_time = types.is_timestamp(kind) or types.is_date(kind) or any(map(_DATE.fullmatch, ends))
    try:
        if is_time and not is_numeric(kind):
            times = _times(name, column)
            if low is not None:
                yield pc.greater_equal(times, _instant(np.datetime64(low), times.type))
            if high is not None:  # To the end of that day, month or year.
                last = np.datetime64(high)
                after = last + np.ones(1, last.dtype.name.replace("datetime", "timedelta"))[0]
                yield pc.less(times, _instant(after, times.type))
            return
        if low != high and not is_numeric(kind) and all(map(str.isdigit, ends)):
            column = column.cast(pa.float64())  # Hours 02 to 11, in folders' names.
        for end, compare in ((low, pc.greater_equal), (high, pc.less_equal)):
            if end is not None:
                yield compare(column, _value(end, column.type))
    except Error:
        raise
    except (ValueError, ArithmeticError, pa.ArrowException) as error:
        raise Error(
            f"input.select cannot compare column {name!r}, which holds {kind}, with "
            f"{' and '.join(dict.fromkeys(ends))}. Give values of the column's own kind."
        ) from error


def _value(text: str, kind: pa.DataType) -> pa.Scalar:
    if types.is_integer(kind) and not text.lstrip("-").isdigit():
        return pa.scalar(float(text))
    return pa.scalar(Decimal(text)) if types.is_decimal(kind) else pa.scalar(text).cast(kind)


def _instant(time: np.datetime64, kind: pa.DataType) -> pa.Scalar:
    return pa.scalar(int(time.astype(f"M8[{kind.unit}]").astype(np.int64)), kind)


def _times(name: str, column: pa.Array) -> pa.Array:
    """Read a column as times on its own clock."""
    if types.is_timestamp(column.type):
        return pc.local_timestamp(column) if column.type.tz else column
    try:
        if is_numeric(column.type):
            raise pa.ArrowInvalid(f"it holds {column.type}")
        if not types.is_date(column.type):
            column = pc.replace_substring_regex(
                column, r"(:\d\d(?:\.\d+)?)(Z|[+-]\d\d:?\d\d)$", r"\1"
            )
        return column.cast(pa.timestamp("us"))
    except pa.ArrowException as error:
        raise Error(
            f"Column {name!r} is used as a time, but cannot be read as one ({error}). Dates in "
            "text must be written as 2024-01-31, since 01/02/2024 has two meanings."
        ) from error


def weights(labels: pa.RecordBatch, name: str) -> Array:
    values = np.asarray(labels[name].cast(pa.float64(), safe=False))
    if not (usable := (values >= 0) & (values < np.inf)).all():
        row = int(usable.argmin())
        remedy = "A weight says how often its row occurs: give every row zero or more."
        raise BadRow(row, f"The weight {name!r} is {labels[name][row].as_py()}", remedy)
    return values


def _refuse_empty(empty: Array, name: str) -> None:
    if empty.any():
        remedy = "pca.center_by needs every row's group: fill it, or leave the row out."
        raise BadRow(int(empty.argmax()), f"Column {name!r} is empty", remedy)


def groups(labels: pa.RecordBatch, center_by: str) -> Groups:
    name = group_column(center_by, labels.schema.names)
    column, part = labels[name], center_by.rpartition(".")[2]
    if name != center_by and part not in _TIME_PARTS:
        raise Error(f"pca.center_by asks for {part!r} of a time. {suggestion(part, _TIME_PARTS)}")
    if name != center_by and (clock := Clock.of(attributes_of(labels.schema.field(name)))):
        instants = clock.instants(np.from_dlpack(column))
        _refuse_empty(instants == NOT_A_TIME, name)
        parts, codes = np.unique(clock.part(instants, part), return_inverse=True)
        return Groups([str(each) for each in parts], codes)
    _refuse_empty(np.asarray(column.is_null(nan_is_null=True)), name)
    if name != center_by:
        column = _TIME_PARTS[part](_times(name, column))
    encoded = column.dictionary_encode()
    # As text, one group is the same whichever type a file stores it in.
    return Groups(encoded.dictionary.cast(pa.string()).to_pylist(), np.asarray(encoded.indices))
