"""Finding the array to read in a Zarr store, its sample dimension, and its coordinates."""

import base64
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import zarr

from streampca.errors import Error, listing, reading, suggestion
from streampca.settings import Reading
from streampca.sources.base import Request
from streampca.storage.stamps import STAMP

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Variable:
    """An array, with the one-dimensional arrays that label its samples."""

    array: "zarr.Array[Any]"
    folder: Path
    axis: int  # of the samples
    sample_dim: str
    labels: "dict[str, zarr.Array[Any]]"
    keys: tuple[str, ...]
    left_out: tuple[str, ...]
    model_id: str | None

    def read_labels(self, names: Sequence[str], start: int, stop: int) -> "pa.RecordBatch":
        import pyarrow as pa

        with reading(self.folder.parent, Exception):
            return pa.record_batch({n: _labels(self.labels[n], start, stop) for n in names})


def open_variable(path: Path, request: Request) -> Variable:
    # The keys of a model that was fitted on a table mean nothing to an array.
    from_table = request.fitted and request.fitted.features.named
    settings = request.job.input if from_table else request.reading
    with reading(path, ValueError, TypeError, KeyError):
        node = zarr.open(str(path), mode="r")
        members = dict(sorted(node.arrays())) if isinstance(node, zarr.Group) else {}
        array = node if isinstance(node, zarr.Array) else _choose(node, members, path, settings)
    if not array.ndim:
        raise Error(f"{path} holds a single value, not rows. Check input.path and input.variable.")
    _refuse_packed(array, path)
    dims = _dims(array)
    axis = dims.index("time") if "time" in dims else 0
    dim = dims[axis] if dims else "sample"
    along = {name: each for name, each in members.items() if each.shape == (array.shape[axis],)}
    labels = [dim, *str(array.attrs.get("coordinates", "")).split()]
    default = [
        name for name in dict.fromkeys(labels) if name in along and _dims(along[name]) == (dim,)
    ]
    keys = default if settings.keys is None else list(settings.keys)
    steering = request.steering(list(along))
    keys += [name for name, why in steering.items() if why == "pca.center_by" and name not in keys]
    names = dict.fromkeys(keys, "input.keys") | steering
    for name in names.keys() - along.keys():
        hint = suggestion(name, along) if along else "Remove that setting."
        raise Error(
            f"{names[name]} names {name!r}, but {path} has no such array with one value for "
            f"each row. {hint}"
        )
    stamp = node.attrs.get(STAMP)
    return Variable(
        array,
        path / array.path if array.path else path,
        axis,
        dim,
        {name: along[name] for name in names},
        tuple(keys),
        tuple(
            n for n, each in members.items() if n not in {*names, *dims} and each.path != array.path
        ),
        str(stamp.get("model_id")) if isinstance(stamp, dict) else None,
    )


def _choose(
    group: zarr.Group, members: "dict[str, zarr.Array[Any]]", path: Path, settings: Reading
) -> "zarr.Array[Any]":
    if settings.variable:
        if isinstance(array := group.get(settings.variable), zarr.Array):
            return array
        raise Error(
            f"{path} has no array {settings.variable!r}. {suggestion(settings.variable, members)}"
        )
    matrices = [array for array in members.values() if array.ndim > 1]
    if len(matrices) != 1:
        held = listing(sorted(group.keys())) or "nothing"
        raise Error(f"{path} is a group that holds {held}. Name one array in input.variable.")
    return matrices[0]


def _dims(array: "zarr.Array[Any]") -> tuple[str, ...]:
    names: Any = getattr(array.metadata, "dimension_names", None) or array.attrs.get(
        "_ARRAY_DIMENSIONS"
    )
    return tuple(names) if names and all(names) else ()


def _refuse_packed(array: "zarr.Array[Any]", path: Path) -> None:
    """Reading CF-encoded cells as they are stored would give wrong numbers without a word."""
    attributes: dict[str, Any] = dict(array.attrs)
    if "_ARRAY_DIMENSIONS" in attributes and array.metadata.zarr_format == 2 and array.fill_value:
        attributes["_FillValue"] = array.fill_value
    if isinstance(fill := attributes.get("_FillValue"), str):
        [attributes["_FillValue"]] = struct.unpack("<d", base64.b64decode(fill))
    for name in ("scale_factor", "add_offset", "missing_value", "_FillValue"):
        if name in attributes and not np.isnan(np.asarray(attributes[name], float)).all():
            raise Error(
                f"{path} is packed or masked ({name} is {attributes[name]}), and streampca reads "
                "cells as stored. Write plain floats: dataset.drop_encoding().to_zarr(...)."
            )


def _labels(array: "zarr.Array[Any]", start: int, stop: int) -> "pa.Array":
    import pyarrow as pa

    values = np.asarray(array[start:stop])
    if values.dtype.kind in "OTU":
        return pa.array(values.tolist(), pa.string())
    if " since " in str(array.attrs.get("units")):
        import xarray as xr

        encoded = xr.Variable("sample", values, dict(array.attrs))
        values = xr.coders.CFDatetimeCoder(time_unit="ns").decode(encoded).values
        if values.dtype == object:  # A calendar that NumPy lacks.
            return pa.array([time.isoformat() for time in values], pa.string())
    return pa.array(values.astype(values.dtype.newbyteorder("=")))
