"""Deciding which of a store's arrays to read, and which of their dimensions are samples."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from streampca.core.grid import Grid
from streampca.errors import Error, listing, suggestion
from streampca.sources.base import Request
from streampca.sources.grids.stores import Store, Stored

SAMPLE = "sample"
_BOUNDS = ("_bnds", "_bounds")


def choose_variables(store: Store, path: Path, request: Request, take_all: bool) -> list[str]:
    """The job's, else the model's, else the only matrix; with `take_all`, every matrix."""
    if not store.is_group:
        return list(store.names)
    fitted = request.fitted.features if request.fitted else None
    # The variable of a model that was fitted on a table means nothing to an array.
    settings = request.job.input if fitted and fitted.named else request.reading
    if request.job.input.variable and not (take_all and len(store.names) == 1):
        return list(request.job.input.variable)
    found = _matrices(store, request)
    if isinstance(fitted, Grid):
        names = [field.name for field in fitted.fields]
        # An xarray array has no name, or one that arithmetic gave it.
        nameless = len(names) == len(found) == 1 and (take_all or names == ["X"])
        return found if nameless else names
    if settings.variable:
        return list(settings.variable)
    if "scores" in found and "component" in arrays_of(store, ["scores"], path)[0].dims:
        return ["scores"]
    if len(found) == 1 or (found and take_all):
        return found
    held = listing(found or sorted(store.names)) or "nothing"
    raise Error(f"{path} holds {held}. Name one array in input.variable, or a list of them.")


def arrays_of(store: Store, names: Sequence[str], path: Path) -> list[Stored]:
    arrays = []
    for name in names:
        if (array := store.array(name)) is None:
            raise Error(f"{path} has no array {name!r}. {suggestion(name, store.names)}")
        if array.dtype.kind not in "biuf":
            raise Error(
                f"{name or path} holds {array.dtype} values, which are not real numbers. "
                "Store the features as a plain array of floats or integers."
            )
        arrays.append(array)
    return arrays


def dims_of(array: Stored) -> tuple[str, ...]:
    return (
        array.dims
        or (SAMPLE, *(f"feature_{i}" for i in range(len(array.shape) - 1)))[: len(array.shape)]
    )


def choose_sample_dims(
    store: Store, array: Stored, path: Path, request: Request, several_files: bool
) -> list[str]:
    """A file that holds one time, as a scalar, is one sample."""
    dims, fitted = dims_of(array), request.fitted.features if request.fitted else None
    given = request.job.input.sample_dims
    if given is None and isinstance(fitted, Grid):
        own = {dim for field in fitted.fields for dim in field.dims}
        others = [dim for dim in dims if dim not in own]
        if own & set(dims) and len(others) <= len(dims) - len(fitted.fields[0].dims):
            known = [dim for dim in fitted.sample_dims if dim in others]
            return known + [dim for dim in others if dim not in known] or [fitted.sample_dims[0]]
    if given is None and "component" in dims and len(dims) > 1:
        return [dim for dim in dims if dim != "component"]
    if given is None:
        one_time = several_files and is_scalar(store, "time")
        given = ("time",) if "time" in dims or one_time else dims[:1]
    if not given:
        raise Error(f"{path} holds a single value, not rows. Check input.path and input.variable.")
    for dim in given:
        if dim not in dims and not (dim == given[0] and is_scalar(store, dim)):
            raise Error(
                f"input.sample_dims names {dim!r}, which is no dimension in {path}. "
                f"{suggestion(dim, dims)}"
            )
    return list(dict.fromkeys(given))


def coordinate_names(store: Store, name: str, array: Stored) -> list[str]:
    """The arrays that label a variable: its dimensions' own, then those that it lists."""
    listed = str(array.attributes.get("coordinates", "")).split()
    names = dict.fromkeys([*array.dims, *listed])
    return [each for each in names if each != name and beside(store, name, each) is not None]


def beside(store: Store, variable: str, name: str) -> Stored | None:
    """Find an array in a variable's own group, or else at the top."""
    group = variable.rpartition("/")[0]
    return (store.array(f"{group}/{name}") if group else None) or store.array(name)


def is_scalar(store: Store, name: str) -> bool:
    array = store.array(name)
    return array is not None and not array.shape


def _matrices(store: Store, request: Request) -> list[str]:
    """The arrays that hold data, as against labels, their bounds, weights and fixed fields."""
    arrays = {name: array for name in store.names if (array := store.array(name))}
    linked = {request.job.input.feature_weights, request.job.input.row_weights}
    for attributes in (store.attributes, *(array.attributes for array in arrays.values())):
        for key in ("coordinates", "bounds", "climatology"):
            linked.update(str(attributes.get(key, "")).split())
    data = {
        name: array
        for name, array in arrays.items()
        if name not in linked and name not in array.dims and not name.endswith(_BOUNDS)
        if np.dtype(array.dtype).kind in "biuf"
    }
    data = {name: array for name, array in data.items() if len(array.shape) > 1} or {
        name: array for name, array in data.items() if array.dims
    }
    samples = request.job.input.sample_dims or ("time",)
    return [name for name, array in data.items() if samples[0] in array.dims] or list(data)
