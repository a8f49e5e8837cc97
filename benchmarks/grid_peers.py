"""xeofs on a climate archive: as its manual shows, and tuned to read it as seldom as it can."""

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.peer_io import open_archive


def plain(workload, path, output):
    """xeofs finds the mask and the weights itself. The rest is as below."""
    import xeofs

    with threadpool_limits(1):
        field = open_archive(path, workload.block)
        fit = xeofs.single.EOF(workload.components, use_coslat=True, random_state=0)
        fit.fit(field, "time")
        weights = np.sqrt(np.cos(np.radians(field.lat))).astype(field.dtype)
        return _written(fit, field * weights, output)


def tuned(workload, path, output):
    with threadpool_limits(1):
        return _tuned(workload, open_archive(path, workload.block), output)


def _tuned(workload, field, output):
    import xeofs

    # Finding the mask from one step spares xeofs its own pass to look for gaps.
    cells = field.stack(cell=("lat", "lon"))
    cells = cells.isel(cell=np.flatnonzero(cells[0].notnull().values))
    weights = np.sqrt(np.cos(np.radians(cells.lat.values))).astype(field.dtype)
    rows = cells.drop_vars(["cell", "lat", "lon"]).assign_coords(cell=np.arange(len(weights)))
    rows = rows * weights
    fit = xeofs.single.EOF(workload.components, check_nans=False, compute=False, random_state=0)
    fit.fit(rows, "time")
    return _written(fit, rows, output)


def _written(fit, rows, output):
    import dask
    import xarray as xr

    energy = ((rows - rows.mean("time")) ** 2).sum(set(rows.dims) - {"time"})
    scores, variances, energy, _ = dask.compute(
        fit.scores(normalized=False), fit.explained_variance(), energy, fit.components()
    )
    q, t2 = energy - (scores**2).sum("mode"), (scores**2 / variances).sum("mode")
    results = xr.Dataset({"scores": scores, "q": q, "t2": t2, "outlier": q > t2}).drop_attrs()
    if output.suffix == ".nc":
        results.to_netcdf(output)
    else:
        results.to_zarr(output, consolidated=False)
    return variances.values
