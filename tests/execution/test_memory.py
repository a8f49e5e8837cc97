"""Measured peak memory, against the plan and the budget."""

import json
import re
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
import zarr

from streampca import Error
from tests.support import columns, run, sample, write_npy, write_table

MEASURED = """
import json, sys, streampca
summary = streampca.run(json.loads(sys.argv[1]))
peak = open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
print(json.dumps([int(peak) * 1024, summary["memory"]]))
"""

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")


def peak_and_plan(path, output, memory="512MB", d=8):
    job = {"input": path, "pca": {"n_components": d}, "output": output, "model": "m.pca"}
    job["compute"] = {"memory": memory, "workers": 2}
    return json.loads(subprocess.check_output([sys.executable, "-c", MEASURED, json.dumps(job)]))


def noise(n, m):
    return np.random.default_rng(0).random((n, m), np.float32)


def in_zarr(rows, chunks):
    zarr.create_array("in.zarr", data=rows, chunks=chunks)
    return "in.zarr"


LARGE = {
    "zarr": lambda: in_zarr(noise(1_500_000, 100), (50_000, 100)),
    "zarr columns": lambda: in_zarr(noise(100, 1_500_000).T, (1_500_000, 1)),
    "parquet one row group": lambda: write_table(
        "in.parquet", columns(noise(150, 1_000_000).T), use_dictionary=False
    ),
    "parquet with documents as keys": lambda: write_table(
        "in.parquet", columns(noise(150_000, 8), text=[f"{i:04000}" for i in range(150_000)])
    ),
    "csv": lambda: (
        pa.csv.write_csv(pa.table(columns(noise(50, 1_100_000).T)), "in.csv") or "in.csv"
    ),
    "parquet one row group of lists": lambda: write_table(
        "in.parquet", {"e": pa.FixedSizeListArray.from_arrays(noise(300_000, 500).ravel(), 500)}
    ),
}


@linux_only
@pytest.mark.parametrize("layout", LARGE)
def test_input_larger_than_the_budget_stays_under_it(layout):
    peak, planned = peak_and_plan(LARGE[layout](), "s.zarr" if "zarr" in layout else "s.parquet")
    assert peak <= planned <= 512e6


@linux_only
def test_embeddings_in_row_groups_stay_within_the_plan():
    lists = pa.FixedSizeListArray.from_arrays(noise(200_000, 500).ravel(), 500)
    write_table("in.parquet", {"e": lists}, row_group_size=25_000)
    for memory in (512e6, 1e9):
        peak, planned = peak_and_plan("in.parquet", "s.zarr", int(memory))
        assert peak <= planned <= memory


@linux_only
def test_ten_times_the_rows_take_the_same_memory():
    rows = noise(200_000, 100)
    run(write_npy("in/0.npy", rows), 8, "s.parquet")  # Compiling would raise the first peak.
    few, _ = peak_and_plan("in", "s.parquet")
    for number in range(1, 10):
        write_npy(f"in/{number}.npy", rows)
    many, _ = peak_and_plan("in", "s.parquet")
    assert many < 1.1 * few


@linux_only
@pytest.mark.parametrize("d", [8, 0.99])
def test_many_features_stay_within_the_plan(d):
    peak, planned = peak_and_plan(write_npy("in.npy", noise(17_000, 2_000)), "s.parquet", "2GB", d)
    assert peak <= planned


def test_a_refusal_names_a_budget_that_suffices():
    write_npy("in.npy", sample(100, 5))
    with pytest.raises(Error, match=r"compute\.memory is 100MB") as refusal:
        run("in.npy", compute={"memory": "100MB"})
    enough = re.search(r"Raise compute.memory to (\w+)", str(refusal.value))[1]
    assert run("in.npy", compute={"memory": enough})["rows"] == 100


@pytest.mark.parametrize(
    ("shape", "chunks", "message"),
    [((10**6, 10**7), (1, 10**6), "10,000,000 features"), ((10**8, 4), (10**8, 4), "chunks")],
)
def test_a_job_that_cannot_fit_is_refused_before_reading(shape, chunks, message):
    zarr.create_array("in.zarr", shape=shape, chunks=chunks, dtype="f4", fill_value=np.nan)
    with pytest.raises(Error, match=message):
        run("in.zarr", compute={"memory": "1GB"})
