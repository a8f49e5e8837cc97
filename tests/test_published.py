"""Public data sets give their published figures."""

import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose

import streampca
from tests.support import fitted


@pytest.fixture(params=["parquet", "zarr"])
def converted(request, public_data):
    def convert(name, **options):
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
        summary = streampca.run({"input": path, "pca": pca, "monitor": {"confidence": 0.95}})
        assert_allclose([summary["q_limit"], summary["t2_limit"]], [q[d - 1], t2[d - 1]], atol=1e-6)
