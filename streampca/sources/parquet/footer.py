"""A Parquet file's footer. Arrow takes a millisecond to give what is needed from most of them."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streampca.core.workspace import Array
from streampca.sources.parquet import thrift
from streampca.sources.parquet.thrift import ABSENT, path
from streampca.storage.locations import open_file

_MAGIC, _GUESS = b"PAR1", 1 << 14
_PARTS = np.array([path(field) for field in (2, 3, 4, 5, 6)])
_GROUPS = np.array([path(4, 3), path(4, 2)])
_CHUNKS = np.array([path(4, 1, 1), *(path(4, 1, 3, field) for field in (11, 9, 7, 5, 4, 6))])
ELSEWHERE, DICTIONARY_AT, DATA_AT, STORED, COUNT, CODEC, SIZE = range(7)


@dataclass(frozen=True)
class Footer:
    content: bytes  # with the length and the magic that follow it

    @classmethod
    def of(cls, file: Path) -> Self:
        with open_file(file) as stored:
            size = stored.seek(0, os.SEEK_END)
            stored.seek(max(size - _GUESS, 0))
            tail = stored.read()
            length = int.from_bytes(tail[-8:-4], "little") + 8
            if tail[-4:] != _MAGIC or length > size:
                stored.seek(0)
                pq.read_metadata(stored)  # It says what is wrong.
            if length > len(tail):
                stored.seek(size - length)
                tail = stored.read()
        return cls(tail[-length:])

    @cached_property
    def metadata(self) -> pq.FileMetaData:
        return pq.read_metadata(pa.BufferReader(self.content))

    @property
    def header(self) -> pa.Schema:
        """As a reader gives it. `metadata` would leave out extension types."""
        return pq.ParquetFile(pa.BufferReader(self.content), metadata=self.metadata).schema_arrow

    @cached_property
    def groups(self) -> Array:
        """For each row group, its rows and its size."""
        groups = self._table(path(4), _GROUPS, 64)
        if (groups[:, 0] < 0).any():
            raise OSError("a row group has no count of rows")
        return groups

    @cached_property
    def chunks(self) -> Array:
        """(n_groups, n_leaves, 7)"""
        chunks = self._table(path(4, 1), _CHUNKS, len(self.content) // 32)
        if len(chunks) % len(self.groups):
            raise OSError("its row groups differ in their columns")
        return chunks.reshape(len(self.groups), -1, len(_CHUNKS))

    @cached_property
    def layout(self) -> tuple[bytes, bytes]:
        """The stored schema, and the notes after the row groups. Equal ones give equal headers."""
        schema, _, groups, *notes = self._table(0, _PARTS, 1)[0].tolist()
        after = min((place for place in notes if place != ABSENT), default=0)
        if not 0 < schema < groups < after:
            return self.content, b""
        # The count of rows lies just before the groups, between two bytes that name the fields.
        count_at = groups - 2
        while self.content[count_at - 1] & 0x80:
            count_at -= 1
        return self.content[:count_at], self.content[after:-8]

    def _table(self, each: int, wanted: Array, guess: int) -> Array:
        data = np.frombuffer(self.content, np.uint8)
        table = np.empty((guess, len(wanted)), np.int64)
        if (rows := thrift.fill(data, 0, len(data) - 8, each, wanted, table)[0]) < 0:
            raise OSError("its footer cannot be parsed")
        return table[:rows] if rows <= guess else self._table(each, wanted, rows)
