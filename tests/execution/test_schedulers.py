"""The same bits on every scheduler, with any number of workers and any budget."""

import json
import os
import subprocess
import sys
from pathlib import Path

import distributed
import numpy as np
import psutil
import pytest

from streampca import Error
from streampca.execution import launching, plan, remote
from tests.support import COMMAND, columns, contents, run, sample, write_npy, write_table

ROWS = sample(60_000, 40, dtype=np.float32)

pytestmark = pytest.mark.usefixtures("small_tasks")


@pytest.fixture(scope="module")
def address():
    with launching.local_cluster(2) as local:
        yield local.scheduler_address


def results(output="s.zarr", **compute):
    summary = run("in.parquet", 5, f"out/{output}", "out/m.pca", compute=compute)
    return summary, contents("out")


@pytest.fixture
def expected():
    write_table("in.parquet", columns(ROWS, id=np.arange(60_000)), row_group_size=7_001)
    return results(workers=1)[1]


@pytest.mark.parametrize("workers", [2, 4])
def test_threads(expected, workers):
    summary, files = results(workers=workers)
    assert (summary["scheduler"], summary["workers"]) == ("threads", workers)
    assert files == expected


def test_local_processes_are_started_and_stopped(expected):
    environment = dict(os.environ)
    summary, files = results(scheduler="processes", workers=2)
    assert (summary["scheduler"], summary["workers"]) == ("processes", 2)
    assert files == expected
    assert dict(os.environ) == environment


def test_a_scheduler_by_address_file_or_active_client(expected, address):
    assert results(scheduler=address)[1] == expected
    with distributed.Client(address) as client:
        Path("scheduler.json").write_text(json.dumps({"address": address}))
        for compute in ({}, {"scheduler": "scheduler.json"}):
            summary, files = results(**compute)
            assert (summary["scheduler"], files) == ("cluster", expected)
        assert results(scheduler="threads")[0]["scheduler"] == "threads"
        assert not any(client.run(lambda: len(remote._passes)).values())


def test_an_error_on_a_worker_reaches_the_user(address):
    rows = ROWS.copy()
    rows[50_000, 3] = np.inf
    with pytest.raises(Error, match=r"'x3' is infinite .* row 50,000"):
        run(write_npy("in.npy", rows), compute={"scheduler": address})


def test_a_local_cluster_listens_on_loopback_alone(address):
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [each for process in family for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}


def test_a_tighter_budget_runs_fewer_tasks_and_reads_frugally(expected, monkeypatch):
    tight = results(workers=4)[0]
    while tight["workers"] == 4:
        tight, files = results(workers=4, memory=tight["memory"] - 10_000_000)
    assert (tight["workers"], files) == (3, expected)

    usual = plan.plan_fit
    monkeypatch.setattr("streampca.job.running.plan_fit", lambda s, *a: usual(s.frugal(), *a))
    assert results()[1] == expected


def test_the_number_of_blas_threads_changes_nothing():
    write_npy("in.npy", sample(3_000, 300))
    for threads in ("1", "2"):
        environment = os.environ | {"OPENBLAS_NUM_THREADS": threads}
        job = ["run", "in.npy", "-m", f"{threads}/m.pca", "-o", f"{threads}/s.npy"]
        subprocess.run([*COMMAND, *job], env=environment, check=True, capture_output=True)
    assert contents("1") == contents("2")


def test_a_small_job_starts_no_scheduler():
    write_table("in.parquet", columns(ROWS[:100]))
    job = {"input": "in.parquet", "output": "s.parquet", "compute": {"memory": "1GB"}}
    code = f"import streampca, sys; streampca.run({job}); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert Path("s.parquet").exists()
    assert not {"dask", "distributed", "pandas", "sklearn", "zarr", "xarray"} & set(modules)
