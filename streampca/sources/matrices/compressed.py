"""Sparse matrices as SciPy lays them out, read a stretch of each array at a time."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from streampca.core.sparse import Sparse
from streampca.core.workspace import Array, Workspace
from streampca.errors import Error
from streampca.sources.base import Scratch
from streampca.sources.matrices.source import Matrix

CELLS_AT_ONCE = 1 << 20

# Reads from a start to a stop in `indptr`, `indices` or `data`; in COO, `row`, `col` or `data`.
Read = Callable[[str, int, int], Array]


@dataclass(frozen=True)
class Compressed(Matrix):
    path: Path
    layout: str  # csr, csc or coo
    shape: tuple[int, ...]
    dtype: np.dtype
    n_cells: int
    open: Callable[[], AbstractContextManager[Read]]
    seeks: bool = True  # any stretch can be read, and not only the next
    is_slow: bool = False  # to decode

    @property
    def stored_cells(self) -> int:
        return self.n_cells

    @property
    def read_bytes(self) -> int:
        return 48 * min(self.n_cells, CELLS_AT_ONCE + self.shape[1]) + (8 << 20) * self.is_slow

    def prepared(self, often: bool, scratch: Scratch) -> Matrix:
        from streampca.sources.matrices.transposition import by_rows

        ready = self.layout == "csr" and self.seeks and not (often and self.is_slow)
        return self if ready else by_rows(self, scratch())

    def rows(
        self, start: int, stop: int, dtype: np.dtype, workspace: Workspace
    ) -> Iterator[Sparse]:
        assert self.layout == "csr"
        with self.open() as read:
            for _, starts, indexes, values in self._stretches(read, start, stop):
                shape = len(starts) - 1, self.shape[1]
                yield Sparse.of(csr_array((values, indexes, starts), shape), dtype)

    def cells(self) -> Iterator[tuple[Array, Array, Array]]:
        """Yield the rows, columns and values of all cells, in their stored order."""
        with self.open() as read:
            if self.layout == "coo":
                for low in range(0, self.n_cells, CELLS_AT_ONCE):
                    high = min(low + CELLS_AT_ONCE, self.n_cells)
                    row, column = (
                        self._indexes(read(name, low, high), n)
                        for name, n in zip(("row", "col"), self.shape, strict=True)
                    )
                    yield row, column, read("data", low, high)
                return
            by_column = self.layout == "csc"
            for first, starts, minor, values in self._stretches(read, 0, self.shape[by_column]):
                major = np.arange(first, first + len(starts) - 1).repeat(np.diff(starts))
                yield (minor, major, values) if by_column else (major, minor, values)

    def _stretches(
        self, read: Read, start: int, stop: int
    ) -> Iterator[tuple[int, Array, Array, Array]]:
        """Yield runs of whole rows, or of whole columns: the first one's number, and the arrays."""
        starts = read("indptr", start, stop + 1).astype(np.int64)
        if (
            len(starts) != stop + 1 - start
            or (np.diff(starts) < 0).any()
            or starts[0] < 0
            or starts[-1] > self.n_cells
        ):
            raise self._damage("its indptr does not rise from 0 to the number of cells")
        cuts = np.searchsorted(starts, np.arange(starts[0], starts[-1], CELLS_AT_ONCE)[1:])
        for low, high in pairwise(np.union1d(cuts, [0, stop - start]).tolist()):
            first, last = int(starts[low]), int(starts[high])
            indexes = self._indexes(read("indices", first, last), self.shape[self.layout == "csr"])
            values = read("data", first, last)
            if len(values) != last - first or len(indexes) != last - first:
                raise self._damage("its arrays differ in length")
            if values.dtype == np.float16:  # SciPy has no such type.
                values = values.astype(np.float32)
            yield (
                start + low,
                (starts[low : high + 1] - first).astype(indexes.dtype),
                indexes,
                values,
            )

    def _indexes(self, indexes: Array, size: int) -> Array:
        """The kernels trust these."""
        if indexes.dtype.kind not in "iu" or (
            len(indexes) and not 0 <= indexes.min() <= indexes.max() < size
        ):
            raise self._damage("it has an index outside its shape")
        return indexes.astype(np.int32 if size < 2**31 else np.int64, copy=False)

    def _damage(self, problem: str) -> Error:
        return Error(
            f"Cannot read the sparse matrix in {self.path}: {problem}. Restore or rewrite it."
        )
