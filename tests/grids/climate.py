"""Made-up climate data, and its EOFs by plain xarray and an SVD."""

from pathlib import Path

import numpy as np
import xarray as xr

from tests import oracle

LATITUDES, LONGITUDES = np.linspace(90, -90, 7), np.arange(0.0, 360, 45)


def field(n=60, seed=0, calendar="standard", name="sst", units="K", land=True, freq="MS"):
    random = np.random.default_rng(seed)
    patterns = random.normal(size=(6, 7, 8)) * np.geomspace(4, 1, 6)[:, None, None]
    values = np.tensordot(random.normal(size=(n, 6)), patterns, 1) + random.normal(size=(n, 7, 8))
    values += 280 + 5 * np.sin(np.arange(n) * np.pi / 6)[:, None, None] * patterns[0]
    if land:
        values[:, 2:4, 1:3] = np.nan
    time = xr.date_range("2000-01-01", periods=n, freq=freq, calendar=calendar)
    coordinates = {
        "time": time,
        "lat": ("lat", LATITUDES, {"units": "degrees_north"}),
        "lon": ("lon", LONGITUDES, {"units": "degrees_east"}),
    }
    attributes = {"units": units, "long_name": f"{name} at the surface"}
    return xr.DataArray(values, coordinates, ("time", "lat", "lon"), name, attributes)


def matrix(*arrays, samples=("time",)):
    """The cells that are not always missing, side by side."""
    parts = []
    for array in arrays:
        values = array.transpose(*samples, ...).values
        rows = values.reshape(np.prod(values.shape[: len(samples)]), -1)
        parts.append(rows[:, ~np.isnan(rows).all(axis=0)])
    return np.hstack(parts)


def variances(*arrays, d=3, **how):
    return oracle.svd(matrix(*arrays, **how))[0][:d]


def write(data, path, **options):
    if str(path).endswith(".zarr"):
        data.to_zarr(path, consolidated=False, **options)
    else:
        data.to_netcdf(path, **options)
    return str(path)


def read(path):
    return xr.open_zarr(path).load() if path.endswith(".zarr") else xr.load_dataset(path)


def by_year(data, pattern="in/{}.nc", **options):
    """Each file counts time from its own first day, as archives do."""
    Path(pattern).parent.mkdir(exist_ok=True)
    for year, part in data.groupby("time.year"):
        write(part, pattern.format(year), **options)
    return str(Path(pattern).parent)
