"""A Parquet file's footer. Arrow is slow to parse one, so it gets only the part that it needs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streampca.core.workspace import Array
from streampca.sources.parquet import thrift
from streampca.sources.parquet.thrift import END, path
from streampca.storage.locations import open_file

_MAGIC, _GUESS = b"PAR1", 1 << 14
_GROUPS = np.array([path(4, 3), path(4, 2), path(4), END])
_CHUNKS = np.array([path(4, 1, 1), *(path(4, 1, 3, field) for field in (11, 9, 7, 5, 4, 6))])
ELSEWHERE, DICTIONARY_AT, DATA_AT, STORED, COUNT, CODEC, SIZE = range(7)
_NEXT_LIST = 0x19  # Names a field that is a list, and whose number follows the last one's.


@dataclass(frozen=True)
class Footer:
    content: bytes  # with the length and the magic that follow it
    file_size: int = 0

    @classmethod
    def of(cls, file: Path) -> Self:
        with open_file(file) as stored:
            size = stored.seek(0, os.SEEK_END)
            stored.seek(max(size - _GUESS, 0))
            tail = stored.read(min(size, _GUESS))
            length = int.from_bytes(tail[-8:-4], "little") + 8
            if tail[-4:] != _MAGIC or length > size:
                stored.seek(0)
                pq.read_metadata(stored)  # It says what is wrong.
            if length > len(tail):
                stored.seek(size - length)
                tail = stored.read()
        return cls(tail[-length:], size)

    def only(self, groups: Sequence[int], places: Sequence[int]) -> Self:
        """A footer of just these row groups. `places` are as the property gives them."""
        return self.holding([self.content[places[g] : places[g + 1]] for g in groups], places)

    def holding(self, groups: Sequence[bytes], places: Sequence[int]) -> Self:
        """This footer with other row groups in place of its own."""
        if not places:
            return self
        head, tail = self._head(places), self.content[places[-1] : -8]
        parts = [head, thrift.list_header(len(groups)), *groups, tail]
        return type(self)(b"".join([*parts, sum(map(len, parts)).to_bytes(4, "little"), _MAGIC]))

    @cached_property
    def metadata(self) -> pq.FileMetaData:
        return pq.read_metadata(pa.BufferReader(self.content))

    @property
    def header(self) -> pa.Schema:
        """As a reader gives it. `metadata` would leave out extension types."""
        return pq.ParquetFile(pa.BufferReader(self.content), metadata=self.metadata).schema_arrow

    @cached_property
    def groups(self) -> Array:
        """For each row group: its rows, its size, and where it begins and ends in the footer."""
        return self._table(path(4), _GROUPS, len(self.content) // 512 + 1)

    @property
    def places(self) -> tuple[int, ...]:
        """Where each row group begins in the footer, and then where the last ends."""
        return (*self.groups[:1, 2].tolist(), *self.groups[:, 3].tolist())

    @cached_property
    def chunks(self) -> Array:
        """(n_groups, n_leaves, 7)"""
        chunks = self._table(path(4, 1), _CHUNKS, len(self.content) // 32)
        if len(chunks) % len(self.groups):
            raise OSError("its row groups differ in their columns")
        return chunks.reshape(len(self.groups), -1, len(_CHUNKS))

    @cached_property
    def chunk_starts(self) -> Array:
        dictionary, data = self.chunks[..., DICTIONARY_AT], self.chunks[..., DATA_AT]
        return np.where((dictionary > 0) & (dictionary < data), dictionary, data)

    def layout(self, places: Sequence[int]) -> tuple[bytes, bytes]:
        """The stored schema, and the notes after the row groups. Equal ones give equal headers."""
        head = self._head(places) if places else b""
        if head[2:3] + head[-1:] != bytes([_NEXT_LIST] * 2):  # The fields are not in their order.
            return self.content, b""
        # The count of rows lies just before the groups, between two bytes that name the fields.
        count_at = len(head) - 2
        while head[count_at - 1] & 0x80:
            count_at -= 1
        return head[:count_at], self.content[places[-1] : -8]

    def _head(self, places: Sequence[int]) -> bytes:
        """What comes before the list of row groups."""
        before, count = self.content[: places[0]], len(places) - 1
        for header in (thrift.list_header(count, long=True), thrift.list_header(count)):
            if before.endswith(header):
                return before[: -len(header)]
        raise OSError("its footer cannot be parsed")

    def _table(self, each: int, wanted: Array, guess: int) -> Array:
        data = np.frombuffer(bytearray(self.content), np.uint8)  # Read-only, it would compile anew.
        table = np.empty((guess, len(wanted)), np.int64)
        if (rows := thrift.fill(data, 0, len(data) - 8, each, wanted, table)[0]) < 0:
            raise OSError("its footer cannot be parsed")
        return table[:rows] if rows <= guess else self._table(each, wanted, rows)
