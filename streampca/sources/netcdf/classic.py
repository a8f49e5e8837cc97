"""NetCDF 3. SciPy parses the header and maps the file, which shows where each cell lies."""

import math
import mmap
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from scipy.io import netcdf_file

from streampca.core.workspace import Array
from streampca.errors import reading
from streampca.sources.grids.stores import Region, Store, Stored, grown
from streampca.storage.locations import is_remote, open_file

_DAMAGE = ValueError, TypeError, IndexError, KeyError, OverflowError, MemoryError


class ClassicArray(Stored):
    def __init__(self, file: "ClassicFile", name: str) -> None:
        variable = file.parsed.variables[name]
        self._file, self._name = file, name
        self.dims, self.shape = variable.dimensions, variable.data.shape
        self.dtype = variable.data.dtype.newbyteorder("=")
        self.attributes = _decoded(variable._attributes)
        if self.dtype == "S1" and self.shape:  # Text has a last dimension of characters.
            self.dims, self.shape = self.dims[:-1], self.shape[:-1]
        self.chunks = grown((1,) * len(self.shape), self.shape, self.dtype.itemsize)
        self.decode_bytes = 3 * math.prod(self.chunks) * self.dtype.itemsize + file.held_bytes

    def values(self, region: Region = ()) -> Array:
        values = np.array(self._file.parsed.variables[self._name].data[region or ...], self.dtype)
        self._file.release()
        if self.dtype == "S1" and values.ndim:
            return np.asarray(values.view(f"S{values.shape[-1]}")[..., 0])
        return values


class ClassicFile(Store):
    def __init__(self, file: IO[bytes], mapped: bool) -> None:
        # A remote file is read whole, and twice over while its records are taken apart.
        self.held_bytes = 0 if mapped else 2 * file.seek(0, 2)
        file.seek(0)
        self.parsed = netcdf_file(file, mmap=mapped)
        self.names, self.attributes = list(self.parsed.variables), _decoded(self.parsed._attributes)

    def array(self, name: str) -> Stored | None:
        return ClassicArray(self, name) if name in self.parsed.variables else None

    def release(self) -> None:
        """Mapped pages that have been read would count against the memory budget."""
        if self.parsed.use_mmap:
            self.parsed._mm.madvise(mmap.MADV_DONTNEED)


@contextmanager
def opened(path: Path) -> Iterator[Store]:
    with ExitStack() as stack:
        with reading(path, *_DAMAGE):
            store = ClassicFile(
                stack.enter_context(open_file(path, ahead=True)), not is_remote(path)
            )
        stack.callback(store.parsed.close)
        yield store


def _decoded(attributes: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value.decode(errors="replace") if isinstance(value, bytes) else value
        for key, value in attributes.items()
    }
