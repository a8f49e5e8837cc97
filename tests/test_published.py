"""Public data sets give their published figures."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose

import streampca
from tests import oracle
from tests.support import fitted, read_scores, run


@pytest.fixture(params=["as it is", "parquet", "zarr"])
def converted(request, public_data):
    def convert(name, **options):
        if request.param == "as it is":
            return public_data / name
        table = pd.read_csv(public_data / name, **options)
        if request.param == "parquet":
            table.to_parquet("in.parquet")
        else:
            numbers = table.drop(columns="Unnamed: 0", errors="ignore").select_dtypes("number")
            zarr.create_array(
                "in.zarr", data=numbers.to_numpy(float), chunks=(7, 3), overwrite=True
            )
        return f"in.{request.param}"

    return convert


@pytest.mark.parametrize(
    ("name", "standardize", "deviations"),
    [
        ("USArrests", True, [1.5748783, 0.9948694, 0.5971291, 0.4164494]),
        ("USArrests", False, [83.7324, 14.212402, 6.489426, 2.48279]),
        ("iris", False, [2.0562689, 0.4926162, 0.2796596, 0.1543862]),
    ],
)
def test_r_prcomp(converted, name, standardize, deviations):
    pca = fitted(converted(f"tables/{name}.csv"), 4, pca={"standardize": standardize})
    assert_allclose(np.sqrt(pca.explained_variance_), deviations, rtol=0, atol=5e-7)


@pytest.mark.parametrize(
    ("name", "mean", "deviation", "allowed"),
    [
        ("NumAcc1", 10000002, 1, 1e-15),
        # Reading these decimals as float64 already moves the deviation this much.
        ("NumAcc3", 1000000.2, 0.1, 4e-10),
        ("NumAcc4", 10000000.2, 0.1, 6e-9),
        ("Michelso", 299.8524, 0.0790105478190518, 1e-13),
    ],
)
def test_nist_univariate(converted, name, mean, deviation, allowed):
    pca = fitted(converted(f"nist/{name}.csv"), 1)
    assert_allclose(pca.mean_, mean, rtol=1e-15)
    assert_allclose(np.sqrt(pca.explained_variance_), deviation, rtol=allowed)


def test_nist_longley(converted):
    pca = fitted(converted("nist/Longley.csv"), 7)
    covariance = pca.components_.T * pca.explained_variance_ @ pca.components_
    slopes = np.linalg.solve(covariance[1:, 1:], covariance[1:, 0])
    assert_allclose(slopes[0], 15.0618722713733, rtol=1e-9)


def test_pls_toolbox_limits(converted):
    path = converted("tables/People.csv", sep=";", decimal=",")
    q = [13.98208375, 8.91523789, 4.86682122, 1.81125667, 0.9818872]
    t2 = [4.1596151, 6.8527143, 9.40913034, 12.01947857, 14.76453307]
    for d in range(1, 6):
        pca = {"n_components": d, "standardize": True}
        monitor = {"confidence": 0.95, "limits": "theory"}
        summary = streampca.run({"input": path, "pca": pca, "monitor": monitor})
        assert_allclose([summary["q_limit"], summary["t2_limit"]], [q[d - 1], t2[d - 1]], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "exclude", "shape", "variances"),
    [
        ("decathlon", ["Rank", "Points"], (41, 10), [3.2719055, 1.7371310, 1.4049167, 1.0568504]),
        ("factominer_wine", [], (21, 29), [15.049891, 5.471810, 2.017153]),
    ],
)
def test_factominer(public_data, name, exclude, shape, variances):
    summary = run(
        public_data / f"tables/{name}.csv",
        len(variances),
        exclude=exclude,
        pca={"standardize": True},
    )
    assert (summary["rows"], summary["features"]) == shape
    assert_allclose(summary["component_variances"], variances, rtol=0, atol=5e-7)


@pytest.mark.parametrize(
    ("name", "options", "rows", "gaps"),
    [
        (
            "AirQualityUCI_semicolon.csv",
            {"sep": ";", "decimal": ",", "na_values": [-200]},
            9_357,
            None,
        ),
        ("winequality-red.csv", {"sep": ";"}, 1_599, 0),
        ("breast-cancer-wisconsin.data", {"header": None, "na_values": "?"}, 699, 16),
        ("auto_imports.csv", {"header": None, "na_values": "?"}, 201, 49),
        ("R_airquality.csv", {"index_col": 0}, 153, 44),
    ],
)
def test_text_tables_as_they_are(public_data, name, options, rows, gaps):
    path = public_data / "csv" / name
    numbers = pd.read_csv(path, **options).select_dtypes("number")
    summary = run(path, 3, missing="mean", missing_values=[-200], pca={"standardize": True})

    assert (summary["rows"], summary["features"]) == (rows, numbers.shape[1])
    assert sum(summary["missing_cells"].values()) == numbers.isna().sum().sum()
    assert gaps in (None, numbers.isna().sum().sum())
    expected = oracle.svd(numbers.fillna(numbers.mean()), standardize=True)[0][:3]
    assert_allclose(summary["component_variances"], expected, rtol=1e-9)


# Of Apache's test files, those that hold no usable matrix, and why.
UNUSABLE = {
    "datapage_v2.snappy": "Say which are the features",
    "list_columns": "lists of one length",
    "page_v2_empty_compressed": "No row has a value",
    "single_nan": "only 1 sample",
    **dict.fromkeys(
        ["float16_zeros_and_nans", "nan_in_stats", "nested_lists.snappy"], "no variance"
    ),
    **dict.fromkeys(["int96_from_spark", "null_list", "nulls.snappy"], "no numeric column"),
}


def test_apache_parquet_files_read_as_in_pyarrow(public_data):
    refused = {}
    for path in sorted(public_data.glob("parquet/*.parquet")):
        try:
            summary = run(path, 1, "s.parquet", missing="mean", pca={"precision": "float64"})
        except streampca.Error as error:
            refused[path.stem] = str(error)
            continue
        table = pq.read_table(path)
        numbers = pd.DataFrame(
            {n: table[n].to_pylist() for n in summary["feature_columns"]}, dtype=float
        )
        assert_allclose(streampca.load("model.pca").mean_, numbers.mean(), rtol=1e-9, atol=1e-12)
        expected = oracle.svd(numbers.fillna(numbers.mean()))[0][:1]
        assert_allclose(summary["component_variances"], expected, rtol=1e-9)
        assert (
            pq.read_table("s.parquet").select(summary["keys"]).to_pydict()
            == table.select(summary["keys"]).to_pydict()
        )
    assert refused.keys() == UNUSABLE.keys()
    assert all(UNUSABLE[name] in message for name, message in refused.items())


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
@pytest.mark.parametrize(
    ("weights", "shares"),
    [("sqrt_coslat", [0.4898629, 0.1291875, 0.0713110]), (None, [0.4600997, 0.1317273, 0.0758773])],
)
def test_eofs_of_pacific_winter_temperatures(public_data, solver, weights, shares):
    path = public_data / "climate/sst_ndjfm_anom.nc"
    summary = run(path, 3, "s.nc", feature_weights=weights, pca={"solver": solver})
    assert_allclose(summary["component_shares"], shares, atol=1e-7)
    assert summary["masked_cells"] == 90
    assert (read_scores("s.nc")["time"] == xr.load_dataset(path).time.values).all()


@pytest.mark.filterwarnings("ignore:variable .* has non-conforming")
def test_era_interims_three_packed_variables(public_data):
    path, how = public_data / "climate/eraint_uvz.nc", {"standardize": "variable"}
    summary = run(
        path, 4, "s.nc", variable=["z", "u", "v"], sample_dims=["month", "level"], pca=how
    )
    parts = [each.values.reshape(6, -1) for each in xr.load_dataset(path).values()]
    rows = np.hstack([part / np.sqrt(part.var(axis=0, ddof=1).sum()) for part in parts])
    assert_allclose(summary["component_variances"], oracle.svd(rows)[0][:4], rtol=1e-9)
    assert (summary["solver"], xr.load_dataset("s.nc").q.dims) == ("gram", ("month", "level"))


def test_a_curved_grid_in_a_calendar_without_leap_years(public_data):
    path = public_data / "climate/rasm_subset_xeofs.nc"
    air = xr.load_dataset(path).Tair
    run(path, 3, "s.zarr", feature_weights="sqrt_coslat", pca={"center_by": "time.month"})
    anomalies = air.groupby("time.month") - air.groupby("time.month").mean()
    rows = (anomalies * np.sqrt(np.cos(np.radians(air.yc)))).values.reshape(36, -1)
    scores = xr.open_zarr("s.zarr").scores
    assert_allclose(scores, oracle.scored(rows[:, ~np.isnan(rows[0])], 3)[0], atol=1e-9)
    assert (scores.time.values == air.time.values).all()
    xr.testing.assert_identical(streampca.load("model.pca").to_xarray().xc, air.xc)


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
@pytest.mark.parametrize(
    ("name", "variances"),
    [
        ("pbmc68k_raw", [62.278958, 25.614674, 12.767699]),
        ("pbmc-small-x-csr", [7.7666903, 2.6068468]),
        ("pbmc-small-x-csc", [7.7666903, 2.6068468]),
        ("subset_100_100", [0.091328354]),
    ],
)
def test_blood_cells(public_data, solver, name, variances):
    path = public_data / f"singlecell/{name}.h5ad"
    summary = run(path, len(variances), "s.parquet", pca={"solver": solver})
    assert_allclose(summary["component_variances"], variances, rtol=1e-6)
    assert pd.read_parquet("s.parquet")[summary["keys"][0]].is_unique


def test_tennessee_eastmans_missed_detections(public_data):
    folder = public_data / "tep"
    pca = streampca.PCA(11, standardize=True).fit(np.loadtxt(folder / "d00.dat").T[-480:])
    normal, table = (
        pca.diagnose(folder / "d00_te.dat"),
        pd.read_csv(folder / "missed_detection.csv"),
    )
    assert table.shape == (21, 3)
    for _, row in table.rename(columns=str.lower).iterrows():
        found = pca.diagnose(folder / f"d{int(row.iloc[0]):02}_te.dat")
        for name in ("q", "t2"):
            missed = (found[name].values[160:] <= np.sort(normal[name].values)[-10]).mean()
            assert missed == pytest.approx(row[name], abs=0.002)
