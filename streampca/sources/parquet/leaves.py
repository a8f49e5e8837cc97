"""Which of a file's columns can be decoded directly, and where their chunks lie."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streampca.core.schema import Column
from streampca.core.workspace import Array
from streampca.sources.base import Schema
from streampca.sources.parquet import footer, pages
from streampca.sources.parquet.footer import Footer
from streampca.sources.parquet.pages import CODEC, COUNT, FIRST, SIZE, START, STORED
from streampca.sources.parquet.thrift import ABSENT

_TYPES = {"INT32": pages.INT32, "INT64": pages.INT64, "FLOAT": pages.FLOAT, "DOUBLE": pages.DOUBLE}
# A label passes through a float64: one of 64 bits as those very bits.
_LABEL_TYPES = _TYPES | {"INT64": pages.DOUBLE}
_BITS = {"INT32": 32, "INT64": 64, "FLOAT": 32, "DOUBLE": 64}
_CODECS = {pages.UNCOMPRESSED, pages.SNAPPY, pages.ZSTD}


@dataclass(frozen=True, eq=False)
class Leaves:
    """Some stored columns that are decoded into one block."""

    # For each: its number in the file, its place in the block, its type and its definition level.
    facts: Array
    width: int = 0  # of a list, or 0

    def stretch(self, stored: Footer, size: int) -> range:
        """The bytes of a file that hold all the row groups, if these columns are half of them."""
        if (own := self.chunks(stored, np.array([[0, size]]))) is None:
            return range(0)
        starts = stored.chunk_starts
        low, high = (
            max(int(starts.min()), 0),
            min(int((starts + stored.chunks[..., footer.STORED]).max()), size),
        )
        return range(low, high) if high - low <= 2 * own[:, STORED].sum() else range(0)

    def chunks(self, stored: Footer, extents: Array) -> Array | None:
        """The table that `pages.find` takes. `extents` say where each group's file lies."""
        if stored.chunks.shape[1] <= self.facts[:, 0].max():
            return None
        given, counts = stored.chunks[:, self.facts[:, 0]], stored.groups[:, :1] * (self.width or 1)
        codecs, sizes = given[..., footer.CODEC], given[..., footer.STORED]
        starts = stored.chunk_starts[:, self.facts[:, 0]]
        if (
            (given[..., footer.COUNT] != counts).any()
            or (given[..., footer.ELSEWHERE] != ABSENT).any()
            or given[..., footer.DATA_AT :].min() < 0
            or (sizes > np.diff(extents) - starts).any()
            or not _CODECS.issuperset(codecs.ravel().tolist())
        ):
            return None
        table = np.empty((*codecs.shape, SIZE), np.int64)
        table[..., START], table[..., STORED] = starts + extents[:, :1], sizes
        table[..., FIRST], table[..., COUNT] = counts.cumsum(axis=0) - counts, counts
        table[..., CODEC], table[..., pages.WIDTH] = codecs, self.width
        table[..., pages.COLUMN : pages.WIDTH] = self.facts[:, 1:]
        return table.reshape(-1, SIZE)


@dataclass(frozen=True, eq=False)
class Layout:
    """Where files of one schema keep the features, and those labels that are plain numbers."""

    features: Leaves
    header: pa.Schema  # of the labels
    label_facts: dict[str, tuple[int, int, int]]  # as in `Leaves`, without a place

    @classmethod
    def of(cls, stored: pq.ParquetSchema, header: pa.Schema, schema: Schema) -> Self | None:
        """None unless the kernels can decode the features."""
        leaves = list(map(stored.column, range(len(stored))))
        if not (features := _features(leaves, schema.features.columns)):
            return None
        fields = {field.name: field for field in header if field.name in schema.label_names}
        plain = {
            leaf.name: (number, _LABEL_TYPES[leaf.physical_type], leaf.max_definition_level)
            for number, leaf in enumerate(leaves)
            if _is_flat(leaf) and leaf.name in fields and _is_as_stored(fields[leaf.name], leaf)
        }
        return cls(features, pa.schema(fields.values()), plain)

    def stored(self, labels: Sequence[str]) -> list[str]:
        """The others come from the names of folders."""
        return [name for name in labels if name in self.header.names]

    def labels(self, names: Sequence[str]) -> Leaves | None:
        if not set(names) <= self.label_facts.keys():
            return None
        own = enumerate(map(self.label_facts.__getitem__, names))
        return Leaves(np.array([(number, place, *rest) for place, (number, *rest) in own]))


def _features(leaves: Sequence[pq.ColumnSchema], columns: Sequence[Column]) -> Leaves | None:
    [first, *others], found = columns, []
    if any(column.shape for column in others) or len(first.shape) > (not others):
        return None
    places = {column.name: place for place, column in enumerate(columns)}
    for number, leaf in enumerate(leaves):
        if first.shape:
            place = 0 if leaf.path.startswith(f"{first.name}.") else None
        else:
            place = places.get(leaf.path)
        if place is not None:
            if not (_is_number(leaf) and (_is_list if first.shape else _is_flat)(leaf)):
                return None
            found.append((number, place, _TYPES[leaf.physical_type], leaf.max_definition_level))
    if sorted(each[1] for each in found) != list(range(len(columns))):
        return None
    return Leaves(np.array(found), sum(first.shape))


def _is_number(leaf: pq.ColumnSchema) -> bool:
    logical = json.loads(leaf.logical_type.to_json())
    fits = logical["Type"] == "Int" and (logical["isSigned"] or logical["bitWidth"] < 32)
    return bool(leaf.physical_type in _TYPES and (fits or logical["Type"] == "None"))


def _is_flat(leaf: pq.ColumnSchema) -> bool:
    return bool(leaf.name == leaf.path and not leaf.max_repetition_level)


def _is_list(leaf: pq.ColumnSchema) -> bool:
    return bool(leaf.max_repetition_level == 1 and leaf.max_definition_level <= 3)


def _is_as_stored(field: pa.Field, leaf: pq.ColumnSchema) -> bool:
    """Whether Arrow holds the same bits as the file: integers, floats, dates and times."""
    kind = field.type
    has_bits = pa.types.is_primitive(kind) and not pa.types.is_null(kind)
    return bool(has_bits and kind.bit_width == _BITS.get(leaf.physical_type))
