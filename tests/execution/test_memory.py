"""Measured peak memory, against the plan and the budget."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose
from scipy import sparse

import streampca
from streampca import Error
from streampca.execution.budget import Budget, Demand
from tests import oracle
from tests.support import columns, run, sample, write_anndata, write_npy, write_table
from tests.warehouse.test_sql import Database

MEASURED = """
import json, sys, streampca
summary = streampca.run(json.loads(sys.argv[1]))
peak = open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
print(json.dumps([int(peak) * 1024, summary["memory"]]))
"""

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")


def peak_and_plan(path, output, memory="512MB", d=8, **more):
    job = more | {"input": path, "pca": {"n_components": d}, "output": output, "model": "m.pca"}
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
    for number in range(1, 30):
        Path(f"in/{number}.npy").hardlink_to("in/0.npy")
    # Three files give each thread enough tasks for its allocator to settle.
    few, many = (peak_and_plan(path, "s.parquet")[0] for path in ("in/[012].npy", "in"))
    assert many < 1.1 * few


@linux_only
@pytest.mark.parametrize("d", [8, 0.99])
def test_many_features_stay_within_the_plan(d):
    peak, planned = peak_and_plan(write_npy("in.npy", noise(17_000, 2_000)), "s.parquet", "2GB", d)
    assert peak <= planned


def archive():
    time = pd.date_range("1900", periods=60_000, freq="6h")
    cells = noise(60_000, 2_000).reshape(-1, 40, 50)
    cells[:, :5, :9] = np.nan
    data = xr.Dataset({"v": (("time", "lat", "lon"), cells)}, {"time": time})
    Path("in").mkdir()
    for start in range(0, 60_000, 1_500):
        data.isel(time=slice(start, start + 1_500)).to_netcdf(f"in/{start}.nc")
    return "in"


def wide(n, m):
    rows = noise(n, m)
    rows += np.outer(np.sin(np.arange(n)), np.cos(np.arange(m))).astype("f4")
    return rows


def scattered(n, m, cells):
    random = np.random.default_rng(0)
    columns = (m * random.random(cells) ** 3).astype(int)
    values = random.random(cells, "f4"), (random.integers(0, n, cells), columns)
    return sparse.coo_array(values, (n, m))


ROUTES = {
    "netcdf": (archive, "s.nc", "512MB", {"report": "r.html"}),
    "netcdf 3": (
        lambda: (
            xr.Dataset({"v": (("time", "x"), noise(10**6, 150))}).to_netcdf(
                "in.nc", format="NETCDF3_64BIT"
            )
            or "in.nc"
        ),
        "s.nc",
        "400MB",
        {},
    ),
    "gram": (lambda: in_zarr(wide(400, 400_000), (400, 5_000)), "s.zarr", "700MB", {}),
    "krylov": (lambda: write_npy("in.npy", wide(12_000, 12_000)), "s.npy", "512MB", {}),
    "sparse": (
        lambda: write_anndata("in.h5ad", scattered(60_000, 30_000, 10**7).tocsc()),
        "s.parquet",
        "900MB",
        {"monitor": {"contributions": 3}, "report": "r.html"},
    ),
}


@linux_only
@pytest.mark.parametrize("route", ROUTES)
def test_every_route_stays_within_its_plan(route):
    write, output, memory, more = ROUTES[route]
    peak, planned = peak_and_plan(write(), output, memory, 1, **more)
    assert peak <= planned


@linux_only
@pytest.mark.parametrize("kind", ["postgresql", "duckdb"])
def test_a_table_larger_than_the_budget_in_and_out(request, kind):
    cells = ", ".join(f"sin(i * {j}.5::float8) as c{j}" for j in range(1, 61))
    table = "unlogged table" if kind == "postgresql" else "table"
    create = (
        f"create {table} large as select i as id, {cells} from generate_series(1, 1100000) s(i)"
    )
    url = request.getfixturevalue("postgres") if kind == "postgresql" else "duckdb:///w.db"
    Database(url)(create)
    source, target = ({"sql": {"url": url, "table": name}} for name in ("large", "large_scores"))
    peak, planned = peak_and_plan(source, target)
    assert peak <= planned <= 512e6


@linux_only
def test_a_few_very_wide_rows_take_under_a_gigabyte():
    rows = wide(103, 207_400)
    peak, _ = peak_and_plan(write_npy("in.npy", rows), "s.npy", "1GB", 10)
    assert peak < 1e9
    assert_allclose(
        streampca.load("m.pca").explained_variance_, oracle.svd(rows)[0][:10], rtol=1e-5
    )


@linux_only
def test_a_refusal_names_a_budget_that_suffices_even_to_compile(monkeypatch):
    # So steep a spectrum needs the kernels of both precisions.
    write_npy(
        "in.npy", (sample(5_000, 40) * np.geomspace(1, 1e-4, 40) @ noise(40, 40)).astype("f4")
    )
    with pytest.raises(Error, match=r"compute\.memory is 100MB") as refusal:
        run("in.npy", 20, "s.parquet", compute={"memory": "100MB"})
    enough = re.search(r"Raise compute.memory to (\w+)", str(refusal.value))[1]
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(Path("kernels").absolute()))
    peak, planned = peak_and_plan("in.npy", "s.parquet", enough, 20)
    assert peak <= planned


def test_a_refusal_gives_the_whole_size_of_its_cause():
    with pytest.raises(Error, match="The solve takes 400MB"):
        Budget(300_000_000, 255e6, 1, 1, 1).slots(Demand(400e6, cause="The solve"))


@pytest.mark.parametrize(
    ("shape", "chunks", "message"),
    [((10**6, 10**7), (1, 10**6), "10,000,000 features"), ((10**8, 4), (10**8, 4), "chunks")],
)
def test_a_job_that_cannot_fit_is_refused_before_reading(shape, chunks, message):
    layout = {"shape": shape, "chunks": chunks, "compressors": zarr.codecs.GzipCodec()}
    zarr.create_array("in.zarr", dtype="f4", fill_value=np.nan, **layout)
    with pytest.raises(Error, match=message):
        run("in.zarr", compute={"memory": "1GB"})
