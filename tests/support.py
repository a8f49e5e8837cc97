"""Making inputs, running jobs, and reading outputs as users would."""

import subprocess
import sys
import warnings
from functools import reduce
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import xarray as xr

import streampca
from streampca.core.accumulate import Accumulator
from streampca.core.batch import Batch
from streampca.core.model import Model, Recipe
from streampca.core.moments import Moments
from streampca.core.precision import Imprecise, first_precision
from streampca.core.schema import Features, result_dtype
from streampca.core.workspace import Workspace
from streampca.settings import Limiting, Pca, Reading

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "streampca"]

# Six rows whose variance shares are known.
A = np.array([[-1, -1], [-2, -1], [-3, -2], [1, 1], [2, 1], [3, 2]], float)
A_SHARES = [0.99244289, 0.00755711]


def sample(n, m, seed=0, dtype=np.float64, offset=3.0):
    """Rows whose variances are well apart, so that their components are well defined."""
    random = np.random.default_rng(seed)
    rotation = np.linalg.qr(random.normal(size=(m, m)))[0]
    return (random.normal(size=(n, m)) * np.geomspace(3, 1, m) @ rotation + offset).astype(dtype)


def moments_of(rows, dtype=np.float64):
    accumulator = Accumulator(rows.shape[1], dtype, Workspace())
    accumulator.add(Batch(rows))
    return accumulator.moments()


def model_of(rows, cuts=(), confidence=0.99, **pca):
    """Fit in memory as a job would: in the rows' own precision, then in float64 if need be."""
    features = Features.unnamed(rows.shape[1:])
    recipe = Recipe(features, Reading(), Pca(**pca), Limiting(confidence=confidence))

    def solved(dtype):
        parts = (moments_of(block, dtype) for block in np.split(rows, cuts))
        return Model.solved(recipe, reduce(Moments.merge, parts))

    try:
        return solved(first_precision(result_dtype(rows.dtype), len(features), recipe.pca))
    except Imprecise:
        return solved(np.float64)


def columns(rows, **others):
    return {**others, **{f"c{j}": column for j, column in enumerate(np.asarray(rows).T)}}


def write_table(path, table, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(table), path, **options)
    return str(path)


def write_text(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, rows, "%.17g", ",", header=",".join(columns(rows)), comments="")
    return str(path)


def write_npy(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.save(path, rows)
    return str(path)


def write_anndata(path, matrix, obs=None, var=None, layers=None, **options):
    import anndata

    data = anndata.AnnData(matrix, obs, var, layers=layers)
    with warnings.catch_warnings():  # It speaks of its own future defaults.
        warnings.simplefilter("ignore")
        data.write_zarr(path) if path.endswith(".zarr") else data.write_h5ad(path, **options)
    return path


def run(path, d=2, output=None, model="model.pca", pca=None, compute=None, **reading):
    job = {"input": {"path": path, **reading}, "pca": {"n_components": d, **(pca or {})}}
    return streampca.run(job | {"model": model, "output": {"path": output}, "compute": compute})


def fitted(path, d=2, **settings):
    run(path, d, **settings)
    return streampca.load("model.pca")


def read_scores(path):
    """Return an output's variables, with its scores as one matrix."""
    if path.endswith(".npy"):
        return {"scores": np.load(path)}
    if path.endswith(".zarr"):
        return {name: each.values for name, each in xr.open_zarr(path).variables.items()}
    if path.endswith(".nc"):
        return {name: each.values for name, each in xr.load_dataset(path).variables.items()}
    table = pyarrow.csv.read_csv(path) if path.endswith(".csv") else pq.read_table(path)
    found = {name: table[name].to_numpy() for name in table.column_names}
    return found | {"scores": np.column_stack([found[n] for n in found if n.startswith("pc")])}


def shell(*arguments, **options):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, **options)


def contents(folder="."):
    """Every file below a folder, hidden ones too, with its bytes."""
    files = (path for path in sorted(Path(folder).rglob("*")) if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}
