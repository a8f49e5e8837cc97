"""Inputs, outputs and models by URL, against an S3 server on loopback."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose
from scipy import sparse

import streampca
from streampca import Error
from streampca.job.export import export
from streampca.storage.model_file import is_model
from streampca.storage.publish import staged
from tests import oracle
from tests.support import (
    columns,
    contents,
    read_scores,
    run,
    sample,
    shell,
    write_anndata,
    write_npy,
    write_table,
    write_text,
)

ROWS = sample(20_000, 4)

# Runs a job that is killed as it is about to copy its marker into place.
DYING = """
import os, signal, s3fs
from streampca.cli import main

usual = s3fs.S3FileSystem._cp_file

async def copy(self, source, *arguments, **options):
    if source.endswith("_SUCCESS"):
        os.kill(os.getpid(), signal.SIGKILL)
    await usual(self, source, *arguments, **options)

s3fs.S3FileSystem._cp_file = copy
main()
"""


def hive_parts():
    for day, rows in zip((9, 10), np.split(ROWS, 2), strict=True):
        write_table(f"in/t/day={day}/0.parquet", columns(rows))
    write_table("in/t/_temporary/0.parquet", columns(ROWS))


def grid():
    return xr.Dataset({"v": (("time", "x"), ROWS)})


INPUTS = {
    "t": hive_parts,
    "t/*/*.parquet": hive_parts,
    "x.npy": lambda: write_npy("in/x.npy", np.asfortranarray(ROWS)),
    "x.csv": lambda: write_text("in/x.csv", ROWS),
    "x.csv.gz": lambda: write_text("in/x.csv.gz", ROWS),
    "x.zarr": lambda: zarr.create_array(
        "in/x.zarr", data=ROWS, chunks=(3_000, 4), shards=(9_000, 4)
    ),
    "x.nc": lambda: grid().to_netcdf("in/x.nc", encoding={"v": {"zlib": True}}),
    "classic.nc": lambda: grid().to_netcdf("in/classic.nc", format="NETCDF3_CLASSIC"),
    "x.npz": lambda: sparse.save_npz("in/x.npz", sparse.csc_array(ROWS)),
    "x.h5ad": lambda: write_anndata("in/x.h5ad", sparse.csr_matrix(ROWS)),
    "gzip.zarr": lambda: zarr.create_array(
        "in/gzip.zarr", data=ROWS, compressors=zarr.codecs.GzipCodec()
    ),
}


@pytest.mark.parametrize("name", INPUTS)
def test_inputs(store, bucket, small_tasks, name):
    Path("in").mkdir()
    INPUTS[name]()
    store.put("in", f"{bucket}/in", recursive=True)
    summary = run(f"{bucket}/in/{name}", 2, "s.npy")
    assert summary["keys"] == {"t": ["day"], "x.h5ad": ["obs_names"]}.get(
        name.partition("/")[0], []
    )
    assert_allclose(np.load("s.npy"), oracle.scored(ROWS, 2)[0], atol=1e-9)


@pytest.mark.parametrize("shards", [None, (2_100, 3)])
def test_small_chunks_land_in_their_places_and_absent_ones_are_counted(store, bucket, shards):
    rows = ROWS[:8_000].copy()
    rows[700:2_100, :3] = 0
    zarr.create_array("x.zarr", data=rows, chunks=(700, 3), shards=shards)
    store.put("x.zarr", url := f"{bucket}/x.zarr", recursive=True)
    assert "Absent Zarr chunks: 2," in str(run(url, 2, "s.npy")["warnings"])
    assert_allclose(np.load("s.npy"), oracle.scored(rows, 2)[0], atol=1e-9)

    store.pipe(f"{url}/c/1/1", b"damaged")
    with pytest.raises(Error, match="c/1/1"):
        run(url, 2)


def test_more_tasks_than_cores_wait_for_a_store_and_give_the_same_model(
    store, bucket, small_tasks, monkeypatch
):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    store.put(write_npy("in.npy", sample(60_000, 4)), url := f"{bucket}/in.npy")
    jobs = [(url, {}), (url, {"workers": 2}), ("in.npy", {})]
    summaries = [run(path, 2, compute=compute) for path, compute in jobs]
    assert [each["workers"] for each in summaries] == [4, 2, 1]
    assert len({each["model_id"] for each in summaries}) == 1


@pytest.mark.parametrize("name", ["s.parquet", "s.zarr", "s.nc", "s.npy", "s.csv"])
def test_outputs_and_models_equal_local_ones_and_replace_earlier_ones(
    store, bucket, small_tasks, name
):
    write_table("in.parquet", columns(ROWS, id=range(20_000)), row_group_size=7_001)
    for d in (3, 2):
        run("in.parquet", d, f"local/{name}", "local/m.pca")
        summary = run("in.parquet", d, f"{bucket}/out/{name}", f"{bucket}/out/m.pca")
    store.get(f"{bucket}/out", "fetched", recursive=True)
    assert contents("fetched") == contents("local")
    assert streampca.load(f"{bucket}/out/m.pca").model_.id == summary["model_id"]


def test_commands_and_worker_processes(store, bucket):
    store.put(write_npy("in.npy", ROWS), f"{bucket}/in.npy")
    model = ["-m", f"{bucket}/m.pca"]
    processes = ["--set", "compute.scheduler=processes", "--json"]
    done = shell("run", f"{bucket}/in.npy", "-d", "4", *model, "-o", f"{bucket}/s.zarr", *processes)
    assert json.loads(done.stdout)["rows"] == len(ROWS)
    shell("reconstruct", f"{bucket}/s.zarr", *model, "-o", "r.npy", check=True)
    assert_allclose(np.load("r.npy"), ROWS)
    export(f"{bucket}/m.pca", f"{bucket}/m.npz")
    with store.open(f"{bucket}/m.npz") as file, np.load(file) as served:
        assert served["weights"].shape == (4, 4)


def test_a_failed_run_changes_nothing_and_a_killed_one_is_finished(store, bucket):
    output = f"{bucket}/s.parquet"
    run(write_npy("in.npy", ROWS), 2, output)
    before = store.cat(store.find(bucket))
    write_npy("bad.npy", np.r_[ROWS, ROWS * np.nan])
    assert shell("score", "bad.npy", "-m", "model.pca", "-o", output).returncode == 2
    assert store.cat(store.find(bucket)) == before

    killed = subprocess.run(
        [sys.executable, "-c", DYING, "run", "in.npy", "-d", "3", "-o", output, "-q"]
    )
    assert killed.returncode == -signal.SIGKILL
    assert not store.exists(f"{output}/_SUCCESS")
    with pytest.raises(Error, match="missing"):
        run("bad.npy", 2, output)
    store.get(bucket, "fetched", recursive=True)
    assert [path.name for path in Path("fetched").iterdir()] == ["s.parquet"]
    assert read_scores("fetched/s.parquet")["scores"].shape == (20_000, 3)


def test_of_two_overlapping_runs_the_later_wins(bucket):
    with staged(f"{bucket}/m.pca", is_model) as earlier:
        run(write_npy("in.npy", ROWS), model=f"{bucket}/m.pca")
        earlier.path.write_bytes(b"half")
        with pytest.raises(Error, match="later run"):
            earlier.publish()
    assert streampca.load(f"{bucket}/m.pca").n_samples_ == len(ROWS)


def test_mistakes_are_explained(store, bucket):
    store.put(write_table("in.parquet", columns(ROWS)), f"{bucket}/theirs.parquet/0.parquet")
    cases = {
        "does not exist": (f"{bucket}/nothing.npy", None),
        "No file matches": (f"{bucket}/*.npy", None),
        "no-such-bucket": ("s3://no-such-bucket/x.npy", None),
        "Cannot write s3://no-such-bucket": ("in.parquet", "s3://no-such-bucket/s.npy"),
        "did not write": ("in.parquet", f"{bucket}/theirs.parquet"),
        "overlaps": (f"{bucket}/theirs.parquet", f"{bucket}/theirs.parquet"),
        "may not hold a password": ("s3://me:hunter2@bucket/x.npy", None),
        "install its store's client": ("nosuchstore://bucket/x.npy", None),
    }
    for message, (location, output) in cases.items():
        with pytest.raises(Error, match=message) as refusal:
            run(location, 2, output)
        assert "hunter2" not in str(refusal.value)
    assert not store.exists("no-such-bucket")


def test_state_and_a_partitioned_output(store, bucket):
    job = {"input": {"path": f"{bucket}/in", "partition_by": "day"}, "state": f"{bucket}/state"}
    job |= {
        "output": {"path": f"{bucket}/s.parquet", "mode": "partitions"},
        "pca": {"n_components": 2},
    }
    for day, rows in enumerate(np.split(ROWS, 2)):
        store.put(write_table("day.parquet", columns(rows)), f"{bucket}/in/day={day}/0.parquet")
        summary = streampca.run(job | {"report": f"{bucket}/r.html", "model": f"{bucket}/m.pca"})
        assert summary["rows_read"] == summary["rows_scored"] == 10_000
    assert_allclose(summary["component_variances"], oracle.svd(ROWS)[0][:2])
    store.get(f"{bucket}/s.parquet", "s.parquet", recursive=True)
    assert len(read_scores("s.parquet")["q"]) == 20_000
