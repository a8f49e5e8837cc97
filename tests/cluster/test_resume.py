"""What a rerun keeps of a stopped run's work, and what it discards."""

import shutil
import signal
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import zarr

import streampca
from benchmarks.workloads import remove
from streampca.core.moments import Moments
from streampca.execution.reduction import Node
from streampca.storage import archive
from tests.cluster import jobs
from tests.cluster.jobs import N, litter, published, signalled
from tests.support import sample

pytestmark = pytest.mark.usefixtures("small_tasks")


def undisturbed(job):
    streampca.run(job)
    expected = published("")
    for folder in ("out", "state"):
        shutil.rmtree(folder, ignore_errors=True)
    return expected


def stopped(job, phase, event=20, number=signal.SIGTERM):
    done = signalled(job, phase, event, number)
    assert (done.returncode, published("")) == (1, {})
    assert "Progress is saved" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_the_fit_so_far_and_compute_may_change(number):
    expected = undisturbed(job := jobs.job("zarr"))
    stopped(job, "fit", number=number)
    [progress] = Path("out").glob(".*progress*")
    assert progress.stat().st_mode & 0o077 == 0
    summary = streampca.run(job | {"compute": {"workers": 1, "memory": "3GB"}})
    assert (summary["rows"], published(""), litter()) == (N, expected, [])
    assert 0 < summary["rows_read"] < 0.6 * N


@pytest.mark.parametrize("name", ["table", "text", "grid", "state"])
def test_scoring_goes_on_where_it_stopped(name):
    expected = undisturbed(job := jobs.job(name))
    stopped(job, "score", 5)
    summary = streampca.run(job)
    assert (summary["rows_read"], published(""), litter()) == (0, expected, [])
    assert 0 < summary["rows_scored_earlier"] < summary["rows_scored"]


@pytest.mark.parametrize(("name", "event"), [("gram", 4), ("krylov", 20), ("state", 14)])
def test_the_other_routes_go_on_too(name, event):
    expected = undisturbed(job := jobs.job(name))
    stopped(job, "fit", event)
    summary = streampca.run(job)
    assert (published(""), litter()) == (expected, [])
    assert summary["rows_read"] < summary["rows"] - 30_000 * (name == "state")


def test_a_run_that_saves_nothing_clears_what_was_saved():
    expected = undisturbed(job := jobs.job("zarr"))
    stopped(job, "score", 5)
    summary = streampca.run(job | {"compute": {"checkpoint_seconds": None}})
    assert (summary["rows_read"], published(""), litter()) == (N, expected, [])


def test_without_a_signal_progress_is_saved_as_it_ages():
    expected = undisturbed(job := jobs.job("zarr", checkpoint_seconds=0.01))
    assert signalled(job, "score", 30, signal.SIGKILL).returncode == -signal.SIGKILL
    summary = streampca.run(job)
    assert (summary["rows_read"], published("")) == (0, expected)
    assert summary["rows_scored_earlier"]


def _rewrite_a_chunk(job):
    zarr.open_array("in.zarr")[:10] = 7


def _damage_the_progress(job):
    for path in Path("out").glob(".*progress*/*.npz"):
        path.write_bytes(path.read_bytes()[:200] + b"?" + path.read_bytes()[201:-1])


@pytest.mark.parametrize(
    "change", [_rewrite_a_chunk, _damage_the_progress, lambda job: job["pca"].update(whiten=True)]
)
def test_progress_is_discarded_once_it_cannot_be_trusted(change):
    stopped(job := jobs.job("zarr"), "score")
    change(job)
    summary, files = streampca.run(job), published("")
    assert (summary["rows_read"], summary["rows_scored_earlier"], litter()) == (N, 0, [])
    shutil.rmtree("out")
    assert files == undisturbed(job)


@pytest.mark.parametrize("gone", [".*.streampca-*", ".*/new/part-00000.parquet"])
def test_rows_are_scored_again_if_their_staged_parts_are_gone(gone):
    expected = undisturbed(job := jobs.job("zarr"))
    stopped(job, "score")
    remove(*Path("out").glob(gone))
    summary = streampca.run(job)
    assert (summary["rows_read"], summary["rows_scored_earlier"]) == (0, 0)
    assert published("") == expected


def test_a_database_in_and_out():
    rows = [(i // 10_000, i, *row) for i, row in enumerate(sample(80_000, 3).tolist())]
    with closing(sqlite3.connect("in.db")) as database, database:
        database.execute("create table t (day integer, id integer, a real, b real, c real)")
        database.executemany("insert into t values (?, ?, ?, ?, ?)", rows)
    Path("scratch").mkdir()
    job = {"input": {"sql": {"url": "sqlite:///in.db", "table": "t"}, "partition_by": "day"}}
    job |= {"pca": {"n_components": 2}, "compute": {"scratch": "scratch"}}
    job |= {"output": {"sql": {"url": "sqlite:///out.db", "table": "s"}}}

    def scores():
        with closing(sqlite3.connect("out.db")) as database:
            return database.execute("select * from s").fetchall()

    stopped(job, "score", 7)
    assert streampca.run(job)["rows_scored_earlier"]
    resumed = scores()
    assert not streampca.run(job)["rows_scored_earlier"]
    assert (len(resumed), resumed, litter()) == (80_000, scores(), [])


def test_saved_values_come_back_as_they_were_and_name_only_records():
    value = {1: (Node(0, 2), [np.float32(0.1), float("inf")], Counter(a=2), Moments.empty(2), None)}
    archive.write(Path("value.npz"), *archive.flattened(value))
    assert repr(archive.rebuilt(*archive.read(Path("value.npz")))) == repr(value)
    for name in ("os:system", "streampca.storage.archive:Path", "streampca:run"):
        with pytest.raises(ValueError, match="no record"):
            archive.rebuilt([name, "true"], {})
