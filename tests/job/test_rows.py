"""Missing cells, weights, groups and selection, against pandas and a dense SVD."""

import datetime as dt
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca import PCA, Error
from streampca.job import commands, models
from streampca.job.job_file import read_job
from streampca.job.reconstruction import reconstruct
from tests import oracle
from tests.support import columns, fitted, read_scores, run, sample, write_npy, write_table

ROWS = sample(300, 4)


def with_gaps(rows, share=0.1, seed=0):
    return np.where(np.random.default_rng(seed).random(rows.shape) < share, np.nan, rows).astype(
        rows.dtype
    )


def anomalies(rows, groups, missing):
    """Each row less its group's mean, in extended precision; a gap is no anomaly."""
    wide = rows.astype(np.longdouble)
    kept = ~np.isnan(rows).any(axis=1) if missing == "drop" else np.ones(len(rows), bool)
    wide, groups = wide[kept], groups[kept]
    for group in set(groups):
        own = wide[groups == group]
        for _ in range(2):
            own -= np.nansum(own, axis=0) / np.maximum((~np.isnan(own)).sum(axis=0), 1)
        wide[groups == group] = own
    return np.nan_to_num(wide).astype(float)


@given(
    seed=st.integers(0, 2**32 - 1),
    missing=st.sampled_from(["error", "drop", "mean"]),
    weighted=st.booleans(),
    grouped=st.booleans(),
    dtype=st.sampled_from([np.float32, np.float64]),
    offset=st.sampled_from([0, 1e7]),
    cuts=st.lists(st.integers(0, 200), max_size=6),
)
def test_gaps_weights_and_groups_in_any_split(
    seed, missing, weighted, grouped, dtype, offset, cuts
):
    random = np.random.default_rng(seed)
    groups = random.integers(0, 3 if grouped else 1, 200)
    weights = random.integers(0, 4, 200) if weighted else np.ones(200, int)
    rows = (sample(200, 16, seed, offset=offset) + 9 * groups[:, None]).astype(dtype)
    if missing != "error":
        rows = with_gaps(rows, 0.03, seed)
        rows[:60, 1] = np.nan  # Some blocks never see this feature.
    table = pa.table(columns(rows, n=weights, site=groups))
    pca = PCA(
        4,
        columns=["c*"],
        missing=missing,
        row_weights="n" if weighted else None,
        center_by="site" if grouped else None,
    )
    edges = [0, *sorted(cuts), 200]

    repeated = anomalies(np.repeat(rows, weights, axis=0), np.repeat(groups, weights), missing)
    expected = oracle.svd(repeated, center=False)[0][:4]
    assert_allclose(
        pca.fit(table).explained_variance_, expected, rtol=1e-5 if dtype == np.float32 else 1e-9
    )
    blocks = (table[a:b] for a, b in pairwise(edges))
    assert_allclose(pca.fit(blocks).explained_variance_, expected, rtol=1e-9)


def test_scattered_gaps_are_an_error_that_names_the_choices_or_are_dropped():
    rows = np.outer(np.arange(1.0, 7), [1, 2])
    rows[3, 1] = np.nan
    write_table("in.parquet", columns(rows))
    with pytest.raises(Error, match=r"'c1' is missing .* row 3 .*input\.missing to drop or mean"):
        run("in.parquet", 1)
    assert_allclose(
        fitted("in.parquet", 1, missing="drop").components_[0], np.array([1, 2]) / 5**0.5
    )


@pytest.mark.parametrize("d", [2, 4])
@pytest.mark.parametrize("output", ["s.parquet", "s.zarr", "s.npy", "s.csv"])
def test_dropped_rows_are_counted_and_scored_as_null(output, d):
    rows = with_gaps(ROWS)
    complete = ~np.isnan(rows).any(axis=1)
    summary = run(write_table("in.parquet", columns(rows)), d, output, missing="drop")

    assert (summary["rows"], summary["rows_scored"]) == (complete.sum(), complete.sum())
    assert (summary["rows_read"], summary["rows_dropped"]) == (300, (~complete).sum())
    assert summary["missing_cells"] == columns(np.isnan(rows).sum(axis=0, keepdims=True))
    assert summary["warnings"][0].startswith(f"Dropped {(~complete).sum()} of 300 rows")
    written = read_scores(output)
    assert_allclose(written["scores"][complete], oracle.scored(rows[complete], d)[0], atol=1e-9)
    assert all(
        np.isnan(written[n][~complete]).all() for n in written.keys() & {"scores", "q", "t2"}
    )
    if output == "s.parquet":
        assert {column.null_count for column in pq.read_table(output).columns} == {
            (~complete).sum()
        }


@pytest.mark.parametrize("center", [True, False])
def test_imputed_rows_are_scored_as_if_filled_but_get_no_residual_from_the_fill(
    small_tasks, center
):
    rows = with_gaps(sample(30_000, 4) + np.linspace(0, 9, 30_000)[:, None])
    filled = np.where(np.isnan(rows), np.nanmean(rows, axis=0), rows)
    summary = run(write_npy("in.npy", rows), 2, "s.zarr", missing="mean", pca={"center": center})
    assert summary["rows_imputed"] == np.isnan(rows).any(axis=1).sum()
    written = read_scores("s.zarr")
    scores, _, t2 = oracle.scored(filled, 2, center=center)
    residuals = oracle.centred(filled, center) - scores @ oracle.svd(filled, center=center)[1][:2]
    q = np.where(np.isnan(rows), 0, residuals**2).sum(axis=1)
    for name, expected in {"scores": scores, "q": q, "t2": t2}.items():
        assert_allclose(written[name], expected, rtol=1e-7, atol=1e-8)


def test_models_with_gaps_and_groups_merge_exactly():
    rows, groups = with_gaps(ROWS + np.arange(300)[:, None] / 50), np.arange(300) // 80
    for name, part, order in (("a", slice(100), iter), ("b", slice(100, None), reversed)):
        table = dict(order(columns(rows[part], site=groups[part]).items()))
        run(write_table("in.parquet", table), model=name, missing="mean", pca={"center_by": "site"})
    summary = models.merge(["a", "b"], read_job({"model": "merged"}))
    expected = oracle.svd(anomalies(rows, groups, "mean"), center=False)[0][:2]
    assert_allclose(summary["component_variances"], expected, rtol=1e-10)
    assert summary["groups"] == 4


@pytest.mark.parametrize(("dtype", "marker"), [("f4", -999.9), ("i2", -200), ("f8", np.inf)])
def test_markers_are_missing_cells_also_when_scoring(dtype, marker):
    rows = (ROWS * 100).clip(0).astype(dtype)
    rows[7, 1] = marker
    with pytest.raises(Error, match=r"'x1' is missing .* row 7"):
        run(write_npy("in.npy", rows), missing_values=marker)
    run("in.npy", missing="drop", missing_values=[marker])
    assert commands.score(read_job({"input": "in.npy", "model": "model.pca"}))["rows_dropped"] == 1


def test_a_weight_says_how_often_a_row_occurs():
    write_table("in.parquet", {"x": [0.0, 1, 2, 99], "count": [1, 2, 1, 0]})
    summary = run("in.parquet", 1, "s.npy", row_weights="count")
    assert_allclose(streampca.load("model.pca").mean_, 1)
    assert_allclose(summary["component_variances"], 2 / 3)
    assert (summary["rows"], summary["weight"], summary["rows_weightless"]) == (3, 4, 1)
    assert_allclose(np.load("s.npy")[:, 0], [-1, 0, 1, 98], atol=1e-14)


def test_the_seasonal_cycle_is_removed_and_restored():
    times = pd.date_range("1990-01-01", periods=300, freq="MS")
    rows = ROWS + 30 * np.sin(times.month.values / 2)[:, None]
    grid = xr.DataArray(rows, {"time": times}, ("time", "cell"), name="x")
    expected = oracle.scored(
        (grid.groupby("time.month") - grid.groupby("time.month").mean()).values, 4
    )[0]
    grid.to_zarr("in.zarr", consolidated=False)
    table = columns(rows, time=times)
    pd.DataFrame(table).to_csv("in.csv", index=False)
    for path in ("in.zarr", "in.csv", write_table("in.parquet", table)):
        run(path, 4, "s.zarr", pca={"center_by": "time.month"})
        assert_allclose(read_scores("s.zarr")["scores"], expected, atol=1e-9)
        reconstruct(read_job({"input": "s.zarr", "model": "model.pca", "output": "r.npy"}))
        assert_allclose(np.load("r.npy"), rows)


def test_a_group_that_the_model_has_not_seen_is_named():
    run(write_table("in.parquet", columns(ROWS, site=["a", "b"] * 150)), pca={"center_by": "site"})
    write_table("new.parquet", columns(ROWS[:3], site=["a", "b", "c"]))
    with pytest.raises(Error, match="no mean for site = 'c', met in row 2"):
        commands.score(read_job({"input": "new.parquet", "model": "model.pca"}))


HOURS = pd.date_range("2020-01-30", periods=300, freq="h")
LABELS = {
    "time": HOURS,
    "local": HOURS.tz_localize("Asia/Tokyo"),
    "text": HOURS.astype(str),
    "day": HOURS.date,
    "id": np.arange(300),
    "site": ["a", "b", None] * 100,
}


@pytest.mark.parametrize(
    ("select", "kept"),
    [
        ({"time": ["2020-01-31", "2020-02-01"]}, range(24, 72)),
        ({"local": [dt.date(2020, 1, 31), dt.date(2020, 2, 1)]}, range(24, 72)),
        ({"text": "2020-01"}, range(48)),
        ({"day": [None, "2020-01-30"]}, range(24)),
        ({"id": [9.5, 20], "site": "b"}, range(10, 21, 3)),
        ({"c0": [3, None]}, np.flatnonzero(ROWS[:, 0] >= 3)),
    ],
)
def test_select_keeps_inclusive_ranges(select, kept):
    summary = run(write_table("in.parquet", columns(ROWS, **LABELS)), 2, "s.parquet", select=select)
    assert (summary["rows"], summary["rows_unselected"]) == (len(kept), 300 - len(kept))
    written = read_scores("s.parquet")
    assert_array_equal(written["id"], kept)
    assert_allclose(written["scores"], oracle.scored(ROWS[kept], 2)[0], atol=1e-9)


@pytest.mark.parametrize("output", ["s.zarr", "s.npy"])
def test_selected_rows_fill_array_outputs_without_holes(small_tasks, output):
    rows = sample(40_000, 3)
    write_table("in.parquet", columns(rows, id=np.arange(40_000)), row_group_size=8_192)
    job = {
        "input": {"path": "in.parquet", "select": {"id": [9_000, 29_999]}},
        "pca": {"n_components": 2},
    }
    for command in (commands.run, commands.score):
        command(read_job(job | {"model": "m.pca", "output": output}))
        assert_allclose(
            read_scores(output)["scores"], oracle.scored(rows[9_000:30_000], 2)[0], atol=1e-9
        )


def test_unselected_partitions_are_not_opened():
    for day in (2, 9, 10):
        write_table(f"in/day={day}/0.parquet", columns(ROWS))
    open("in/day=2/0.parquet", "wb").close()
    summary = run("in", select={"day": [9, 10]})
    assert (summary["rows"], summary["partitions_unselected"]) == (600, 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"row_weights": "c0"}, r"weight 'c0' is -.* in row"),
        ({"row_weights": "share"}, "add up to 1,"),
        ({"row_weights": "site"}, "cannot use column 'site'"),
        ({"row_weights": "shar"}, "Did you mean 'share'"),
        ({"pca": {"center_by": "site"}}, "'site' is empty in row 2"),
        ({"pca": {"center_by": "time.mnth"}}, "Did you mean 'month'"),
        ({"pca": {"center_by": "id.month"}}, "cannot be read as one"),
        ({"pca": {"center_by": "day", "center": False}}, "center cannot be false"),
        ({"select": {"id": [900, 999]}}, "300 were left out by input.select"),
        ({"select": {"id": "x"}}, "cannot compare column 'id'"),
        ({"select": {"id": [1, 2, 3]}}, "two ends of a range"),
        ({"select": {"us": ["2020-01-01", "2020-02-01"]}}, "two meanings"),
        ({"columns": ["c0", "dead"], "missing": "drop"}, "for gaps in dead"),
        ({"columns": ["c0", "dead"], "missing": "mean"}, "No row has a value for dead"),
    ],
)
def test_bad_settings_are_explained(settings, message):
    more = {"share": np.full(300, 1 / 300), "us": ["01/02/2020"] * 300, "dead": pa.nulls(300)}
    with pytest.raises(Error, match=message):
        run(write_table("in.parquet", columns(ROWS, **LABELS, **more)), **settings)


def test_too_many_groups_for_the_budget_are_refused():
    write_table("in.parquet", columns(sample(60_000, 20), id=np.arange(60_000) // 2))
    job = {"input": "in.parquet", "pca": {"center_by": "id"}}
    needed = commands.plan(read_job(job))["memory"]
    with pytest.raises(Error, match="so many groups"):
        streampca.run(job | {"compute": {"memory": needed}})
    assert streampca.run(job)["groups"] == 30_000
