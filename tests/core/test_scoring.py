import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from streampca.core.batch import Batch
from streampca.core.scoring import Restorer, Scorer
from streampca.core.workspace import Workspace
from tests import oracle
from tests.support import model_of, sample

seeds = st.integers(0, 2**32 - 1)


def score(model, rows):
    return Scorer.of(model, rows.dtype).score(Batch(rows), Workspace())


@given(
    seed=seeds,
    center=st.booleans(),
    standardize=st.booleans(),
    whiten=st.booleans(),
    order=st.sampled_from("CF"),
)
def test_scores_q_and_t2_equal_the_svds(seed, center, standardize, whiten, order):
    rows = np.asarray(sample(4_000, 7, seed), order=order)
    how = {"center": center, "standardize": standardize, "whiten": whiten}
    model = model_of(rows, n_components=3, **how)

    scores, q, t2, outlier = score(model, rows)

    for ours, theirs in zip((scores, q, t2), oracle.scored(rows, 3, **how), strict=True):
        assert_allclose(ours, theirs, rtol=1e-8, atol=1e-8)
    assert_allclose(q.sum(), 3_999 * model.spectrum[3:].sum(), rtol=1e-10)
    assert (outlier == ((q > model.limits.q) | (t2 > model.limits.t2))).all()
    if not whiten:
        energy = (oracle.centred(rows, center, standardize) ** 2).sum(axis=1)
        assert_allclose((scores**2).sum(axis=1) + q, energy, rtol=1e-12)


@settings(max_examples=150)
@given(
    seed=seeds,
    dtype=st.sampled_from([np.float32, np.float64]),
    noise=st.sampled_from([1, 0.1, 1e-2, 1e-4]),
    offset=st.sampled_from([0, 1e4]),
    m=st.sampled_from([5, 200]),
    order=st.sampled_from("CF"),
)
def test_q_is_accurate_down_to_tiny_residuals(seed, dtype, noise, offset, m, order):
    random = np.random.default_rng(seed)
    basis = np.linalg.qr(random.normal(size=(m, 3)))[0].T
    train = (
        10 * random.normal(size=(500, 3)) @ basis + noise * random.normal(size=(500, m)) + offset
    )
    model = model_of(train.astype(dtype), n_components=3)
    z, (high, low) = model.components, model.offsets[0]
    residuals = random.normal(size=(300, m)) * np.geomspace(1e-5, 10, 300)[:, None]
    rows = np.asarray(high + 10 * random.normal(size=(300, 3)) @ z + residuals, dtype, order=order)

    q = score(model, rows).q

    y = (rows.astype(np.longdouble) - high) - low
    expected = ((y - y @ z.T @ z) ** 2).sum(axis=1)
    promised = expected >= 1e-8 * (y**2).sum(axis=1)
    assert (q >= 0).all()
    assert q.dtype == dtype
    assert_allclose(q[promised], expected[promised], rtol=1e-3 if dtype == np.float32 else 1e-6)


def test_float32_t2_is_accurate_along_a_fine_difference_of_features():
    rows = sample(2_000, 3, offset=0)
    rows[:, 2] = rows[:, 0] + 1e-5 * rows[:, 2]
    rows = rows.astype(np.float32)
    t2 = score(model_of(rows, n_components=3), rows).t2
    assert_allclose(t2, oracle.scored(rows, 3)[2], rtol=1e-3)


@pytest.mark.parametrize("size", [1e-25, 1e25])
def test_float32_rows_whose_squares_leave_its_range_are_judged_rightly(size):
    rows = sample(2_000, 5, offset=0)
    scaled = (rows * size).astype(np.float32)
    expected = score(model_of(rows, n_components=2), rows)
    got = score(model_of(scaled, n_components=2), scaled)
    assert_allclose(got.t2, expected.t2, rtol=1e-3)
    assert (got.outlier == expected.outlier).all()


def test_a_direction_without_variance_adds_nothing():
    rows = sample(300, 2)
    rows = np.column_stack([rows, rows.sum(axis=1)])
    scores, q, t2, _ = score(model_of(rows, n_components=3, whiten=True), rows)
    assert not scores[:, 2].any()
    assert not q.any()
    assert_allclose(t2, oracle.scored(rows, 2)[2])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_raises_no_alarm_but_a_broken_relation_does(dtype):
    rows = sample(3_000, 2)
    rows = np.column_stack([rows, rows.sum(axis=1), np.full(3_000, 7)]).astype(dtype)
    model = model_of(rows, n_components=2)
    assert (score(model, rows).q <= model.limits.q).all()
    rows[:2] += [[0, 0, 1e-3, 0], [0, 0, 0, 1e-3]]
    assert score(model, rows).outlier[:2].all()


@pytest.mark.parametrize("tail", [np.ones(30), np.r_[5.0, np.full(100, 0.3)]], ids=["flat", "h0<0"])
def test_each_limit_flags_one_percent_of_gaussian_rows(tail):
    variances = np.r_[50, 30, tail]
    rows = np.random.default_rng(1).normal(size=(60_000, len(variances))) * np.sqrt(variances)
    model = model_of(rows, n_components=2)
    _, q, t2, _ = score(model, rows)
    assert 0.008 < (q > model.limits.q).mean() < 0.012
    assert 0.008 < (t2 > model.limits.t2).mean() < 0.012


def test_the_t2_limit_is_hotellings():
    model = model_of(sample(30, 6), n_components=4, confidence=0.95)
    assert_allclose(model.limits.t2, 4 * 29 / 26 * stats.f.ppf(0.95, 4, 26))


@given(seed=seeds, standardize=st.booleans(), whiten=st.booleans(), d=st.integers(1, 5))
def test_reconstruction_misses_each_row_by_q(seed, standardize, whiten, d):
    rows = sample(100, 5, seed, offset=50)
    model = model_of(rows, n_components=d, standardize=standardize, whiten=whiten)
    scores, q, _, _ = score(model, rows)
    [restored] = Restorer.of(model).restore(Batch(scores), Workspace())
    assert_allclose((((rows - restored) / model.scale) ** 2).sum(axis=1), q, rtol=1e-7, atol=1e-20)
