"""scanpy's and scikit-learn's PCA on a sparse .h5ad, then scoring that keeps the rows sparse."""

from types import SimpleNamespace

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.peer_io import Writer


def tuned_dask(workload, path, output):
    import dask
    import h5py
    from anndata.experimental import read_elem_lazy
    from scanpy.preprocessing._pca._dask import PCAEighDask

    with h5py.File(path) as file, threadpool_limits(1):
        rows = read_elem_lazy(file["X"], chunks=(workload.block, -1))
        fit = PCAEighDask(workload.components).fit(rows)
        score = _scorer(workload, file, rows.shape[0], fit, output)
        starts = range(0, rows.shape[0], workload.block)
        dask.compute(list(map(dask.delayed(score), starts, rows.to_delayed().ravel())))
    return fit.explained_variance_


def sklearn_in_memory(workload, path, output):
    import h5py
    from anndata.io import read_elem
    from sklearn.decomposition import PCA

    with h5py.File(path) as file:
        rows = read_elem(file["X"])
        fit = PCA(workload.components, svd_solver="covariance_eigh").fit(rows)
        score = _scorer(workload, file, rows.shape[0], fit, output)
        for start in range(0, rows.shape[0], workload.block):
            score(start, rows[start : start + workload.block])
    return fit.explained_variance_


def _scorer(workload, file, n_rows, fit, output):
    import h5py

    writer = Writer(SimpleNamespace(workload=workload, rows=n_rows), output)
    basis, mean = np.ascontiguousarray(fit.components_.T, "f4"), fit.mean_.astype("f4")
    inverses, origin = (1 / fit.explained_variance_).astype("f4"), mean @ basis

    def score(start, x):
        t, squares = x @ basis - origin, x.copy()
        squares.data *= squares.data - 2 * mean[x.indices]
        q = np.ravel(squares.sum(axis=1)) + mean @ mean - np.einsum("ij,ij->i", t, t)
        t2 = np.square(t) @ inverses
        names = file["obs/_index"]
        names = (names["values"] if isinstance(names, h5py.Group) else names).asstr()
        writer.write(start, names[start : start + len(t)], t, q, t2, q > t2)

    return score
