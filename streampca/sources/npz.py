"""Sparse matrices as `scipy.sparse.save_npz` writes them."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from streampca.core.workspace import Array
from streampca.errors import Error, reading
from streampca.sources.arrays import Shape, array_schema, refuse_table_settings
from streampca.sources.base import Request, Source, fingerprint
from streampca.sources.matrices.compressed import Compressed, Read
from streampca.sources.matrices.source import MatrixFile, MatrixSource
from streampca.sources.paths import Found
from streampca.storage.locations import open_file

_DAMAGE = zipfile.BadZipFile, zlib.error, ValueError, KeyError, EOFError


def open_source(files: Sequence[Found], request: Request) -> Source:
    refuse_table_settings(request, "a .npz file")
    partitions = [_describe(file.path) for file in files]
    schema = array_schema([Shape(f.path, f.matrix.shape[1:], f.matrix.dtype) for f in partitions])
    return MatrixSource(schema, partitions)


def _describe(path: Path) -> MatrixFile:
    state = fingerprint(path)
    with reading(path, *_DAMAGE), open_file(path) as file, np.load(file) as arrays:
        layout = arrays["format"].astype(str).item() if "format" in arrays else None
        if layout not in ("csr", "csc", "coo") or len(arrays["shape"]) != 2:
            held = f"a {layout} matrix" if layout else f"the arrays {', '.join(arrays)}"
            raise Error(
                f"{path} holds {held}. From .npz, streampca reads CSR, CSC and COO matrices as "
                "scipy.sparse.save_npz writes them; save a dense array as .npy."
            )
        shape = tuple(arrays["shape"].tolist())
        with arrays.zip.open("data.npy") as member:
            (n_cells, *_), dtype = _header(member)
    matrix = Compressed(path, layout, shape, dtype, n_cells, partial(_opened, path), seeks=False)
    return MatrixFile(path, shape[0], state, matrix)


def _header(member: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    npy_format.read_magic(member)
    shape, _, dtype = npy_format.read_array_header_1_0(member)
    return shape, dtype


@contextmanager
def _opened(path: Path) -> Iterator[Read]:
    @cache
    def opened(name: str) -> tuple[IO[bytes], np.dtype]:
        member = stack.enter_context(archive.open(f"{name}.npy"))
        return member, _header(member)[1]

    def read(name: str, start: int, stop: int) -> Array:
        with reading(path, *_DAMAGE):
            member, dtype = opened(name)
            values = np.frombuffer(
                member.read((stop - start) * dtype.itemsize), dtype, stop - start
            )
        return values.astype(dtype.newbyteorder("="), copy=False)

    with ExitStack() as stack:
        with reading(path, *_DAMAGE):
            archive = stack.enter_context(
                zipfile.ZipFile(stack.enter_context(open_file(path, ahead=True)))
            )
        yield read
