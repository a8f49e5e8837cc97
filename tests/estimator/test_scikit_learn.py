import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import decomposition
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import streampca
from streampca import PCA, Error
from tests.support import columns, sample

ROWS = sample(200, 5)
ATTRIBUTES = [
    *("components_", "explained_variance_", "explained_variance_ratio_", "singular_values_"),
    *("noise_variance_", "mean_", "n_components_", "n_samples_", "n_features_in_"),
]


@parametrize_with_checks([PCA(), PCA(1, standardize=True, whiten=True, missing="mean")])
def test_check_estimator(estimator, check):
    check(estimator)


@given(
    seed=st.integers(0, 2**32 - 1),
    case=st.sampled_from([((90, 6), None), ((90, 6), 2), ((90, 6), 0.8), ((8, 20), 3)]),
    whiten=st.booleans(),
)
def test_attributes_signs_and_methods_equal_the_full_svds(seed, case, whiten):
    shape, d = case
    rows = sample(*shape, seed)
    ours, theirs = (
        PCA(d, whiten=whiten).fit(rows),
        decomposition.PCA(d, whiten=whiten, svd_solver="full").fit(rows),
    )

    for name in ATTRIBUTES:
        assert_allclose(
            getattr(ours, name), getattr(theirs, name), rtol=1e-9, atol=1e-10, err_msg=name
        )
    scores = theirs.transform(rows)
    assert_allclose(ours.transform(rows), scores, atol=1e-9)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-9)
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
    theirs.whiten = False  # Whitening does not change the data's covariance, as it does theirs.
    assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-9)
    assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-9)
    assert_allclose(ours.score_samples(rows), theirs.score_samples(rows))
    assert_allclose(ours.score(rows), theirs.score(rows))


def test_standardized_likelihoods_are_in_the_original_units():
    rows = ROWS * [1, 10, 100, 1, 1]
    pca = PCA(2, standardize=True).fit(rows)
    assert_allclose(
        pca.score_samples(rows),
        stats.multivariate_normal(pca.mean_, pca.get_covariance()).logpdf(rows),
    )
    assert_allclose(PCA(standardize=True).fit(rows).get_covariance(), np.cov(rows.T))


@given(cuts=st.lists(st.integers(0, 200), max_size=6), dtype=st.sampled_from(["f4", "f8"]))
def test_partial_fit_equals_one_fit(cuts, dtype):
    rows, pca = (ROWS + 1e4).astype(dtype), PCA(3)
    for block in np.split(rows, sorted(cuts)):
        pca.partial_fit(block)
    whole = PCA(3, precision="float64").fit(rows)
    for name in ATTRIBUTES:
        assert_allclose(getattr(pca, name), getattr(whole, name), rtol=1e-10, atol=1e-12)


def test_a_saved_model_goes_on_learning_by_column_name():
    frame = pd.DataFrame(columns(ROWS))
    PCA(2, whiten=True).fit(frame[:50]).save("m.pca")
    pca = streampca.load("m.pca").partial_fit(frame.iloc[50:, ::-1])
    expected = PCA(2, whiten=True).fit_transform(frame)
    assert_allclose(pickle.loads(pickle.dumps(pca)).transform(frame), expected, atol=1e-10)
    assert list(pca.feature_names_in_) == list(frame)


def test_a_failed_partial_fit_loses_nothing():
    pca = PCA().partial_fit(ROWS)
    with pytest.raises(Error, match="missing"):
        pca.partial_fit(ROWS * np.nan)
    assert pca.n_samples_ == 200


def test_pipeline_grid_search_and_set_output():
    features, labels = load_iris(return_X_y=True, as_frame=True)
    pipeline = make_pipeline(PCA(), LogisticRegression(max_iter=500))
    search = GridSearchCV(pipeline, {"pca__n_components": np.array([1, 3])}).fit(features, labels)
    assert search.best_params_ == {"pca__n_components": 3}
    for container in ("pandas", "polars"):
        output = PCA(2).set_output(transform=container).fit_transform(features[5:])
        assert (type(output).__module__.split(".")[0], list(output.columns)) == (
            container,
            ["pca0", "pca1"],
        )
    assert PCA(2).set_output(transform="pandas").fit_transform(features[5:]).index[0] == 5


def test_serving_imports_no_dask():
    PCA(2).fit(ROWS).save("m.pca")
    code = (
        "import sys, numpy, streampca; pca = streampca.load('m.pca'); "
        "[pca.transform(numpy.ones((n, 5))) for n in (1, 2_000_000)]; print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "sklearn" in modules
    assert "dask" not in modules
