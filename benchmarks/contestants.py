"""Each contestant reads, fits, projects, computes q and t2, writes, and returns the variances."""

from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import grid_peers, sparse_peers
from benchmarks.peer_io import Reader, Writer


def streampca(workload, path, output, memory=None, bucket=None, **more):
    import streampca

    model = output.with_suffix(".pca")
    if bucket:
        path, model, output = (f"{bucket}/{each.name}" for each in (path, model, output))
    job = {
        "input": {"path": path, "feature_weights": "sqrt_coslat" if workload.is_grid else None},
        "pca": {"n_components": workload.components},
        "model": model,
        "output": {"path": output},
        "compute": {"memory": "512MB" if workload.is_grid and not memory else memory},
    }
    return streampca.run(job | more)["component_variances"]


def unmonitored(workload, path, output):
    """With the limits of theory, which need no sample."""
    return streampca(workload, path, output, monitor={"limits": "theory"})


def monitored(workload, path, output):
    """With sampled limits, three causes, both gates and the report's digest, but not its page."""
    from unittest.mock import patch

    monitor = {"max_outlier_rate": 1, "max_missing_rate": 1}
    monitor["contributions"] = 0 if output.suffix == ".npy" else 3  # It has no room for them.
    with patch("streampca.job.results.write_report", lambda page, *_: page.path.touch()):
        page = output.with_suffix(".html")
        page.unlink(missing_ok=True)
        return streampca(workload, path, output, monitor=monitor, report=page)


def reporting(workload, path, output):
    """With the report's page too."""
    page, causes = output.with_suffix(".html"), 0 if output.suffix == ".npy" else 3
    page.unlink(missing_ok=True)
    return streampca(workload, path, output, monitor={"contributions": causes}, report=page)


def parsing(workload, path, output):
    """Arrow's CSV reader alone, on all cores, with the column types given."""
    import pyarrow as pa
    import pyarrow.csv

    kinds = {f"c{j}": pa.float64() for j in range(workload.features)} | {"id": pa.int64()}
    pa.csv.read_csv(path, convert_options=pa.csv.ConvertOptions(column_types=kinds))


def tuned_dask(workload, path, output):
    """scanpy's Dask PCA with one BLAS thread for each task, then one fused task for each block."""
    from scanpy.preprocessing._pca._dask import PCAEighDask

    if workload.density < 1:
        return sparse_peers.tuned_dask(workload, path, output)
    reader = Reader(workload, path)
    with threadpool_limits(1):
        fit = PCAEighDask(workload.components).fit(reader.lazy())
    return _score_in_parallel(reader, output, fit.mean_, fit.components_, fit.explained_variance_)


def sklearn_in_memory(workload, path, output):
    from sklearn.decomposition import PCA

    reader = Reader(workload, path)
    rows, ids = reader.read(0, reader.rows, with_ids=True)
    solver = "covariance_eigh" if reader.rows > workload.features else "randomized"
    fit = PCA(workload.components, svd_solver=solver, random_state=0).fit(rows)
    score = _scorer(reader, output, fit.mean_, fit.components_, fit.explained_variance_)
    with threadpool_limits(1):
        _each_span(reader, lambda a, b: score(a, rows[a:b], None if ids is None else ids[a:b]))
    return fit.explained_variance_


def sklearn_incremental(workload, path, output):
    from sklearn.decomposition import IncrementalPCA

    reader, fit = Reader(workload, path), IncrementalPCA(workload.components)
    for span in reader.spans:
        fit.partial_fit(reader.read(*span)[0])
    return _score_in_parallel(reader, output, fit.mean_, fit.components_, fit.explained_variance_)


def dask_ml(workload, path, output):
    import dask
    from dask_ml.decomposition import PCA

    reader = Reader(workload, path)
    with threadpool_limits(1):
        fit = PCA(workload.components, svd_solver="full").fit(reader.lazy())
        solution = dask.compute(fit.mean_, fit.components_, fit.explained_variance_)
    return _score_in_parallel(reader, output, *solution)


def xeofs(workload, path, output, tuned=True):
    """Tuned, it looks for no gaps and computes once. Otherwise it is as its manual shows."""
    import dask
    import xarray as xr
    import xeofs

    if workload.is_grid:
        return (grid_peers.tuned if tuned else grid_peers.plain)(workload, path, output)
    reader = Reader(workload, path)
    coordinates = {"sample": np.arange(reader.rows), "feature": np.arange(workload.features)}
    rows = xr.DataArray(reader.lazy(), coordinates)
    with threadpool_limits(1):
        eager = {"check_nans": not tuned, "compute": not tuned}
        fit = xeofs.single.EOF(workload.components, random_state=0, **eager)
        fit.fit(rows, "sample")
        lazy = (
            rows.mean("sample"),
            fit.components().transpose("mode", ...),
            fit.explained_variance(),
        )
        solution = [each.values for each in dask.compute(*lazy)]
    return _score_in_parallel(reader, output, *solution)


def _scorer(reader, output, mean, components, variances):
    dtype, writer = reader.workload.dtype, Writer(reader, output)
    mean, components = mean.astype(dtype), np.ascontiguousarray(components, dtype)
    inverses = (1 / variances).astype(dtype)

    def score(start, rows, ids):
        y = np.subtract(rows, mean, out=rows if rows.flags.writeable else None)
        if y.flags.f_contiguous:  # Keep to the reader's layout, as mixing two is slow.
            t = (components @ y.T).T
            y -= (components.T @ t.T).T
        else:
            t = y @ components.T
            y -= t @ components
        q, t2 = np.einsum("ij,ij->i", y, y), np.square(t) @ inverses
        # The limits' values do not affect the time.
        writer.write(start, ids, t, q, t2, (q > len(mean)) | (t2 > 2 * len(inverses)))

    return score


def _score_in_parallel(reader, output, mean, components, variances):
    score = _scorer(reader, output, mean, components, variances)
    with threadpool_limits(1):
        _each_span(reader, lambda a, b: score(a, *reader.read(a, b, with_ids=True)))
    return variances


def _each_span(reader, work):
    import dask

    dask.compute([dask.delayed(work, pure=False)(*span) for span in reader.spans])


def floor(workload, path, output):
    """Decode twice with the fastest reader known, and take the bare products. Writes nothing."""
    reader = Reader(workload, path)
    basis = np.ones((workload.features, workload.components), workload.dtype)
    read = _bare_zstd(reader) if workload.kind == "zarr" else lambda *span: reader.read(*span)[0]

    def tiles(start, stop):
        rows = read(start, stop)
        return (rows[low : low + 4096] for low in range(0, len(rows), 4096))

    if workload.features > 10_000:
        raise ValueError("The floor is that of the covariance route, which wide data does not take")
    with threadpool_limits(1):
        _each_span(reader, lambda *span: sum((tile.T @ tile)[0, 0] for tile in tiles(*span)))
        _each_span(reader, lambda *span: sum((tile @ basis)[0, 0] for tile in tiles(*span)))


def _bare_zstd(reader):
    import threading

    from numcodecs import Zstd

    own, array = threading.local(), reader.array

    def read(start, stop):
        if not hasattr(own, "rows"):
            own.rows = np.empty(array.chunks, array.dtype)
        stored = np.memmap(reader.path / "c" / str(start // array.chunks[0]) / "0", mode="r")
        Zstd().decode(stored, out=own.rows)
        return own.rows[: stop - start]

    return read


CONTESTANTS = {
    "streampca": streampca,
    "tuned-dask": tuned_dask,
    "sklearn": sklearn_in_memory,
    "floor": floor,
    "incremental": sklearn_incremental,
    "dask-ml": dask_ml,
    "xeofs": xeofs,
    "xeofs-plain": partial(xeofs, tuned=False),
    "unmonitored": unmonitored,
    "monitored": monitored,
    "reporting": reporting,
    "parsing": parsing,
}
