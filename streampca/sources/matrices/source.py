"""A source of matrices, sparse or dense, with some of their columns chosen."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from streampca.core.sparse import Sparse
from streampca.core.workspace import Array, Workspace
from streampca.sources.base import Block, Partition, Scratch, Source, Span, regular_spans

if TYPE_CHECKING:
    import pyarrow as pa


class Matrix:
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def stored_cells(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def read_bytes(self) -> int:
        raise NotImplementedError

    def rows(self, start: int, stop: int, dtype: np.dtype, workspace: Workspace) -> Iterator[Any]:
        """Yield arrays, or `Sparse` rows of `dtype`."""
        raise NotImplementedError

    def prepared(self, often: bool, scratch: Scratch) -> "Matrix":
        """The same matrix, in a form whose rows are cheap to read."""
        return self


@dataclass(frozen=True)
class MatrixFile(Partition):
    matrix: Matrix
    columns: Array | None = None  # to take, where they are not all in order
    labels: "Callable[[Sequence[str], int, int], pa.RecordBatch] | None" = None


@dataclass(frozen=True)
class MatrixSource(Source):
    partitions: Sequence[MatrixFile]

    @property
    def libraries(self) -> set[str]:
        return {"zarr", "hdf5"}

    @property
    def row_cells(self) -> int:
        m = len(self.schema.features)
        cells = sum(file.matrix.stored_cells * m / file.matrix.shape[1] for file in self.partitions)
        return min(max(round(cells / max(self.rows, 1)), 1), m)

    @property
    def read_bytes(self) -> int:
        sizes = (f.matrix.read_bytes * (1 + (f.columns is not None)) for f in self.partitions)
        return max(sizes, default=0)

    def prepared(self, often: bool, scratch: Scratch) -> Self:
        files = [replace(f, matrix=f.matrix.prepared(often, scratch)) for f in self.partitions]
        return replace(self, partitions=files)

    def spans(self, rows: int) -> Iterator[Span]:
        """Tasks are long here, so a short last one would leave a worker idle."""
        for file in filter(lambda each: each.rows, self.partitions):
            yield from regular_spans(file, -(-file.rows // -(-file.rows // rows)))

    def read(self, span: Span, workspace: Workspace, labels: Sequence[str]) -> Iterator[Block]:
        file, done, dtype = span.partition, 0, self.schema.dtype
        assert isinstance(file, MatrixFile)
        own = None
        if labels and file.labels:
            own = file.labels(labels, span.start, span.stop).cast(self.schema.of_labels(labels))
        for rows in file.matrix.rows(span.start, span.stop, dtype, workspace):
            if file.columns is not None and isinstance(rows, Sparse):
                rows = Sparse.of(rows.as_scipy()[:, file.columns], dtype)
            elif file.columns is not None:
                rows = rows.take(file.columns, axis=1)
            yield Block(rows, None if own is None else own.slice(done, len(rows)))
            done += len(rows)


@dataclass(frozen=True)
class HeldMatrixSource(MatrixSource):
    portable = False
