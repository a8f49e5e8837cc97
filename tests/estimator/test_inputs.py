"""Every kind of X gives the same model and scores, lazily if it is lazy."""

import dask.array as da
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from streampca import PCA, Error
from streampca.execution import launching
from tests import oracle
from tests.support import A_SHARES, A, columns, sample, write_npy, write_table, write_text

ROWS = sample(20_000, 4)
TABLE = columns(ROWS, id=np.arange(20_000), name=["a"] * 20_000)
SCORES, Q, T2 = oracle.scored(ROWS, 2)


def joined(blocks):
    return np.concatenate(list(blocks))


def computed(lazy):
    return np.asarray(lazy.compute())


def eager(values):
    assert type(values) is np.ndarray
    return values


# How to make X, and how to get at what `transform` returns for it.
KINDS = {
    "numpy": (lambda: ROWS, eager),
    "numpy by column": (lambda: np.asfortranarray(ROWS), eager),
    "numpy strided": (lambda: np.repeat(ROWS, 2, axis=1)[:, ::2], eager),
    "memory map": (lambda: np.load(write_npy("in.npy", ROWS), "r"), eager),
    "lists": (ROWS.tolist, eager),
    "pandas": (lambda: pd.DataFrame(TABLE), eager),
    "pandas unnamed": (lambda: pd.DataFrame(ROWS), eager),
    "pandas nullable": (lambda: pd.DataFrame(TABLE).convert_dtypes(), eager),
    "pandas embeddings": (lambda: pd.DataFrame({"e": list(ROWS)}), eager),
    "polars": (lambda: pl.DataFrame(TABLE), eager),
    "polars embeddings": (lambda: pl.DataFrame({"e": ROWS}), eager),
    "arrow": (lambda: pa.Table.from_batches(pa.table(TABLE).to_batches(777)), eager),
    "arrow batch": (lambda: pa.record_batch(TABLE), eager),
    "xarray": (lambda: xr.DataArray(ROWS.T, dims=("x", "time")), np.asarray),
    "parquet path": (lambda: write_table("in.parquet", TABLE, row_group_size=5_000), computed),
    "csv path": (lambda: write_text("in.csv", ROWS), computed),
    "paths": (
        lambda: [write_npy(f"{i}.npy", p) for i, p in enumerate(np.split(ROWS, 2))],
        computed,
    ),
    "zarr": (lambda: zarr.create_array("in.zarr", data=ROWS, overwrite=True), computed),
    "zarr in memory": (lambda: zarr.create_array({}, data=ROWS, chunks=(3_000, 3)), computed),
    "dask array": (lambda: da.from_array(ROWS, (3_000, 3)), computed),
    "dask array of unknown length": (
        lambda: da.from_array(ROWS, (3_000, 4))[da.ones(20_000, chunks=3_000) > 0],
        computed,
    ),
    "dask table": (lambda: dd.from_pandas(pd.DataFrame(TABLE), 3), computed),
    "polars lazy": (lambda: pl.LazyFrame(TABLE), lambda lazy: lazy.collect().to_numpy()),
    "arrow reader": (lambda: pa.table(TABLE).to_reader(6_000), joined),
    "arrow dataset": (lambda: pa.dataset.dataset(write_table("in.parquet", TABLE)), joined),
    "iterator": (lambda: iter(np.split(ROWS, [0, 1, 9_000])), joined),
    "iterator of tables": (
        lambda: (pd.DataFrame(TABLE)[i : i + 7_000] for i in (0, 7_000, 14_000)),
        joined,
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_gives_the_svds_results(small_tasks, kind):
    make, collect = KINDS[kind]
    pca = PCA(2).fit(make())

    assert_allclose(pca.explained_variance_, oracle.svd(ROWS)[0][:2], rtol=1e-10)
    assert_allclose(collect(pca.transform(make())), SCORES, atol=1e-9)
    found = pca.diagnose(make())
    found = found if isinstance(found, xr.Dataset) else xr.concat(list(found), "sample")
    assert_allclose(found.q, Q, rtol=1e-7)
    assert_array_equal(found.outlier, (pca.q_limit_ < Q) | (pca.t2_limit_ < T2))
    assert_allclose(pca.score(make()), PCA(2).fit(ROWS).score(ROWS))


def test_a_lazy_integer_array_declares_what_it_computes():
    lazy = da.from_array((ROWS * 100).astype(np.int64), (5_000, 4))
    pca = PCA().fit(lazy)
    scores = pca.transform(lazy)
    assert scores.dtype == scores.compute().dtype == np.float64
    assert_allclose(pca.inverse_transform(scores).compute(), lazy, atol=1e-9)


def test_a_dask_table_is_fitted_without_a_counting_pass():
    computed = []

    def part(start):
        computed.append(start)
        return pd.DataFrame(columns(A[start : start + 2]))

    table = dd.from_map(part, [0, 2, 4], meta=pd.DataFrame(columns(A[:0])))
    assert_allclose(PCA().fit(table).explained_variance_ratio_, A_SHARES, atol=5e-9)
    assert sorted(computed) == [0, 2, 4]


def test_an_active_client_is_used():
    with launching.local_cluster(1) as local, distributed.Client(local) as client:
        for X in (da.from_array(ROWS, (5_000, 4)), write_npy("in.npy", ROWS)):
            with distributed.get_task_stream(client) as stream:
                assert_allclose(PCA(2).fit(X).transform(ROWS), SCORES, atol=1e-9)
            assert stream.data


def test_columns_are_matched_by_name():
    frame = pd.DataFrame(TABLE, index=np.arange(20_000) + 5)
    pca = PCA(2).fit(frame)
    assert list(pca.feature_names_in_) == ["c0", "c1", "c2", "c3"]
    assert_allclose(pca.transform(frame[["c2", "c0", "c3", "c1"]]), SCORES, atol=1e-9)
    assert pca.diagnose(frame).sample[0] == 5
    with pytest.raises(Error, match="lacks 'c1'"):
        pca.transform(frame.drop(columns="c1"))


def test_groups_return_to_their_own_means():
    sites = np.arange(20_000) % 2
    rows = ROWS + 50 * sites[:, None]
    pca = PCA(center_by="site")
    scores = pca.fit_transform(pd.DataFrame(columns(rows, site=sites)))
    assert_allclose(pca.inverse_transform(scores, groups=sites), rows, atol=1e-9)
    with pytest.raises(Error, match="groups"):
        pca.inverse_transform(scores)
    with pytest.raises(Error, match="needs a column 'site'"):
        pca.transform(rows)


def test_the_input_is_never_changed():
    rows = ROWS.copy()
    rows[3] = [-200, np.nan, 0, 0]
    before = rows.copy()
    PCA(2, missing="mean", missing_values=[-200]).fit_transform(rows)
    assert_array_equal(rows, before)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (lambda: iter([]), "no blocks"),
        (lambda: iter([ROWS, ROWS[:, :3]]), "In block 1 .* has 3 features"),
        (lambda: iter([ROWS, ROWS * np.nan]), "In block 1 .* missing"),
        (
            lambda: pd.DataFrame({"a": [1.0, "oops", 2.0], "b": [1, 2, 3]}),
            "mixes kinds of value.*oops",
        ),
        (lambda: pd.DataFrame({"a": ["1.5", "oops", "2"], "b": [1, 2, 3]}), "'a' .* as text.*oops"),
        (lambda: pl.DataFrame({"a": ["1.5", "3", "2"], "b": [1, 2, 3]}), "'a' .* as text"),
        (lambda: np.ma.masked_greater(ROWS, 9), "missing"),
        (lambda: da.ones((4, 3, 2)), "Reshape it"),
    ],
)
def test_bad_input_is_explained(X, message):
    with pytest.raises(Error, match=message):
        PCA().fit(X())


def test_an_iterator_cannot_be_fitted_and_transformed_at_once():
    with pytest.raises(Error, match="only once"):
        PCA().fit_transform(iter([ROWS]))
