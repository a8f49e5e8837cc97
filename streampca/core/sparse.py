"""Rows that are mostly zero. They answer to `len`, `shape` and slices as dense rows do."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from streampca.core.workspace import Array

# Above this share of stored cells, BLAS on dense tiles takes the scatter sooner.
_DENSE_SHARE = 0.15


@dataclass(frozen=True, eq=False)
class Sparse:
    """Compressed rows. Within a row, the features rise and none repeats."""

    starts: Array  # (n_samples + 1,) int64, from 0: where each row's cells begin
    features: Array  # (n_cells,) int32
    values: Array  # (n_cells,) float32 or float64
    width: int

    @classmethod
    def of(cls, matrix: Any, dtype: np.dtype) -> Self:
        """Take a SciPy CSR matrix, sharing its memory where it is already in order."""
        if not matrix.has_canonical_format:
            matrix = matrix.astype(dtype)  # A copy, and one whose repeated cells cannot overflow.
            matrix.sum_duplicates()
        features = matrix.indices[: matrix.nnz].astype(np.int32, copy=False)
        values = matrix.data[: matrix.nnz].astype(dtype, copy=False)
        return cls(matrix.indptr.astype(np.int64), features, values, matrix.shape[1])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        starts = np.concatenate([[0], *(np.diff(part.starts) for part in parts)]).cumsum()
        features = np.concatenate([part.features for part in parts])
        return cls(starts, features, np.concatenate([p.values for p in parts]), parts[0].width)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, which: slice | Array) -> Self:
        if not isinstance(which, slice):
            return self.of(self.as_scipy()[which], self.dtype)
        low, high, _ = which.indices(len(self))
        cells = slice(self.starts[low], self.starts[high])
        starts = self.starts[low : high + 1] - cells.start
        return type(self)(starts, self.features[cells], self.values[cells], self.width)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def nbytes(self) -> int:
        return self.starts.nbytes + self.features.nbytes + self.values.nbytes

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        """As kernels take them. Numba compiles apart for writable and read-only arrays."""
        views = self.starts.view(), self.features.view(), self.values.view()
        for view in views:
            view.flags.writeable = False
        return views

    @property
    def suits_sparse_products(self) -> bool:
        return len(self.values) <= _DENSE_SHARE * len(self) * self.width

    def with_values(self, values: Array) -> Self:
        return replace(self, values=values)

    def where(self, stored: Array) -> tuple[Array, Array]:
        """The row and the feature of each stored cell that is marked."""
        cells = np.flatnonzero(stored)
        return np.searchsorted(self.starts, cells, side="right") - 1, self.features[cells]

    def dense(self, out: Array | None = None) -> Array:
        return np.asarray(self.as_scipy().toarray(out=out))

    def as_scipy(self) -> Any:
        from scipy.sparse import csr_array

        # SciPy would widen the features, to share a type with the starts.
        starts = self.starts.astype(np.int32) if len(self.values) < 2**31 else self.starts
        return csr_array((self.values, self.features, starts), shape=self.shape)
