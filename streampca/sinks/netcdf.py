"""One NetCDF 4 file. It can have only one writer, so the workers write Zarr, which is copied."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np
import zarr

from streampca.core.workspace import Workspace
from streampca.sinks.base import Results, Sink
from streampca.sinks.zarr import ZarrSink
from streampca.storage.locations import is_remote, open_file, scratch
from streampca.storage.stamps import MODEL_ID, STAMP


class NetcdfSink(Sink):
    needs_counts = True
    holds_grids = True

    @staticmethod
    def is_ours(path: Path) -> bool:
        """A tool that adds to a file keeps its attributes, so the stamp lists the variables."""
        try:
            with open_file(path) as content, h5py.File(content) as file:
                return set(file) <= set(str(file.attrs[STAMP]).split("/"))
        except (OSError, KeyError):
            return False

    def check(self) -> None:
        self._parts.check()

    def prepare(self) -> None:
        self._parts.prepare()

    def write(self, part: int, results: Iterable[Results], workspace: Workspace) -> None:
        self._parts.write(part, results, workspace)

    def joins(self) -> Sequence[Callable[[], None]]:
        return self._parts.joins()

    def finish(self) -> None:
        group = zarr.open_group(str(self._parts.path), mode="r")
        with netcdf_at(self.path, self.layout.model_id) as local, h5netcdf.File(local, "w") as file:
            for name in self._parts.array_names:
                _copy(group[name], name, file)

    @cached_property
    def _parts(self) -> ZarrSink:
        return ZarrSink(self.path.with_name("parts.zarr"), self.target, self.layout)


@contextmanager
def netcdf_at(path: Path, model_id: str) -> Iterator[Path]:
    """Yield a local path to write, since HDF5 needs to seek. Then stamp it and put it in place."""
    with scratch(None) if is_remote(path) else nullcontext(path.parent) as folder:
        local = folder / path.name
        yield local
        with h5py.File(local, "r+") as file:
            file.attrs.update({MODEL_ID: model_id, STAMP: "/".join(file)})
        if is_remote(path):
            with local.open("rb") as content, open_file(path, "wb", local.stat().st_size) as copy:
                shutil.copyfileobj(content, copy, 8 << 20)


def _copy(array: Any, name: str, file: Any) -> None:
    dims, attributes, dtype = array.metadata.dimension_names, dict(array.attrs), array.dtype
    for dim, size in zip(dims, array.shape, strict=True):
        if dim not in file.dimensions:
            file.dimensions[dim] = size
    if dtype.kind == "b":  # NetCDF has no such type, and this is how xarray knows one.
        dtype, attributes["dtype"] = np.dtype("i1"), "bool"
    elif dtype == np.float16:
        dtype = np.dtype("f4")
    fill = np.nan if dtype.kind == "f" and name not in dims else None
    stored = h5py.string_dtype() if dtype.kind == "T" else dtype
    variable = file.create_variable(name, dims, stored, fillvalue=fill)
    variable.attrs.update({k: int(v) if isinstance(v, bool) else v for k, v in attributes.items()})
    step = array.chunks[0]
    for start in range(0, array.shape[0], step):
        values = array[start : start + step]
        variable[start : start + len(values)] = values.astype(stored, copy=False)
