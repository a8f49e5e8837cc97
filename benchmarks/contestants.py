"""Each contestant reads, fits, projects, computes q and t2, writes, and returns the variances."""

import io
import json
import sys
from collections import deque
from contextlib import redirect_stdout, suppress
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import grid_peers, sparse_peers
from benchmarks.floor import floor
from benchmarks.peer_io import Reader, Writer


def streampca(workload, path, output, memory=None, bucket=None, **more):
    import streampca

    if workload.front in ("array", "blocks"):
        return _estimate(streampca.PCA(workload.components), workload, path)
    model = output.with_suffix(".pca")
    if bucket:
        path, model, output = (f"{bucket}/{each.name}" for each in (path, model, output))
    job = {
        "input": workload.input(path),
        "pca": {"n_components": workload.components, "standardize": workload.standardize},
        "monitor": {"contributions": workload.causes},
        "model": str(model),
        "output": {"path": str(output)},
        "compute": {
            "memory": "512MB" if workload.name.endswith("archive") and not memory else memory
        },
    } | more
    if workload.front == "command":
        from streampca.cli import main

        (file := output.with_suffix(".yaml")).write_text(json.dumps(job))
        sys.argv = ["streampca", "run", "-c", str(file), "--json"]
        with redirect_stdout(io.StringIO()) as printed, suppress(SystemExit):
            main()
        return json.loads(printed.getvalue())
    return streampca.run(job)


def _estimate(pca, workload, path):
    """Fit and transform rows that are in memory, whole or as a stream of blocks."""
    rows = workload.held(path)
    blocks = [rows[low : low + workload.block] for low in range(0, len(rows), workload.block)]
    if workload.front == "array":
        pca.fit(rows).transform(rows)
        return pca.explained_variance_
    if type(pca).__name__ == "IncrementalPCA":
        deque(map(pca.partial_fit, blocks), 0)
    else:
        pca.fit(iter(blocks))
    deque(map(pca.transform, blocks), 0)
    return pca.explained_variance_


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
    if workload.standardize or workload.weighted or workload.gaps:
        return _tuned_by_hand(reader, output)
    with threadpool_limits(1):
        fit = PCAEighDask(workload.components).fit(reader.lazy())
    return _score_in_parallel(reader, output, fit.mean_, fit.components_, fit.explained_variance_)


def _tuned_by_hand(reader, output):
    """scanpy's method, with the standardizing, weights and filling of gaps that it lacks."""
    workload, fill = reader.workload, None

    def sums(start, stop):
        rows, weight = reader.read(start, stop)[0], stop - start
        if workload.gaps:
            rows = np.where(np.isnan(rows), fill, rows)
        if not workload.weighted:
            return weight, rows.sum(axis=0, dtype=float), (rows.T @ rows).astype(float)
        weights = reader.weights(start, stop)
        rooted = rows * np.sqrt(weights)[:, None]
        return weights.sum(), weights @ rows, rooted.T @ rooted

    def seen(start, stop):
        present = ~np.isnan(rows := reader.read(start, stop)[0])
        return np.array([rows.sum(axis=0, where=present), present.sum(axis=0)])

    with threadpool_limits(1):
        if workload.gaps:
            fill = np.divide(*sum(_each_span(reader, seen)))
        weight, total, squares = map(sum, zip(*_each_span(reader, sums), strict=True))
    covariance = (squares - np.outer(total, total) / weight) / (weight - 1)
    scale = np.sqrt(covariance.diagonal()) if workload.standardize else np.ones(len(total))
    values, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
    kept = slice(-1, -1 - workload.components, -1)
    return _score_in_parallel(reader, output, total / weight, vectors.T[kept], values[kept], scale)


def sklearn_in_memory(workload, path, output, bucket=None):
    from sklearn.decomposition import PCA

    if workload.density < 1:
        return sparse_peers.sklearn_in_memory(workload, path, output)
    if workload.front == "array":
        return _estimate(PCA(workload.components, svd_solver="covariance_eigh"), workload, path)
    if bucket:
        from upath import UPath

        path, output = (
            UPath(f"{bucket}/peer-{output.name}" if each is output else f"{bucket}/{each.name}")
            for each in (path, output)
        )
    reader = Reader(workload, path)
    rows, ids = reader.read(0, reader.rows, with_ids=True)
    solver = "covariance_eigh" if workload.features < 5_000 else "randomized"
    fit = PCA(workload.components, svd_solver=solver, random_state=0).fit(rows)
    score = _scorer(reader, output, fit.mean_, fit.components_, fit.explained_variance_)
    with threadpool_limits(1):
        _each_span(reader, lambda a, b: score(a, rows[a:b], None if ids is None else ids[a:b]))
    return fit.explained_variance_


def sklearn_incremental(workload, path, output):
    from sklearn.decomposition import IncrementalPCA

    if workload.front == "blocks":
        return _estimate(IncrementalPCA(workload.components), workload, path)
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


def _scorer(reader, output, mean, components, variances, scale=None):
    workload, writer = reader.workload, Writer(reader, output)
    dtype = workload.float_dtype
    mean, components = mean.astype(dtype), np.ascontiguousarray(components, dtype)
    inverses = (1 / variances).astype(dtype)

    def score(start, rows, ids):
        y = np.subtract(rows, mean, out=rows if rows.flags.writeable else None)
        if workload.gaps:
            np.copyto(y, 0, where=np.isnan(y))
        if workload.standardize:
            y *= (1 / scale).astype(dtype)
        if y.flags.f_contiguous:  # Keep to the reader's layout, as mixing two is slow.
            t = (components @ y.T).T
            y -= (components.T @ t.T).T
        else:
            t = y @ components.T
            y -= t @ components
        q, t2 = np.einsum("ij,ij->i", y, y), np.square(t) @ inverses
        # The limits' values do not affect the time.
        writer.write(
            start,
            ids,
            t,
            q,
            t2,
            (q > len(mean)) | (t2 > 2 * len(inverses)),
            **_causes(y, q, workload.causes),
        )

    return score


def _causes(residuals, q, count):
    """The columns that name the largest residuals of one row in fifty, as the limits would flag."""
    if not count:
        return {}
    import pyarrow as pa

    flagged = q > np.partition(q, -(len(q) // 50) - 1)[-(len(q) // 50) - 1]
    shares = np.square(residuals[flagged]) / q[flagged, None]
    worst = np.argsort(-shares, axis=1)[:, :count]
    names = pa.array([f"c{j}" for j in range(residuals.shape[1])])
    places, columns = pa.array(flagged.cumsum() - 1, mask=~flagged), {}
    for k, own in enumerate(worst.T):
        columns[f"cause{k + 1}"] = names.take(own).take(places)
        columns[f"cause{k + 1}_share"] = pa.array(shares[np.arange(len(own)), own]).take(places)
    return columns


def _score_in_parallel(reader, output, mean, components, variances, scale=None):
    score = _scorer(reader, output, mean, components, variances, scale)
    with threadpool_limits(1):
        _each_span(reader, lambda a, b: score(a, *reader.read(a, b, with_ids=True)))
    return variances


def _each_span(reader, work):
    import dask

    return dask.compute(*(dask.delayed(work, pure=False)(*span) for span in reader.spans))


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
