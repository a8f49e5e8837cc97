"""xarray objects that a program already holds, read a block at a time."""

from typing import Any

import numpy as np

from streampca.core.workspace import Array
from streampca.sources.base import Request
from streampca.sources.grids import grid_source
from streampca.sources.grids.source import GridSource, HeldGridSource
from streampca.sources.grids.stores import File, Region, Store, Stored, grown
from streampca.sources.memory import NAME


class _Variable(Stored):
    is_sliceable = True

    def __init__(self, variable: Any, coordinates: list[str]) -> None:
        self._variable, self.shape = variable, variable.shape
        self.dims = tuple(map(str, variable.dims))
        self.dtype = variable.dtype if isinstance(variable.dtype, np.dtype) else np.dtype(object)
        self.dtype = self.dtype.newbyteorder("=") if self.dtype.kind in "fiu" else self.dtype
        self.attributes = variable.attrs | {"coordinates": " ".join(coordinates)}
        self.chunks = grown((1,) * len(self.shape), self.shape, self.dtype.itemsize)

    def values(self, region: Region = ()) -> Array:
        return np.asarray(self._variable[region].values)


class _Dataset(Store):
    def __init__(self, dataset: Any) -> None:
        self.attributes = dataset.attrs
        # A stacked dimension is labelled by tuples, and its levels say the same.
        plain = {
            str(name): each
            for name, each in dataset.variables.items()
            if not _is_stacked(dataset, name)
        }
        labels = {name: set(plain[name].dims) for name in map(str, dataset.coords) if name in plain}
        self._arrays = {
            name: _Variable(each, [key for key, dims in labels.items() if dims <= set(each.dims)])
            for name, each in plain.items()
        }
        self.names = list(self._arrays)

    def array(self, name: str) -> Stored | None:
        return self._arrays.get(name)


def as_dataset(X: Any) -> Any:
    if hasattr(X, "data_vars"):
        return X
    return X.to_dataset(name=str(NAME) if X.name is None or X.name in X.coords else X.name)


def xarray_source(X: Any, request: Request) -> GridSource:
    file = File.held(NAME, _Dataset(as_dataset(X)))
    return grid_source([file], request, "xarray objects", HeldGridSource)


def _is_stacked(dataset: Any, name: str) -> bool:
    return name in dataset.dims and name in dataset.xindexes and dataset.xindexes.is_multi(name)
