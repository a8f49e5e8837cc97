"""Sparse matrices and AnnData, stored and in memory."""

import gc
from pathlib import Path

import anndata
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import streampca
from streampca import PCA, Error
from streampca.job import commands
from streampca.job.job_file import read_job
from streampca.sources.matrices import compressed, transposition
from tests import oracle
from tests.support import read_scores, run, sample, write_anndata

ROWS = sample(300, 40) * (np.random.default_rng(1).random((300, 40)) < 0.1)
OBS = pd.DataFrame(
    {"batch": pd.Categorical(["x", "y", None] * 100), "depth": pd.array([1, None] * 150, "Int64")},
    [f"cell-{i}" for i in range(300)],
)
VAR = pd.DataFrame({"highly_variable": np.arange(40) % 3 > 0}, [f"g{j}" for j in range(40)])
VARIABLE = ROWS[:, VAR.highly_variable]


def cells(layout=sparse.csr_matrix):
    return anndata.AnnData(layout(ROWS), OBS.copy(), VAR.copy())


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_array, sparse.coo_array])
def test_many_stretches_and_bands_leave_nothing_in_scratch(monkeypatch, layout):
    monkeypatch.setattr(compressed, "CELLS_AT_ONCE", 50)
    monkeypatch.setattr(transposition, "_BAND_CELLS", 70)
    sparse.save_npz("in.npz", layout(ROWS))
    Path("scratch").mkdir()
    run("in.npz", 3, "out.npy", compute={"scratch": "scratch"})
    assert_allclose(np.load("out.npy"), oracle.scored(ROWS, 3)[0], atol=1e-10)
    assert_allclose(streampca.load("model.pca").transform("in.npz").compute(), np.load("out.npy"))
    gc.collect()
    assert not list(Path("scratch").iterdir())


def test_repeated_and_unsorted_cells_add_up_and_are_left_as_they_were():
    given = sparse.csr_array((np.uint8([200, 100, 7, 9, 4]), [1, 1, 0, 0, 1], [0, 3, 4, 5]))
    assert_allclose(PCA().fit(given).explained_variance_, oracle.svd([[7, 300], [9, 0], [0, 4]])[0])
    assert_array_equal(given.indices, [1, 1, 0, 0, 1])


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_a_dask_array_of_sparse_blocks(solver):
    lazy = da.from_array(ROWS, (70, 25)).map_blocks(sparse.csr_array)
    scores = PCA(3, solver=solver).fit_transform(lazy)
    assert_allclose(scores.compute(), oracle.scored(ROWS, 3)[0], atol=1e-7)


@pytest.mark.parametrize("path", ["in.h5ad", "in.zarr"])
@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.csc_matrix, np.array])
def test_a_layer_a_mask_and_keys(path, layout):
    write_anndata(path, layout(ROWS * 0), OBS, VAR, {"log": layout(ROWS)})
    reading = {
        "variable": "log",
        "columns": "highly_variable",
        "keys": ["obs_names", "batch", "depth"],
    }
    summary = run(path, 3, "out.parquet", **reading)

    assert summary["feature_columns"] == list(VAR.index[VAR.highly_variable])
    assert_allclose(read_scores("out.parquet")["scores"], oracle.scored(VARIABLE, 3)[0], atol=1e-10)
    written = pd.read_parquet("out.parquet")
    assert list(written.obs_names) == list(OBS.index)
    assert list(written.batch.isna()[:3]) == [False, False, True]
    assert written.depth.sum() == 150


def test_genes_are_matched_by_name():
    run(write_anndata("in.h5ad", sparse.csr_matrix(ROWS), OBS, VAR), 3, "a.npy", exclude=["g1*"])
    job = read_job({"input": "new.h5ad", "model": "model.pca", "output": "b.npy"})
    write_anndata("new.h5ad", sparse.csr_matrix(ROWS[:, ::-1]), OBS, VAR[::-1])
    commands.score(job)
    assert_allclose(np.load("b.npy"), np.load("a.npy"), atol=1e-12)
    write_anndata("new.h5ad", sparse.csr_matrix(ROWS[:, 3:]), OBS, VAR[3:])
    with pytest.raises(Error, match="lacks 2 of the 29 genes that are needed: g0, g2"):
        commands.score(job)


@pytest.mark.filterwarnings("ignore:Variable names are not unique", "ignore:Suffix used")
def test_repeated_gene_names_are_numbered_as_anndata_would():
    data = anndata.AnnData(ROWS[:, :4], var=pd.DataFrame(index=["a", "a-1", "a", "a"]))
    names = PCA(2).fit(data).feature_names_in_
    data.var_names_make_unique()
    assert list(names) == list(data.var_names)


@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.csc_matrix, np.array, "backed"])
def test_results_go_where_scanpy_expects_them(layout):
    if layout == "backed":
        data = anndata.read_h5ad(write_anndata("in.h5ad", sparse.csr_matrix(ROWS), OBS, VAR), "r")
    else:
        data = cells(layout)

    PCA(3, columns=["highly_variable"]).annotate(data)

    variances, components = oracle.svd(VARIABLE)
    assert_allclose(data.obsm["X_pca"], oracle.scored(VARIABLE, 3)[0], atol=1e-10)
    assert_allclose(data.varm["PCs"][VAR.highly_variable], components[:3].T, atol=1e-10)
    assert not data.varm["PCs"][~VAR.highly_variable].any()
    assert_allclose(data.uns["pca"]["variance_ratio"], variances[:3] / variances.sum())
    assert data.uns["pca"]["params"]["mask_var"] == "highly_variable"
    assert_allclose(data.obs.pca_q, oracle.scored(VARIABLE, 3)[1])


@pytest.mark.parametrize(
    ("array", "value", "message"),
    [("indices", 40, "outside its shape"), ("indices", -1, "outside"), ("indptr", 10**6, "rise")],
)
@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.csc_matrix])
def test_damaged_indexes_are_refused(layout, array, value, message):
    with h5py.File(write_anndata("in.h5ad", layout(ROWS[:40])), "r+") as file:
        file["X"][array][5] = value
    with pytest.raises(Error, match=rf"in\.h5ad.*{message}"):
        run("in.h5ad")


@pytest.mark.parametrize(
    ("reading", "message"),
    [
        ({"variable": "counts"}, "no layer 'counts'. Choose from: X"),
        ({"columns": ["highly_varible"]}, "Did you mean 'highly_variable'"),
        ({"row_weights": "dept"}, "Did you mean 'depth'"),
        ({"missing_values": [0], "missing": "mean"}, "cannot hold 0 for sparse data"),
    ],
)
def test_a_setting_that_cannot_work_says_why(reading, message):
    with pytest.raises(Error, match=message):
        run(write_anndata("in.h5ad", sparse.csr_matrix(ROWS), OBS, VAR), **reading)


def test_other_npz_files_are_refused():
    np.savez("in.npz", rows=ROWS)
    with pytest.raises(Error, match="holds the arrays rows"):
        run("in.npz")
    sparse.save_npz("in.npz", sparse.csr_array(ROWS))
    Path("in.npz").write_bytes(Path("in.npz").read_bytes()[:-500])
    with pytest.raises(Error, match="truncated or damaged"):
        run("in.npz")
