"""Times the estimator on one kind of X, in a process of its own."""

import json
import sys
import tempfile
import timeit
from collections.abc import Iterator
from importlib import import_module as library
from pathlib import Path

import numpy as np

from benchmarks.trial import resident

_BLOCK = 32_768


def _named(rows):
    return {f"c{j}": np.ascontiguousarray(column) for j, column in enumerate(rows.T)}


def _pandas(rows):
    return library("pandas").DataFrame(_named(rows))


def _saved(rows, folder):
    np.save(path := folder / f"{len(rows)}.npy", rows)
    return path


def _zarr(rows, folder):
    chunks = min(_BLOCK, len(rows)), rows.shape[1]
    return library("zarr").create_array(folder / f"{len(rows)}.zarr", data=rows, chunks=chunks)


KINDS = {
    "scikit-learn, NumPy": lambda rows, _: rows,
    "NumPy": lambda rows, _: rows,
    "pandas": lambda rows, _: _pandas(rows),
    "Polars": lambda rows, _: library("polars").DataFrame(_named(rows)),
    "Arrow": lambda rows, _: library("pyarrow").table(_named(rows)),
    "iterator": lambda rows, _: [rows[i : i + _BLOCK] for i in range(0, len(rows), _BLOCK)],
    "Dask array": lambda rows, _: library("dask.array").from_array(rows, (_BLOCK, -1), name=False),
    "Dask table": lambda rows, _: library("dask.dataframe").from_pandas(
        _pandas(rows), chunksize=_BLOCK
    ),
    "Zarr array": _zarr,
    "path": _saved,
}


def _best(work, number=1):
    return min(timeit.repeat(work, number=number, repeat=5)) / number


def _finished(scores):
    if isinstance(scores, Iterator):
        return list(scores)
    return scores.compute() if hasattr(scores, "compute") else scores


def _measure(kind, path):
    if kind.startswith("scikit-learn"):
        pca = library("sklearn.decomposition").PCA(16, svd_solver="covariance_eigh")
    else:
        pca = library("streampca").PCA(16, memory="512MB")
    rows = np.load(path)
    with tempfile.TemporaryDirectory() as folder:
        parts = rows[:1_000, :20].copy(), rows[:1, :20].copy(), rows
        small, one, large = (KINDS[kind](part, Path(folder)) for part in parts)
        fresh = iter if kind == "iterator" else lambda X: X

        times = [_best(lambda: pca.fit(fresh(small)), 10)]
        times.append(_best(lambda: _finished(pca.transform(fresh(one))), 50))
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before = resident("VmRSS")
        times.append(_best(lambda: pca.fit(fresh(large))))
        added = resident() - before
        times.append(_best(lambda: _finished(pca.transform(fresh(large)))))
    return [*times, added]


if __name__ == "__main__":
    print(json.dumps(_measure(*json.loads(sys.argv[1]))))
