"""Small jobs of many tasks, which between them use each kind of source, solver and sink."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import xarray as xr
import zarr
from scipy import sparse

from tests.support import ROOT, columns, contents, sample, write_npy, write_table, write_text

N = 160_000


def _table():
    rows = sample(N, 6)
    rows[::97, 2] = np.nan
    labels = {"id": np.arange(N), "site": np.array(list("abc"))[np.arange(N) % 3]}
    path = write_table("in.parquet", columns(rows, **labels), row_group_size=7_001)
    job = {"input": {"path": path, "missing": "mean"}, "pca": {"center_by": "site"}}
    return job | {"output": "out/s.zarr", "monitor": {"contributions": 2, "max_missing_rate": 1}}


def _zarr():
    zarr.create_array("in.zarr", data=sample(N, 20, dtype=np.float32), chunks=(4_096, 20))
    return {"input": "in.zarr", "output": "out/s.parquet"}


def _text():
    for part, rows in enumerate(np.split(sample(N // 2, 4), 10)):
        write_text(f"in/{part}.csv", rows)
    return {"input": "in", "output": "out/s.csv"}


def _grid():
    cells = sample(N, 12, dtype=np.float32)
    cells[:, 5] = cells[0, 3] = np.nan
    Path("in").mkdir(exist_ok=True)
    field = xr.DataArray(cells.reshape(N, 3, 4), {"time": np.arange(N)}, ("time", "y", "x"), "v")
    for low in range(0, N, 10_000):
        field[low : low + 10_000].to_netcdf(f"in/{low}.nc")
    return {"input": {"path": "in", "missing": "mean"}, "output": "out/s.nc"}


def _gram():
    for part, rows in enumerate(np.split(sample(480, 600, dtype=np.float32), 8)):
        write_npy(f"in/{part}.npy", np.tile(rows, 240) + np.float32(part))
    return {"input": "in", "pca": {"solver": "gram"}, "output": "out/s.npy"}


def _krylov():
    matrix = sparse.random_array((40_000, 60), density=0.1, format="csc", rng=0)
    sparse.save_npz("in.npz", sparse.csc_array(matrix * np.geomspace(9, 1, 60)))
    return {"input": "in.npz", "pca": {"solver": "krylov"}, "output": "out/s.npy"}


def _state():
    for day, rows in enumerate(np.split(sample(N, 5), [30_000, 100_000])):
        write_table(f"in/day={day}/0.parquet", columns(rows), row_group_size=8_192)
    job = {"input": {"path": "in", "partition_by": "day"}, "state": "state"}
    return job | {"output": {"path": "out/s.parquet", "mode": "partitions"}}


JOBS = {each.__name__[1:]: each for each in (_table, _zarr, _text, _grid, _gram, _krylov, _state)}


def job(name, d=3, **compute):
    """Write the input, and return the job."""
    made = JOBS[name]()
    Path("scratch").mkdir(exist_ok=True)
    made |= {"pca": {"n_components": d} | made.get("pca", {}), "model": "out/m.pca"}
    return made | {"compute": {"scratch": "scratch", **compute}}


def signalled(job, phase, event, number, pid=0, **compute):
    """Run a job in a process that sends a signal at some moment."""
    Path("signalled").unlink(missing_ok=True)
    Path("job.json").write_text(json.dumps(job | {"compute": job["compute"] | compute}))
    moment = map(str, (phase, event, int(number), pid))
    command = [sys.executable, ROOT / "tests/cluster/victim.py", *moment, "run", "-c", "job.json"]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def published(name):
    """The bytes of one result, or of all of them."""
    every = contents("out").items()
    return {path: content for path, content in every if path.startswith(name) and path[0] != "."}


def litter():
    return sorted(map(str, [*Path("out").glob(".*.streampca?*"), *Path("scratch").iterdir()]))
