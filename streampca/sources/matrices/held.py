"""Matrices that a program already holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse

from streampca.core.sizes import block_rows
from streampca.core.sparse import Sparse
from streampca.core.workspace import Array, Workspace
from streampca.errors import Error
from streampca.sources.arrays import Shape, array_schema, refuse_table_settings
from streampca.sources.base import Request, Source
from streampca.sources.grids.stores import already_open
from streampca.sources.matrices.compressed import Compressed
from streampca.sources.matrices.source import HeldMatrixSource, Matrix, MatrixFile
from streampca.sources.memory import NAME


@dataclass(frozen=True)
class _Sliced(Matrix):
    """Anything whose slices of rows are arrays or sparse matrices, or compute to one."""

    matrix: Any
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def read_bytes(self) -> int:
        return 3 * 8 * self.shape[1] * min(self._step, self.shape[0])

    def rows(self, start: int, stop: int, dtype: np.dtype, workspace: Workspace) -> Iterator[Any]:
        for low in range(start, stop, self._step):
            rows = self.matrix[low : min(low + self._step, stop)]
            rows = rows.compute() if hasattr(rows, "compute") else rows
            yield Sparse.of(rows.tocsr(), dtype) if issparse(rows) else np.asarray(rows)

    @property
    def _step(self) -> int:
        return block_rows(self.shape[1], 4)


def held_matrix(X: Any) -> Matrix:
    """A sparse matrix in another layout than CSR is copied."""
    if not issparse(X):
        return _Sliced(X, X.shape, X.dtype)
    X = X.tocsr()
    return Compressed(NAME, "csr", X.shape, X.dtype, X.nnz, already_open(partial(_stretch, X)))


def sparse_source(X: Any, request: Request) -> Source:
    refuse_table_settings(request, "a sparse matrix")
    if X.ndim != 2:
        raise Error(f"X has the shape {X.shape}, not (samples, features). Reshape it.")
    schema = array_schema([Shape(NAME, X.shape[1:], X.dtype)])
    return HeldMatrixSource(schema, [MatrixFile(NAME, X.shape[0], None, held_matrix(X))])


def _stretch(X: Any, name: str, start: int, stop: int) -> Array:
    return np.asarray(getattr(X, name)[start:stop])
