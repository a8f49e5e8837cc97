"""The promise about eigenvalues, and the laws that make PCA what it is."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from streampca import Error
from streampca.core.cautions import cautions
from tests import oracle
from tests.support import A_SHARES, A, model_of, sample

seeds = st.integers(0, 2**32 - 1)


def assert_promise(model, variances, dtype):
    """Each kept eigenvalue and the discarded total, within the promise or the scatter's floor."""
    d, m = model.n_components, len(model.spectrum)
    promised = 1e-5 if dtype in (np.float32, np.float16) else 1e-9
    floors = 2 * m * 1e-14 * (model.components**2 @ model.problem.energies)
    assert (abs(model.variances - variances[:d]) <= promised * variances[:d] + floors).all()
    rest = (
        2 * m * m * 1e-14 * (1 - (model.components**2).sum(axis=0)).clip(0) @ model.problem.energies
    )
    assert_allclose(model.spectrum[d:].sum(), variances[d:].sum(), rtol=promised, atol=rest)


@given(
    seed=seeds,
    dtype=st.sampled_from([np.float32, np.float64]),
    offset=st.sampled_from([0, 1e3, 1e7]),
    decades=st.sampled_from([0, 3, 9]),
    d=st.integers(1, 16),
    standardize=st.booleans(),
    sort=st.booleans(),
)
def test_eigenvalues_hold_under_offsets_and_scales(
    seed, dtype, offset, decades, d, standardize, sort
):
    random = np.random.default_rng(seed)
    rows = (sample(3_000, 16, seed, offset=offset) * 10 ** random.uniform(0, decades, 16)).astype(
        dtype
    )
    if sort:
        rows = rows[np.argsort(rows[:, 0])]
    cuts = np.sort(random.integers(0, 3_000, 3))

    model = model_of(rows, cuts, n_components=d, standardize=standardize)

    assert_promise(model, oracle.precise_variances(rows, standardize=standardize), dtype)


def test_two_groups_of_features_a_billion_apart_keep_their_small_directions():
    rows = sample(300, 30) * np.resize([1, 1e9], 30)
    assert_allclose(
        model_of(rows, n_components=30).variances, oracle.precise_variances(rows), 1e-11
    )


def hard_rows(random, kind):
    n, m = random.integers(50, 6_000), random.integers(2, 60)
    rows = random.normal(size=(n, m))
    rotation = np.linalg.qr(random.normal(size=(m, m)))[0]
    if kind == "steep":
        rows = rows * np.geomspace(1, 10 ** -random.uniform(0, 3), m) @ rotation
    elif kind == "collinear":
        rows[:, -1] = rows[:, 0] + 10 ** -random.uniform(0, 4) * rows[:, -1]
    elif kind == "wild row":
        rows[random.choice([0, n // 2])] *= 10 ** random.uniform(1, 5)
    elif kind == "few values":
        rows = np.round(rows[:, :1] + rows * random.uniform(0.1, 1)) * 0.1
    elif kind == "heavy tails":
        rows = random.standard_t(1.5, (n, m)) @ rotation
    elif kind == "drifting":
        rows = rows.cumsum(axis=0) @ rotation
    return np.asarray(rows + random.choice([0, 100]), np.float32, order=random.choice(["C", "F"]))


@settings(max_examples=600)
@given(
    seed=seeds,
    kind=st.sampled_from(
        ["steep", "collinear", "wild row", "few values", "heavy tails", "drifting"]
    ),
)
def test_float32_products_are_accepted_only_when_accurate(seed, kind):
    random = np.random.default_rng(seed)
    rows = hard_rows(random, kind)
    model = model_of(rows, n_components=int(random.integers(1, rows.shape[1] + 1)))
    assert_promise(model, oracle.svd(rows)[0], np.float32)


@pytest.mark.parametrize("m", [2, 3, 16])
def test_few_correlated_features_of_few_values_keep_the_promise(m):
    random = np.random.default_rng(m)
    for _ in range(500):
        causes = random.normal(size=(500, 1)) + random.uniform(0.02, 1) * random.normal(
            size=(500, m)
        )
        rows = ((causes > 0) * random.uniform(0.1, 3, m)).astype(np.float32)
        assert_promise(model_of(rows, n_components=m), oracle.svd(rows)[0], np.float32)


def test_ordinary_float32_rows_need_no_second_pass():
    assert model_of(sample(20_000, 50, dtype=np.float32), n_components=10).moments.audit.any()


@pytest.mark.parametrize("size", [1e-30, 1e-22, 1e20, 1e36])
def test_float32_values_whose_squares_leave_its_range(size):
    rows = (sample(500, 20) * size).astype(np.float32)
    assert_allclose(model_of(rows, n_components=4).variances, oracle.svd(rows)[0][:4], rtol=1e-5)


def test_float64_values_whose_squares_overflow_are_refused():
    with pytest.raises(Error, match="too large to square"):
        model_of(sample(50, 3) * 1e200)


@given(seed=seeds, center=st.booleans(), standardize=st.booleans(), d=st.integers(1, 5))
def test_the_laws(seed, center, standardize, d):
    rows, how = sample(80, 6, seed), {"center": center, "standardize": standardize}
    model = model_of(rows, n_components=d, **how)
    z, y = model.components.T, oracle.centred(rows, **how)
    projector = z @ z.T

    def loss(offset, basis):
        return (((y - offset) - (y - offset) @ basis @ basis.T) ** 2).sum()

    assert_allclose(z.T @ z, np.eye(d), atol=1e-13)
    assert_allclose(projector @ projector, projector, atol=1e-13)
    assert_allclose(model.components, oracle.svd(rows, **how)[1][:d], atol=1e-9)
    assert_allclose(loss(0, z), 79 * model.spectrum[d:].sum(), rtol=1e-11)
    random = np.random.default_rng(seed)
    for step in (1e-3, 1):
        other = np.linalg.qr(z + step * random.normal(size=z.shape))[0]
        assert loss(0, other) > loss(0, z)
        assert not center or loss(step * random.normal(size=6), z) > loss(0, z)


def test_uncentred_variances_survive_a_large_offset():
    rows = sample(400, 5, offset=1e6)
    model = model_of(rows, n_components=5, center=False)
    # The oracle's own QR rounds at 1e-16 of the offset.
    assert_allclose(model.variances, oracle.precise_variances(rows, center=False), rtol=1e-8)


def test_float32_offset_leaves_one_direction_and_no_other():
    rows = np.tile(np.eye(2, dtype=np.float32) + 1e4, (50, 1))
    model = model_of(rows, n_components=2)
    assert_allclose(model.components[0], np.array([1, -1]) / np.sqrt(2))
    assert model.variances[1] == 0


def test_a_tiny_variance_beside_a_large_mean():
    rows = np.random.default_rng(0).normal(1e5, 9e-6, (10_000, 1))
    assert_allclose(model_of(rows).variances, oracle.svd(rows)[0], rtol=1e-9)
    assert_allclose(model_of(rows).variances, 8.1e-11, rtol=0.05)


def test_small_integers_do_not_overflow():
    rows = np.array([[200, 0], [0, 200], [100, 100]], np.uint8)
    assert_allclose(model_of(rows, n_components=2).variances, [20_000, 0], rtol=1e-14)


@given(seed=seeds, size=st.sampled_from([1, 4, 6]))
def test_signs_do_not_depend_on_order_or_blocks(seed, size):
    rows, cuts = np.random.default_rng(seed).permutation(A), range(size, 6, size)
    assert_allclose(model_of(rows, cuts, n_components=2).components, oracle.svd(A)[1])
    # Two standardized features always give components with equal entries.
    tied = model_of(rows.astype(np.float32), cuts, n_components=2, standardize=True)
    assert_allclose(tied.components * np.sqrt(2), [[1, 1], [1, -1]], rtol=1e-6)


def test_empty_and_short_blocks_change_nothing():
    assert_allclose(model_of(A, [0, 5], n_components=2).shares, A_SHARES, atol=5e-9)


@pytest.mark.parametrize(("share", "count"), [(0.5, 1), (0.99, 1), (0.993, 2), (1 - 1e-16, 2)])
def test_a_share_keeps_the_fewest_components_that_exceed_it(share, count):
    assert model_of(A, n_components=share).n_components == count


@pytest.mark.parametrize("scales", [1, [1e6, 1, 1, 1e-3, 1, 1, 1, 1]])
@pytest.mark.parametrize("center", [True, False])
def test_fewer_rows_than_features(scales, center):
    rows = sample(4, 8) * scales
    model = model_of(rows, n_components=4, center=center)
    rank = 4 - center
    assert_allclose(model.variances[:rank], oracle.svd(rows, center=center)[0][:rank], rtol=1e-8)
    assert not model.spectrum[rank:].any()
    assert_allclose(model.components @ model.components.T, np.eye(4), atol=1e-13)


def test_cautions_name_what_they_are_about():
    rows = sample(500, 4) * [1e3, 1, 1, 0]
    said = " ".join(cautions(model_of(rows, n_components=4)))
    assert "x0 holds 100.0% of the variance" in said
    assert "Constant features: x3" in said
    assert "without variance: pc4" in said
    square = np.array([[1.0, 0], [-1, 0], [0, 1], [0, -1]])
    assert "pc1 and pc2" in cautions(model_of(square, n_components=1))[0]
    assert not cautions(model_of(sample(500, 4)))
