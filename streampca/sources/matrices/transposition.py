"""Rewriting a sparse matrix by rows on scratch disk, so that each pass can read it in order."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import IO

import numpy as np
from scipy.sparse import coo_array

from streampca.core.schema import result_dtype
from streampca.core.sparse import Sparse
from streampca.core.workspace import Array, Workspace
from streampca.errors import reading, writing_scratch
from streampca.sources.matrices.compressed import CELLS_AT_ONCE, Compressed, Read

_BAND_CELLS = CELLS_AT_ONCE
_MOST_BANDS = 4096


class _Copy:
    """Three flat files, which last as long as this object does in the process that made it."""

    def __init__(self, scratch: str | None, dtype: np.dtype) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="streampca-", dir=scratch)).absolute()
        self.dtypes: dict[str, np.dtype] = {
            "indptr": np.dtype(np.int64),
            "indices": np.dtype(np.int32),
            "data": dtype,
        }
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)

    @contextmanager
    def __call__(self) -> Iterator[Read]:
        yield self._read

    def _read(self, name: str, start: int, stop: int) -> Array:
        dtype = self.dtypes[name]
        with reading(f"{self.folder}, in a compute.scratch that every worker must see"):
            return np.fromfile(
                self.folder / name, dtype, stop - start, offset=start * dtype.itemsize
            )


def by_rows(matrix: Compressed, scratch: str | None) -> Compressed:
    dtype, cells = result_dtype(matrix.dtype), 0
    with writing_scratch(scratch), ExitStack() as stack:
        copy = _Copy(scratch, dtype)
        starts, indexes, values = (
            stack.enter_context((copy.folder / n).open("wb")) for n in copy.dtypes
        )
        if matrix.layout == "csr":
            blocks = matrix.rows(0, matrix.shape[0], dtype, Workspace())
        else:
            blocks = _bands(matrix, dtype, stack.enter_context(tempfile.TemporaryFile(dir=scratch)))
        starts.write(bytes(8))
        for rows in blocks:
            starts.write((rows.starts[1:] + cells).data)
            indexes.write(rows.features.data)
            values.write(rows.values.data)
            cells += len(rows.values)
    return replace(
        matrix, layout="csr", dtype=dtype, n_cells=cells, open=copy, seeks=True, is_slow=False
    )


def _bands(matrix: Compressed, dtype: np.dtype, spool: IO[bytes]) -> Iterator[Sparse]:
    """Sort the cells into bands of rows in one sweep, and then each band by itself."""
    n, m = matrix.shape
    n_bands = min(matrix.n_cells // _BAND_CELLS + 1, _MOST_BANDS)
    height = max(-(-n // n_bands), 1)
    record = np.dtype([("row", np.int32), ("column", np.int32), ("value", dtype)])
    places = []  # for each sweep's piece, where each band's cells begin in the spool
    for row, column, values in matrix.cells():
        band = (row // height).astype(np.uint16)
        order, records = band.argsort(kind="stable"), np.empty(len(row), record)
        records["row"], records["column"], records["value"] = (
            (row % height)[order],
            column[order],
            values[order],
        )
        counts = np.bincount(band, minlength=n_bands)
        places.append(spool.tell() + record.itemsize * np.r_[0, counts.cumsum()])
        spool.write(records.data)
    for number, (low, high) in enumerate(pairwise([*range(0, n, height), n])):
        content = bytearray()
        for starts in places:
            spool.seek(starts[number])
            content += spool.read(starts[number + 1] - starts[number])
        cells = np.frombuffer(content, record)
        own = coo_array((cells["value"], (cells["row"], cells["column"])), (high - low, m))
        yield Sparse.of(own.tocsr(), dtype)
