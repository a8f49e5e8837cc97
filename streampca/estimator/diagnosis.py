"""From a matrix of results to the data set that `diagnose` returns."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from streampca.core.model import Model
from streampca.core.schema import Features
from streampca.core.workspace import Array


def dataset(model: Model, columns: Any, index: Any) -> xr.Dataset:
    """The columns are the scores, any causes, their shares, and then q, t2 and outlier."""
    if not isinstance(columns, xr.DataArray):
        if np.isnan(columns.shape[0]):  # xarray needs lengths, and only reading can give them.
            columns.compute_chunk_sizes()
        labels = {} if index is None else {"sample": index.to_flat_index().to_numpy()}
        columns = xr.DataArray(columns, labels, ("sample", "component"))
    d = model.n_components
    variables = {
        "scores": columns[..., :d].assign_coords(component=np.arange(1, d + 1)),
        "q": columns[..., -3],
        "t2": columns[..., -2],
        "outlier": columns[..., -1] > 0,
    }
    causes, named = (columns.shape[-1] - d - 3) // 2, partial(_named, model.recipe.features)
    for k in range(causes):
        names = xr.apply_ufunc(
            named, columns[..., d + k], dask="parallelized", output_dtypes=[object]
        )
        variables |= {f"cause{k + 1}": names, f"cause{k + 1}_share": columns[..., d + causes + k]}
    limits = {"limits": model.limits.kind, "q_limit": model.limits.q, "t2_limit": model.limits.t2}
    return xr.Dataset(variables, attrs={"model_id": model.id, **limits})


def _named(features: Features, numbers: Array) -> Array:
    present, codes = np.unique(np.nan_to_num(numbers, nan=-1).astype(int), return_inverse=True)
    names = np.array([features.name(j) if j >= 0 else "" for j in present.tolist()], object)
    return np.asarray(names[codes])
