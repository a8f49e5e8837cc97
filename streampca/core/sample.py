"""A sample of rows that merges: those whose positions have the smallest hashes.

A fixed stride would alias with periodic data. A sample is never stored in a model.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from streampca.core.batch import Batch, cells_of
from streampca.core.native import compiled
from streampca.core.sizes import block_rows
from streampca.core.workspace import Array

MOST_ROWS = 20_000  # A 99% quantile of so many is passed by 1 ± 0.07% of fresh rows.
FEWEST_ROWS = 2_000  # for a quantile to beat a formula
_MOST_BYTES = 32 << 20
_SPARE = 1.1
_SMALL_CELLS = 1 << 14


def size_for(row_bytes: int) -> int:
    """How many rows to keep; none, if too few would fit."""
    size = min(_MOST_BYTES // row_bytes, MOST_ROWS)
    return size if size >= FEWEST_ROWS else 0


def bytes_for(size: int, row_bytes: int) -> float:
    return _SPARE * size * (row_bytes + 24)


class Piece(NamedTuple):
    hashes: Array  # in [0, 1)
    batch: Batch

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        hashes = np.concatenate([piece.hashes for piece in pieces])
        return cls(hashes, Batch.joined([piece.batch for piece in pieces]))


@dataclass(frozen=True, eq=False)
class Sample:
    """Every row so far whose hash is under `cut`, which falls so that about `size` remain."""

    size: int
    cut: float = 1.0
    pieces: tuple[Piece, ...] = ()
    count: int = 0

    @classmethod
    def expecting(cls, size: int, rows: int | None) -> Self:
        """Knowing the number of rows spares copying any that would be dropped later."""
        return cls(size, min(size / (rows or 1), 1.0) if size else 0.0)

    def chosen(self, stream: int, start: int, n: int) -> tuple[Array, Array]:
        """Which of a stream's n rows from `start` on belong in the sample, and their hashes."""
        which, hashes = np.empty(n, np.int64), np.empty(n)
        count = _choose(stream, start, self.cut, which, hashes)
        return which[:count], hashes[:count].copy()

    def with_rows(self, hashes: Array, batch: Batch) -> Self:
        return self.merge(type(self)(self.size, self.cut, (Piece(hashes, batch),), len(hashes)))

    def merge(self, other: Self) -> Self:
        cut = min(self.cut, other.cut)
        a, b = self._under(cut), other._under(cut)
        merged = type(self)(self.size, cut, _adjoined(a.pieces, b.pieces), a.count + b.count)
        if merged.count <= _SPARE * self.size:
            return merged
        return merged.at_most(self.size)

    def at_most(self, rows: int) -> Self:
        if self.count <= rows:
            return self
        hashes = np.concatenate([piece.hashes for piece in self.pieces])
        return self._under(float(np.partition(hashes, rows)[rows]))

    def evened(self) -> Self:
        """The same rows in pieces that depend only on them, and so round alike when scored."""
        if not self.pieces:
            return self
        hashes, whole = Piece.joined(self.pieces)
        step = block_rows(whole.rows.shape[1], 8)
        cuts = (slice(low, low + step) for low in range(0, self.count, step))
        return replace(self, pieces=tuple(Piece(hashes[cut], whole.take(cut)) for cut in cuts))

    def batches(self) -> Iterator[Batch]:
        return (piece.batch for piece in self.pieces)

    def _under(self, cut: float) -> Self:
        if cut >= self.cut:
            return self
        kept = ((np.flatnonzero(hashes < cut), hashes, batch) for hashes, batch in self.pieces)
        pieces = tuple(Piece(h[which], b.take(which)) for which, h, b in kept if len(which))
        return type(self)(self.size, cut, pieces, sum(len(piece.hashes) for piece in pieces))


def _adjoined(a: tuple[Piece, ...], b: tuple[Piece, ...]) -> tuple[Piece, ...]:
    """Join small neighbours, since from a large input most blocks give a row or two."""
    if a and b and cells_of(a[-1].batch.rows).size + cells_of(b[0].batch.rows).size < _SMALL_CELLS:
        return (*a[:-1], Piece.joined([a[-1], b[0]]), *b[1:])
    return a + b


@compiled()
def _choose(stream: int, start: int, cut: float, which: Array, hashes: Array) -> int:
    origin, count = _mixed(np.uint64(stream)) + np.uint64(start), 0
    for i in range(len(which)):
        value = (_mixed(origin + np.uint64(i)) >> np.uint64(11)) * 2.0**-53
        if value < cut:
            which[count], hashes[count], count = i, value, count + 1
    return count


@compiled()
def _mixed(x: np.uint64) -> np.uint64:
    """SplitMix64 (Steele, Lea and Flood, 2014)."""
    x = (x + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
