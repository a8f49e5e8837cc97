"""Outliers' causes as columns, which are null in every other row."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from streampca.core.causes import Causes
from streampca.core.native import compiled
from streampca.core.schema import Features
from streampca.core.workspace import Array


@dataclass(frozen=True)
class CauseColumns:
    count: int
    dtype: np.dtype
    features: Features

    @cached_property
    def schema(self) -> pa.Schema:
        kinds = {"": pa.string(), "_share": pa.from_numpy_dtype(self.dtype)}
        numbers = range(1, self.count + 1)
        return pa.schema((f"cause{k}{end}", kind) for k in numbers for end, kind in kinds.items())

    def arrays(self, parts: Sequence[Causes], n_rows: int) -> list[pa.Array]:
        """Built from buffers, so that the many rows without a cause cost next to nothing."""
        count, (rows, features, own) = self.count, map(np.concatenate, zip(*parts, strict=True))
        present = np.flatnonzero(np.bincount(features[features >= 0]))
        names = [self.features.name(j).encode() for j in present.tolist()]
        ends, table = np.cumsum([0, *map(len, names)]), np.frombuffer(b"".join(names), np.uint8)
        valid = np.zeros((count, -(-n_rows // 8)), np.uint8)
        offsets = np.empty((count, n_rows + 1), np.int32)
        shares = np.empty((count, n_rows), self.dtype)
        letters = np.empty((count, len(rows) * max(map(len, names), default=0)), np.uint8)
        _spell(rows, features, own, present, ends, table, valid, offsets, letters, shares)

        columns = []
        for buffers in zip(valid, offsets, letters, shares, strict=True):
            bitmap, *texts, numbers = map(pa.py_buffer, buffers)
            columns.append(pa.Array.from_buffers(pa.string(), n_rows, [bitmap, *texts]))
            columns.append(pa.Array.from_buffers(self.schema[1].type, n_rows, [bitmap, numbers]))
        return columns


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
