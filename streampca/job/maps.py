"""A model as an xarray data set, on the labels of the data that it was fitted on."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import xarray as xr

from streampca.core.clock import Clock
from streampca.core.coordinates import Coordinate
from streampca.core.grid import Field, Grid
from streampca.core.model import Model
from streampca.core.workspace import Array
from streampca.job.layouts import row_variables
from streampca.storage.stamps import MODEL_ID

_DESCRIPTIONS = {
    "components": "principal directions of the scaled features, of unit length",
    "regression": "change in each feature for one standard deviation of the score",
    "mean": "mean that is subtracted",
    "scale": "what each feature is divided by",
}
_COMPONENT, _VARIABLE = "component", "variable"


def to_xarray(model: Model) -> xr.Dataset:
    features, pca = model.recipe.features, model.recipe.pca
    group = (pca.center_by or "").rpartition(".")[2]
    group = group if group not in _taken_names(model) else "group"
    rows = {
        "components": ((_COMPONENT,), model.components),
        "regression": ((_COMPONENT,), model.regressions),
        "mean": ((group,) if group else (), model.offsets[:, 0]),
        "scale": ((), model.scale[None]),
    }
    labels: dict[str, Any] = {_COMPONENT: np.arange(1, model.n_components + 1)}
    arrays = {
        "explained_variance": xr.DataArray(model.variances, dims=_COMPONENT),
        "explained_variance_ratio": xr.DataArray(model.shares, dims=_COMPONENT),
    }
    for name, (dims, values) in rows.items():
        found = (
            _on_grid(name, dims, values, features)
            if isinstance(features, Grid)
            else _plain(name, dims, values, model)
        )
        for key, array in found:
            arrays[key] = array.assign_attrs(long_name=_DESCRIPTIONS[name])
    if group:
        names = model.margins.means.labels
        labels[group] = np.array(
            names, int if all(n.isdecimal() and str(int(n)) == n for n in names) else object
        )
    limits = {"limits": model.limits.kind, "q_limit": model.limits.q, "t2_limit": model.limits.t2}
    dataset = xr.Dataset(
        arrays, labels, {MODEL_ID: model.id, "rows": model.margins.count, **limits}
    )
    return dataset.isel({group: np.argsort(labels[group])}) if group else dataset


def labels_of(coordinates: Iterable[Coordinate]) -> dict[str, xr.Variable]:
    variables = {c.name: xr.Variable(c.dims, c.values, c.attributes) for c in coordinates}
    decode = xr.coders.CFDatetimeCoder().decode
    return {name: decode(v).load() if Clock.of(v.attrs) else v for name, v in variables.items()}


def _plain(
    name: str, dims: tuple[str, ...], values: Array, model: Model
) -> Iterator[tuple[str, xr.DataArray]]:
    [layout] = row_variables(model.recipe.features, values.dtype)
    cells = values.reshape(*values.shape[: len(dims)], *layout.shape)
    yield name, xr.DataArray(cells, labels_of(layout.coordinates), (*dims, *layout.dims))


def _on_grid(
    name: str, dims: tuple[str, ...], values: Array, grid: Grid
) -> Iterator[tuple[str, xr.DataArray]]:
    """Variables on the same dimensions are stacked. Others each get their name as a suffix."""

    def labelled(field: Field, cells: Array) -> xr.DataArray:
        has_units = name != "components" and "units" in field.attributes
        return xr.DataArray(
            cells if dims else cells[0],
            labels_of(field.coordinates.values()),
            (*dims, *field.dims),
            attrs={"units": field.attributes["units"]} if has_units else {},
        )

    fields = grid.fields
    maps = list(map(labelled, fields, grid.maps(values)))
    if len(maps) == 1:
        yield name, maps[0]
    elif all(field.dims == fields[0].dims for field in fields):
        stacked = xr.concat(
            maps, _VARIABLE, coords="minimal", compat="override", combine_attrs="drop_conflicts"
        )
        units = [str(field.attributes.get("units", "")) for field in fields]
        stacked = stacked.assign_coords(
            {_VARIABLE: [f.name for f in fields], "variable_units": (_VARIABLE, units)}
        )
        yield name, stacked.transpose(*dims, ...)
    else:
        for field, own in zip(fields, maps, strict=True):
            yield f"{name}_{field.name.replace('/', '_')}", own


def _taken_names(model: Model) -> set[str]:
    features = model.recipe.features
    fields = features.fields if isinstance(features, Grid) else ()
    own = {name for field in fields for name in (*field.dims, *field.coordinates)}
    return own | {_COMPONENT, _VARIABLE, "feature", *_DESCRIPTIONS}
