"""A limit at 0.99 flags about 1% of fresh rows, whatever they look like."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import streampca
from streampca import PCA, Error
from streampca.core.leave_one_out import LeaveOneOut
from streampca.job import commands, models
from streampca.job.job_file import read_job
from tests import oracle
from tests.support import columns, run, sample, write_npy, write_table

MIXING = np.random.default_rng(0).normal(size=(20, 20)) * np.geomspace(3, 0.3, 20)[:, None]


def periodic(random, n):
    phase = 2 * np.pi * np.arange(n)[:, None] / 10  # A tenth of the rows would alias with this.
    return random.normal(size=(n, 20)) * (1.2 + np.sin(phase)) + 3 * np.cos(phase * np.arange(20))


KINDS = {
    "gaussian": lambda random, n: random.normal(size=(n, 20)),
    "heavy-tailed": lambda random, n: (
        random.normal(size=(n, 20)) / np.sqrt(random.chisquare(3, (n, 1)))
    ),
    "skewed": lambda random, n: random.lognormal(size=(n, 20)),
    "clustered": lambda random, n: (
        random.normal(size=(n, 20)) + 4 * MIXING[np.sort(random.integers(0, 9, n))]
    ),
    "periodic": periodic,
}


def rates(pca, fresh):
    found = pca.diagnose(fresh)
    return np.array([(found.q > pca.q_limit_).mean(), (found.t2 > pca.t2_limit_).mean()])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_each_statistic_flags_its_share_of_fresh_rows(small_tasks, kind, dtype):
    random = np.random.default_rng(1)
    train, fresh = ((KINDS[kind](random, 200_000) @ MIXING).astype(dtype) for _ in range(2))
    summary = streampca.run({"input": write_npy("in.npy", train), "model": "model.pca"})
    assert summary["limits"] == "empirical"
    assert_allclose(rates(streampca.load("model.pca"), fresh), 0.0105, atol=0.0035)


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
@pytest.mark.parametrize(
    ("d", "standardize"), [(5, False), (40, True), (0.95, False), (None, False)]
)
def test_few_rows_for_each_feature(solver, d, standardize):
    random = np.random.default_rng(2)
    pca = PCA(d, standardize=standardize, solver=solver).fit(random.normal(size=(200, 2_000)))
    assert pca.summary_["limits"] == "leave-one-out"
    q_rate, t2_rate = rates(pca, random.normal(size=(3_000, 2_000)))
    assert 0.001 < q_rate < 0.04
    assert q_rate + t2_rate < 0.05


def test_thousands_of_rows_may_still_be_few():
    random = np.random.default_rng(3)
    pca = PCA(100).fit(random.normal(size=(4_000, 600)))
    assert_allclose(rates(pca, random.normal(size=(20_000, 600))), 0.011, atol=0.007)


def test_leaving_one_out_equals_refitting_without_it():
    rows = sample(30, 6)
    scores, q, _ = oracle.scored(rows, 5)
    found = LeaveOneOut.of(PCA(5).fit(rows).model_).statistics(scores, q)
    for i, row in enumerate(rows):
        others = np.delete(rows, i, axis=0)
        variances, components = oracle.svd(others)
        t = components @ (row - others.mean(axis=0))
        expected = t[5] ** 2, (t[:5] ** 2 / variances[:5]).sum()
        assert_allclose([found[0][i], found[1][i]], expected, rtol=1e-4)


def test_the_model_says_which_limits_it_holds():
    rows = sample(2_000, 5)
    kinds = [
        PCA(2, limits=asked).fit(rows[:n]).summary_["limits"]
        for asked in ("auto", "theory", "empirical")
        for n in (1_999, 2_000)
    ]
    assert kinds == ["theory", "empirical", "theory", "theory", "empirical", "empirical"]
    few = PCA(20, limits="theory").fit(np.random.default_rng(0).normal(size=(60, 300)))
    assert "too tight for new rows" in few.summary_["warnings"][-1]


def test_a_weight_counts_as_that_many_rows():
    rows, weights = sample(6_000, 4), np.arange(6_000) % 3
    weighted = PCA(2, row_weights="n").fit(write_table("in.parquet", columns(rows, n=weights)))
    _, q, t2 = oracle.scored(rows.repeat(weights, axis=0), 2)
    assert_allclose(
        [weighted.q_limit_, weighted.t2_limit_], np.quantile([q, t2], 0.99, 1), rtol=5e-3
    )


@pytest.mark.parametrize("how", ["selected", "stream", "parts", "krylov"])
def test_every_way_of_fitting_keeps_enough_rows(how):
    random = np.random.default_rng(4)
    train, fresh = (KINDS["skewed"](random, 100_000) @ MIXING for _ in range(2))
    pca = PCA(4, solver="krylov" if how == "krylov" else "auto")
    if how == "selected":
        path = write_table("in.parquet", columns(np.tile(train, (4, 1)), id=range(400_000)))
        pca.set_params(select={"id": [0, 24_999]}).fit(path)
    elif how == "parts":
        for part in np.split(train, 50):
            pca.partial_fit(part)
    else:
        pca.fit(iter(np.split(train, 50)) if how == "stream" else train)
    assert_allclose(rates(pca, fresh), 0.0105, atol=0.0035)


def test_rows_that_tie_are_not_all_flagged():
    rows = np.random.default_rng(0).integers(0, 2, (5_000, 3)).astype("f4")
    assert not PCA(1).fit(rows).diagnose(rows).outlier.any()


def test_no_stored_form_holds_the_sample():
    rows = sample(3_000, 4)
    pca = PCA(2).partial_fit(rows)
    stored = pickle.dumps(pca)
    assert not any(row.tobytes() in stored for row in rows[:50])
    assert pickle.loads(stored).q_limit_ == pca.q_limit_


def test_calibrating_takes_the_quantiles_of_other_rows():
    train, normal = sample(500, 5), sample(4_000, 5, seed=1) * 1.5
    before = run(write_npy("in.npy", train), 2)
    job = {"input": write_npy("normal.npy", normal), "model": "model.pca"}

    after = commands.calibrate(read_job(job | {"monitor": {"confidence": 0.9}}))

    pca = streampca.load("model.pca")
    assert_allclose(rates(pca, normal), 0.1)
    assert (pca.confidence, after["limits"]) == (0.9, "empirical")
    assert after["component_variances"] == before["component_variances"]
    assert after["model_id"] != before["model_id"]
    assert PCA(2, confidence=0.9).fit(train).calibrate(normal).q_limit_ == pca.q_limit_
    with pytest.raises(Error, match="need at least 100 rows"):
        PCA(2).fit(train).calibrate(normal[:99])


def test_merging_keeps_limits_that_still_hold_and_says_when_they_do_not():
    fitted = run(write_npy("in.npy", sample(3_000, 4)), 2)
    same = models.merge(["model.pca"], read_job({"model": "a.pca", "pca": {"whiten": True}}))
    assert (same["limits"], same["q_limit"]) == ("empirical", fitted["q_limit"])
    other = models.merge(["model.pca"], read_job({"model": "b.pca", "pca": {"n_components": 1}}))
    assert other["limits"] == "theory"
    assert "streampca calibrate" in other["warnings"][0]
