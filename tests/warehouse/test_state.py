"""A nightly job reads the new day only, and gives the model of a full refit."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import streampca
from streampca import Error, GateTripped
from streampca.job import commands
from streampca.job.job_file import read_job
from streampca.storage import state
from tests import oracle
from tests.grids import climate
from tests.support import columns, contents, sample, shell, write_npy, write_table, write_text

MIXING = np.random.default_rng(0).normal(size=(3, 12)) * [[3], [2], [1]]


def readings(seed, n=200):
    random = np.random.default_rng(seed)
    return random.normal(size=(n, 3)) @ MIXING + random.normal(size=(n, 12)) / 4 + 1e6


def day(name, rows=None, file="0"):
    rows = readings(int(str(name).replace("-", ""))) if rows is None else rows
    write_table(f"in/day={name}/{file}.parquet", columns(rows))
    return rows


def job(pca=None, reading=None, **more):
    own = {"path": "in", "partition_by": "day", **(reading or {})}
    kept = {"path": "state", **more.pop("state", {})}
    return {
        "input": own,
        "pca": {"n_components": 3, **(pca or {})},
        "model": "m.pca",
        "state": kept,
        **more,
    }


def run(*arguments, **more):
    return streampca.run(job(*arguments, **more))


def assert_fits(summary, *parts):
    assert_allclose(summary["component_variances"], oracle.svd(np.vstack(parts))[0][:3], rtol=1e-9)


CHANGES = st.tuples(
    st.sampled_from(["write", "write", "remove"]), st.integers(7, 12), st.sampled_from("ab")
)


@given(
    nights=st.lists(st.lists(CHANGES, max_size=3), min_size=2, max_size=5),
    missing=st.sampled_from(["drop", "mean"]),
    last=st.sampled_from([None, 3]),
)
@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_any_history_gives_the_model_of_a_fresh_fit(nights, missing, last):
    for folder in ("in", "state"):
        shutil.rmtree(folder, ignore_errors=True)
    random, pca = np.random.default_rng(0), {"center_by": "site", "standardize": True}
    reading, known = {"missing": missing, "row_weights": "n"}, set()
    for night in [[("write", 13, "a")], *nights]:
        for change, name, file in night:
            path, n = (
                Path(f"in/day={name}/{file}.parquet"),
                60 if name == 13 else random.choice([0, 1, 50]),
            )
            rows = np.where(random.random((n, 12)) < 0.01, np.nan, readings(random.integers(99), n))
            labels = {"site": random.integers(0, 3, n), "n": random.integers(0, 3, n)}
            if change == "write" or path.exists():
                known.discard(name)
            write_table(path, columns(rows, **labels)) if change == "write" else path.unlink(
                missing_ok=True
            )
        days = sorted({int(path.parent.name[4:]) for path in Path("in").glob("*/*.parquet")})[
            -(last or 0) :
        ]

        summary = run(pca, reading, state={"last_partitions": last})

        fresh = job(pca, reading | {"select": {"day": [days[0], None]}}) | {
            "state": None,
            "model": None,
        }
        fresh = streampca.run(fresh)
        assert_allclose(summary["component_variances"], fresh["component_variances"], rtol=1e-9)
        assert (summary["rows"], summary["missing_cells"]) == (
            fresh["rows"],
            fresh["missing_cells"],
        )
        assert summary["partitions_read"] == [f"day={name}" for name in days if name not in known]
        known |= set(days)


@pytest.mark.parametrize("suffix", ["npy", "csv", "npz"])
def test_each_file_is_a_partition(suffix, small_tasks):
    def write(number, rows):
        Path("in").mkdir(exist_ok=True)
        {
            "npy": write_npy,
            "csv": write_text,
            "npz": lambda p, r: sparse.save_npz(p, sparse.csr_array(r)),
        }[suffix](f"in/{number}.{suffix}", rows)
        return rows

    parts = [write(number, readings(number, n)) for number, n in ((8, 20_000), (9, 70))]
    run(reading={"partition_by": None})
    parts.append(write(10, readings(10, 55)))
    summary = run(reading={"partition_by": None})
    assert (summary["rows_read"], summary["limits"]) == (55, "empirical")
    assert_fits(summary, *parts)


def test_a_correction_that_keeps_the_size_and_the_time_is_noticed():
    path = Path(write_npy("in/day=1/0.npy", readings(1)))
    run(), (status := path.stat())
    write_npy(path, readings(2)), os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert_fits(run(), readings(2))


def test_a_growing_zarr_array():
    rows = readings(0, 1_030)
    array = zarr.create_group("in.zarr", zarr_format=2).create_array(
        "x", data=rows[:950], chunks=(100, 5)
    )
    zarr.consolidate_metadata("in.zarr")
    own = {"path": "in.zarr", "partition_by": None}
    run(reading=own)
    array.append(rows[950:])
    assert run(reading=own)["rows_read"] == 130
    array[333, 7] = rows[333, 7] = 1e6 + 50
    summary = run(reading=own)
    assert summary["rows_read"] == 100
    assert_fits(summary, rows)


@pytest.mark.parametrize("archive", ["in.zarr", "in"])
def test_a_growing_archive_of_grids(archive):
    sst = climate.field(180)
    own, pca = (
        {"path": archive, "partition_by": None, "feature_weights": "sqrt_coslat"},
        {"center_by": "time.month"},
    )
    if archive == "in":
        climate.by_year(sst[:120]), run(pca, own), climate.by_year(sst[120:])
    else:
        climate.write(sst[:120], archive, encoding={"sst": {"chunks": (60, 7, 8)}}), run(pca, own)
        climate.write(sst[120:], archive, append_dim="time")
    summary = run(pca, own, output="s.nc")
    assert (summary["rows_read"], summary["rows_scored"]) == (60, 180)
    fresh = streampca.run(job(pca, own) | {"state": None})
    assert_allclose(summary["component_variances"], fresh["component_variances"], rtol=1e-9)


def test_solving_anew_reads_nothing_and_other_changes_rebuild():
    rows = np.vstack([day(1), day(2)])
    run()
    summary = run({"n_components": 2, "standardize": True, "whiten": True})
    assert summary["rows_read"] == 0
    assert_allclose(summary["component_variances"], oracle.svd(rows, standardize=True)[0][:2])
    assert commands.plan(read_job(job()))["partitions_read"] == []
    summary = run(reading={"exclude": ["c0"]})
    assert summary["warnings"][-1] == "The state is rebuilt, since the features changed."
    assert_fits(summary, rows[:, 1:])
    assert len(list(Path("state").glob("*.npz"))) == 3


def test_a_new_file_must_agree_with_the_old_ones():
    day(1), day(2), run()
    write_table("in/day=3/0.parquet", columns(readings(3), extra=np.ones(200)))
    with pytest.raises(Error, match="The files disagree: column 'extra'"):
        run()


def test_empirical_limits_hold_as_days_are_added():
    def heavy(seed, n):
        return (readings(seed, n) - 1e6) * np.random.default_rng(seed + 500).lognormal(size=(n, 1))

    for number in range(1, 31):
        day(number, heavy(number, 5_000))
        if number in (1, 2, 15, 29, 30):
            run()
    pca = streampca.load("m.pca")
    found = pca.diagnose(heavy(99, 100_000))
    assert_allclose(
        [(found.q > pca.q_limit_).mean(), (found.t2 > pca.t2_limit_).mean()], 0.0105, atol=0.0035
    )


def test_the_new_day_is_judged_by_a_model_that_has_not_seen_it():
    for number in range(1, 31):
        day(number)
    stuck = readings(31)
    stuck[:, 5] = 1e6 + 6 * stuck[:, 5].std()
    day(31, stuck)
    how = {"n_components": 4, "standardize": True}
    summary = run(how, state={"holdout": 1}, output="s.parquet")
    assert (summary["rows"], summary["rows_scored"], summary["partitions_scored"]) == (
        6_000,
        200,
        ["day=31"],
    )
    assert summary["outliers"] > 195
    assert (
        commands.score(read_job(job(how, state={"holdout": 1})))["outliers"] == summary["outliers"]
    )
    run(how, output="s.parquet")
    assert pd.read_parquet("s.parquet").outlier[-200:].mean() < 0.5


@pytest.mark.parametrize("path", ["state", None])
@pytest.mark.parametrize(
    "names", [(9, 10, 11), ("02", "10", "11"), ("2024-9-30", "2024-10-01", "2024-10-02")]
)
def test_partitions_are_ordered_by_value(names, path):
    parts = [day(name) for name in names]
    assert_fits(run(state={"last_partitions": 2, "path": path}), *parts[1:])


def test_days_under_months_and_dates_that_could_be_read_two_ways():
    for month, date in ((1, 1), (1, 31), (2, 1)):
        write_table(f"in/month={month}/day={date}/0.parquet", columns(readings(month + date)))
    assert_fits(run(state={"last_partitions": 1}), readings(3))
    shutil.rmtree("in"), day("01-02-2024"), day("02-01-2024")
    with pytest.raises(Error, match="can be read in two ways"):
        run(state={"holdout": 1})


@pytest.mark.parametrize("by", ["day", None])
def test_a_backfill_uses_older_state_and_keeps_newer(by):
    parts = [day(f"2024-01-{number:02}") for number in range(8, 13)]
    run(reading={"partition_by": by})
    Path("job.yaml").write_text(
        json.dumps(
            job(
                reading={"partition_by": by},
                state={"last_partitions": 2, "holdout": 1},
                output="s.zarr",
            )
        )
    )
    summary = json.loads(
        shell("run", "-c", "job.yaml", "--as-of", "2024-01-10", "--json", check=True).stdout
    )
    assert (summary["rows_read"], summary["rows_scored"]) == (0, 200)
    assert_fits(summary, *parts[:2])
    assert run(reading={"partition_by": by})["rows_read"] == 0
    for as_of, message in {"2023-01-01": "as early as", "soon": "cannot be compared"}.items():
        with pytest.raises(Error, match=message):
            run(reading={"partition_by": by}, state={"as_of": as_of})


def test_a_day_that_never_arrived_trips_the_gate():
    day("2024-01-01"), day("2024-01-02")
    gate = {"max_missing_rate": 0.2}
    assert run(state={"holdout": 1, "as_of": "2024-01-02"}, monitor=gate)["status"] == 0
    with pytest.raises(GateTripped, match="2024-01-03 has no partition"):
        run(state={"holdout": 1, "as_of": "2024-01-03"}, monitor=gate)


def test_a_partitioned_output_gains_only_what_is_new():
    def night(**more):
        summary = run(output={"path": "s.parquet", "mode": "partitions"}, **more)
        table = pd.read_parquet("s.parquet")
        return summary, table.groupby("day", observed=True).model_id.agg(["first", "size"]).to_dict(
            "index"
        )

    day(9), day(10)
    first, _ = night()
    day(11), day(10, readings(1, 50))
    second, written = night()
    assert second["partitions_scored"] == ["day=10", "day=11"]
    old, new = first["model_id"], second["model_id"]
    assert written == {
        9: {"first": old, "size": 200},
        10: {"first": new, "size": 50},
        11: {"first": new, "size": 200},
    }
    again, unchanged = night()
    assert (again["rows_scored"], again["model_id"], unchanged) == (0, new, written)
    with pytest.raises(Error, match="other columns"):
        night(pca={"n_components": 2})
    shutil.rmtree("s.parquet")
    assert night()[0]["rows_scored"] == 450

    day(12, readings(12) + np.eye(12)[0] * np.r_[[3] * 20, [0] * 180][:, None])
    for _ in range(2):
        with pytest.raises(GateTripped, match="day=12"):
            night(monitor={"max_outlier_rate": 0.08})


def test_signs_follow_the_previous_model_and_drift_is_measured():
    rows = np.random.default_rng(0).normal(size=(500, 3))
    rows = np.linalg.qr(rows - rows.mean(axis=0))[0] * [9, 2, 1]

    def fit(degrees, shift=0.0, scale=1.0):
        c, s = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        write_npy("in.npy", scale * rows @ [[c, -s, 0], [s, c, 0], [0, 0, 1]] + [0, 0, shift])
        return streampca.run({"input": "in.npy", "pca": {"n_components": 1}, "model": "m.pca"})[
            "drift"
        ]

    assert fit(44) is None
    drift = fit(46, np.sqrt(86 / 499), 2)
    assert streampca.load("m.pca").components_[0, 0] > 0  # Its largest entry is now the other.
    assert_allclose([drift["angle"], drift["mean_shift"], drift["variance_ratio"]], [2, 1, 4])
    assert drift["most_shifted"] == "x2"


def test_a_retried_drift_gate_trips_again_until_it_is_accepted():
    day(1)
    Path("job.yaml").write_text(
        json.dumps(job(monitor={"max_drift": 15}, output="s.parquet", report="r.html"))
    )
    shell("run", "-c", "job.yaml", check=True)
    before = contents("s.parquet"), Path("m.pca").read_bytes(), Path("r.html").read_bytes()
    day(2, sample(2_000, 12) * 9 + 1e6)
    for _ in range(2):
        done = shell("run", "-c", "job.yaml", "--json")
        summary = json.loads(done.stdout)
        assert (done.returncode, summary["status"], summary["gates"][0]["gate"]) == (
            3,
            3,
            "max_drift",
        )
        assert (
            contents("s.parquet"),
            Path("m.pca").read_bytes(),
            Path("r.html").read_bytes(),
        ) == before
    assert streampca.load("m.pca.rejected").model_.id == summary["model_id"]
    shutil.copy("m.pca.rejected", "m.pca")
    assert streampca.run("job.yaml")["rows_scored"] == 2_200
    assert not Path("m.pca.rejected").exists()
    with pytest.raises(GateTripped, match="cannot be compared"):
        run(reading={"exclude": ["c0"]}, monitor={"max_drift": 15})


# Runs a job that is killed once it has saved two partitions.
DYING = """
import os, signal
from streampca.cli import main
from streampca.storage.state import StateFolder

usual = StateFolder.save

def save(self, *arguments):
    if len(self.names()) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    usual(self, *arguments)

StateFolder.save = save
main()
"""


def test_a_killed_run_leaves_its_work_and_no_lock():
    parts = [day(number) for number in range(5)]
    Path("job.yaml").write_text(json.dumps(job(compute={"workers": 1})))
    killed = subprocess.run([sys.executable, "-c", DYING, "run", "-c", "job.yaml", "-q"])
    assert killed.returncode == -signal.SIGKILL
    summary = run()
    assert summary["rows_read"] == 600
    assert_fits(summary, *parts)


def test_an_overlapping_run_is_refused_and_damage_is_mended():
    parts = [day(1), day(2)]
    with state.claimed("state"), pytest.raises(Error, match="Another run"):
        run()
    run()
    for path in Path("state").glob("*.npz"):
        path.write_bytes(path.read_bytes()[:-900])
    summary = run()
    assert "damaged" in summary["warnings"][-1]
    assert_fits(summary, *parts)
    assert Path("state").stat().st_mode & 0o077 == 0
    Path("state/notes.txt").touch()
    with pytest.raises(Error, match="holds other things"):
        run()
