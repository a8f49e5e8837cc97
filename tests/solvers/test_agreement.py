"""Every solver, on dense and sparse rows, gives the SVD's answer."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import streampca
from streampca import PCA, Error
from streampca.core import krylov, sizes
from streampca.job import models
from streampca.job.job_file import read_job
from tests import oracle
from tests.support import columns, contents, read_scores, run, write_anndata, write_npy, write_table

SOLVERS = ["covariance", "gram", "krylov"]
solvers = pytest.mark.parametrize("solver", SOLVERS)


def with_spectrum(deviations, n, m, seed=0):
    """Rows whose centred singular values are exactly these."""
    random, k = np.random.default_rng(seed), len(deviations)
    left = np.linalg.qr(np.c_[np.ones(n), random.normal(size=(n, k))])[0][:, 1:]
    return left * deviations * np.sqrt(n - 1) @ np.linalg.qr(random.normal(size=(m, k)))[0].T


SPECTRA = {
    "falling": lambda: with_spectrum(np.arange(1, 251) ** -0.7, 300, 700),
    "flat": lambda: np.random.default_rng(0).normal(size=(400, 600)),
    "tied": lambda: with_spectrum(np.r_[[3.0] * 4, [2.0] * 50, [1.0] * 100], 300, 500),
    "steep": lambda: with_spectrum(np.geomspace(1, 1e-3, 12).repeat([1] * 11 + [99]), 200, 400),
    "low rank": lambda: with_spectrum([3.0, 2, 1], 100, 400),
    "tall": lambda: with_spectrum(np.arange(1, 41) ** -0.5, 900, 40),
}


def assert_solves(pca, rows, **how):
    variances, components = oracle.svd(rows, **how)
    d, m = pca.components_.shape
    rtol, total = 1e-5 if rows.dtype == np.float32 else 1e-9, variances.sum()
    floor = 2e-14 * total
    assert_allclose(pca.explained_variance_, variances[:d], rtol=rtol, atol=floor)
    assert_allclose(pca.model_.tail.total, variances[d:].sum(), rtol=rtol, atol=floor * m)
    assert np.isfinite(pca.q_limit_)
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(d), atol=1e-12)
    # Where variances tie, any directions among them will do.
    y, z = oracle.centred(rows, **how), pca.components_
    residuals = z @ y.T @ y / (len(y) - 1) - variances[:d, None] * z
    assert (
        np.linalg.norm(residuals, axis=1)
        <= 10 * rtol * np.sqrt(variances[0] * variances[:d]) + floor
    ).all()
    gaps = -np.diff(np.r_[np.inf, variances, 0])
    apart = np.flatnonzero(
        np.minimum(gaps[:d], gaps[1 : d + 1]) > 0.05 * variances[:d] + 1e-6 * total
    )
    assert_allclose(z[apart], components[apart], atol=30 * rtol)


@solvers
@pytest.mark.parametrize(("dtype", "offset"), [("f8", 0), ("f8", 1e7), ("f4", 0), ("f4", 100)])
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_any_spectrum_at_any_offset(solver, spectrum, dtype, offset):
    rows = SPECTRA[spectrum]()
    rows = (rows + offset * rows.std(axis=0)).astype(dtype)
    assert_solves(PCA(10, solver=solver).fit(rows), rows)


@solvers
@pytest.mark.parametrize("share", [0.3, 0.8, 0.999])
@pytest.mark.parametrize("spectrum", ["falling", "steep", "low rank", "tall"])
def test_a_share_of_the_variance(solver, spectrum, share):
    rows = SPECTRA[spectrum]()
    explained = np.cumsum(oracle.svd(rows)[0])
    pca = PCA(share, solver=solver).fit(rows)
    assert pca.n_components_ == np.argmax(explained > share * explained[-1]) + 1
    assert_solves(pca, rows)


@solvers
@pytest.mark.parametrize("shape", [(2, 1), (2, 50), (30, 50), (50, 30)])
def test_all_components(solver, shape):
    rows = np.random.default_rng(0).normal(size=shape)
    pca = PCA(solver=solver).fit(rows)
    assert_allclose(pca.explained_variance_, oracle.svd(rows)[0], rtol=1e-9, atol=1e-20)
    assert_allclose(pca.inverse_transform(pca.transform(rows)), rows, atol=1e-12)


@given(
    seed=st.integers(0, 2**32 - 1),
    large=st.integers(1, 6),
    d=st.integers(1, 9),
    spread=st.booleans(),
)
@settings(max_examples=10)
def test_scales_far_apart(seed, large, d, spread):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(24, 5)) @ random.normal(size=(5, 150)) + random.normal(
        size=(24, 150)
    )
    rows[:, random.permutation(150)[:large]] *= np.geomspace(1e9, 1e2, large) if spread else 1e9
    variances = oracle.precise_variances(rows)
    for solver in SOLVERS:
        model = PCA(d, solver=solver).fit(rows).model_
        assert_allclose(model.variances, variances[:d], rtol=1e-9, err_msg=solver)
        assert_allclose(model.tail.total, variances[d:].sum(), rtol=1e-9, err_msg=solver)


def counts(n=500, m=300, density=0.05):
    random = np.random.default_rng(0)
    rates = np.exp(random.normal(size=(n, 4)) @ random.normal(size=(4, m)) / 2)
    return random.poisson(3 * rates) * (random.random((n, m)) < density * rates) * 1.0


@solvers
@pytest.mark.parametrize("layout", [np.array, sparse.csr_array, sparse.csc_matrix])
@pytest.mark.parametrize("how", [{}, {"standardize": True}, {"center": False}])
def test_storage_does_not_change_the_answer(solver, layout, how):
    rows = counts()
    rows[:, 7] += 1e7 * how.get("center", 1e-6)
    rows[:, 8], rows[:, 9] = 0.1, 0
    pca = PCA(5, solver=solver, **how).fit(layout(rows))
    assert_solves(pca, rows, **how)
    found = pca.diagnose(layout(rows))
    for name, expected in zip(("scores", "q", "t2"), oracle.scored(rows, 5, **how), strict=True):
        assert_allclose(found[name], expected, rtol=1e-6, atol=1e-6)


@solvers
@pytest.mark.parametrize("layout", [np.array, sparse.csr_matrix])
@pytest.mark.parametrize("missing", ["drop", "mean"])
def test_weights_groups_gaps_and_selection_behave_alike(monkeypatch, solver, layout, missing):
    monkeypatch.setattr(sizes, "_BLOCK_CELLS", 20_000)
    random, rows = np.random.default_rng(1), counts()
    obs = {"site": random.choice(["a", "b", "c"], 500), "n": random.integers(0, 4, 500)}
    obs = pd.DataFrame(obs | {"age": np.arange(500)}, [f"cell{i}" for i in range(500)])
    rows[obs.site == "b", 3] += 1e6
    rows[random.random(rows.shape) < 5e-4] = np.nan
    how = {"center_by": "site", "standardize": True, "whiten": True, "solver": solver}
    reading = {"row_weights": "n", "missing": missing, "select": {"age": [50, None]}}

    summary = run(write_anndata("in.h5ad", layout(rows), obs), 4, "out.zarr", pca=how, **reading)

    table = pd.DataFrame(rows[50:]).assign(site=obs.site.values[50:])
    repeated = table.loc[table.index.repeat(obs.n.values[50:])]
    repeated = repeated.dropna() if missing == "drop" else repeated
    means = repeated.groupby("site").mean()
    y, every = (
        (t.drop(columns="site") - means.loc[t.site].values).values for t in (repeated, table)
    )
    scale = np.nan_to_num(y).std(axis=0, ddof=1)
    variances, components = oracle.svd(np.nan_to_num(y) / scale)
    assert_allclose(summary["component_variances"], variances[:4], rtol=1e-8)
    every, gaps = (np.nan_to_num(every) if missing == "mean" else every) / scale, np.isnan(every)
    t, written = every @ components[:4].T, read_scores("out.zarr")
    assert_allclose(written["scores"], t / np.sqrt(variances[:4]), atol=1e-6)
    assert_allclose(
        written["q"], (~gaps * (every - t @ components[:4]) ** 2).sum(axis=1), rtol=1e-6
    )
    assert list(written["obs_names"]) == list(obs.index[50:])


@pytest.mark.parametrize("limits", ["theory", "auto"])
@pytest.mark.parametrize("m", [200, 900])
def test_the_limits_are_alike(limits, m):
    rows = with_spectrum(np.arange(1, 200) ** -0.5, 500, m)
    found = [PCA(8, solver=solver, limits=limits).fit(rows) for solver in SOLVERS]
    for other, rtol in zip(found[1:], (1e-6 if limits == "theory" else 2e-2, 2e-2), strict=True):
        expected = found[0].q_limit_, found[0].t2_limit_
        assert_allclose((other.q_limit_, other.t2_limit_), expected, rtol=rtol)


@pytest.mark.parametrize("rank", [12, 200])
def test_krylovs_probes_in_float32_give_the_same_limit(rank):
    rows = with_spectrum(np.arange(1, rank) ** -0.5, 500, 600).astype("f4")
    exact, probed = (PCA(8, solver=s, limits="theory").fit(rows) for s in ("covariance", "krylov"))
    assert_allclose(probed.q_limit_, exact.q_limit_, rtol=2e-2)
    assert_allclose(probed.noise_variance_, exact.noise_variance_, rtol=1e-5)


@pytest.mark.parametrize("solver", SOLVERS[1:])
def test_any_workers_give_the_same_bits(monkeypatch, small_tasks, solver):
    monkeypatch.setattr(sizes, "_BLOCK_CELLS", 20_000)
    monkeypatch.setattr(sizes, "_LONG_TASK_BYTES", 100_000)
    n, m = (100, 3_000) if solver == "gram" else (3_000, 300)
    write_npy("in.npy", with_spectrum(np.arange(1, 99) ** -1.0, n, m).astype("f4"))
    computes = [{"workers": 1}, {"workers": 3}, {"scheduler": "processes", "workers": 2}]
    for name, compute in zip("abc", computes, strict=True):
        summary = run("in.npy", 3, f"{name}/s.npy", f"{name}/m.pca", {"solver": solver}, compute)
        assert summary["tasks"] > 2
    assert contents("a")["m.pca"] == contents("b")["m.pca"]
    assert contents("a") == contents("b")
    assert_allclose(np.load("c/s.npy"), np.load("a/s.npy"), atol=1e-5)


def test_krylov_reports_measured_residuals_or_fails(monkeypatch):
    rows = SPECTRA["flat"]()
    summary = run(write_npy("in.npy", rows), 5, pca={"solver": "krylov"})
    pca, covariance = streampca.load("model.pca"), np.cov(rows.T)
    z, variances = pca.components_, pca.explained_variance_
    true = np.linalg.norm(z @ covariance - variances[:, None] * z, axis=1) / variances
    assert (true <= np.array(summary["residuals"]) + 1e-14).all()
    assert max(summary["residuals"]) <= 5e-10
    assert pca.summary_["products"] == summary["products"]

    monkeypatch.setattr(krylov, "MOST_PRODUCTS", 4)
    with pytest.raises(Error, match=r"has not converged after 4 passes: the residual of pc\d"):
        run("in.npy", 5, pca={"solver": "krylov"})


@pytest.mark.parametrize("solver", SOLVERS[1:])
def test_what_needs_moments_says_so(solver):
    rows = SPECTRA["tall"]()
    run(write_table("in.parquet", columns(rows)), pca={"solver": solver})
    with pytest.raises(Error, match=f"solved by {solver}, which keeps no moments, and merge"):
        models.merge(["model.pca"], read_job({"model": "merged.pca"}))
    with pytest.raises(Error, match="partial_fit needs moments"):
        PCA(solver=solver).partial_fit(rows)
    with pytest.raises(Error, match="keeps no moments, and partial_fit"):
        streampca.load("model.pca").set_params(solver="auto").partial_fit(rows)


@solvers
@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "missing"), (np.inf, "infinite")])
def test_a_bad_cell_is_named(solver, layout, value, message):
    rows = counts()
    rows[123, 45] = value
    with pytest.raises(Error, match=f"'x45' is {message} .* row 123 "):
        PCA(2, solver=solver).fit(layout(rows))


@solvers
@pytest.mark.parametrize("size", [1e-25, 1e25])
def test_float32_may_overflow_or_vanish(solver, size):
    rows = (SPECTRA["falling"]() * size).astype("f4")
    assert_solves(PCA(3, solver=solver).fit(rows), rows)
