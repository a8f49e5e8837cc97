"""The recipes and `compute.scheduler: slurm`, on a real SLURM of one node."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose

import streampca
from streampca import Error
from streampca.execution import slurm as workers
from streampca.execution.journal import Journal
from tests import oracle
from tests.cluster import jobs
from tests.cluster.jobs import litter, published
from tests.cluster.slurm import until
from tests.support import ROOT, contents, run, sample, write_npy

pytestmark = pytest.mark.usefixtures("slurm")

LOOPBACK = {"queue": "short", "scheduler_options": {"host": "127.0.0.1"}}


def call(*command):
    return subprocess.check_output(command, text=True).strip()


def queued():
    return call("squeue", "-h", "-o", "%A").split()


def test_workers_use_tls_are_replaced_and_leave_with_the_job(small_tasks, monkeypatch):
    streampca.run(job := jobs.job("zarr"))
    expected, usual, seen = published(""), Journal.keep, []
    shutil.rmtree("out")

    def keep(*arguments):
        if not seen:
            [number] = queued()
            seen.append(call("scontrol", "write", "batch_script", number, "-"))
            family = [psutil.Process(), *psutil.Process().children(recursive=True)]
            own = [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == os.getcwd()]
            sockets = (each for process in {*family, *own} for each in process.net_connections())
            seen.append({each.laddr.ip for each in sockets if each.status == "LISTEN"})
            call("scancel", number)
        usual(*arguments)

    monkeypatch.setattr(Journal, "keep", keep)
    monkeypatch.setattr(workers, "_POLL_SECONDS", 0)
    streampca.run(job | {"compute": {"scheduler": "slurm", "workers": 1, "slurm": LOOPBACK}})
    assert "tls://127.0.0.1" in seen[0]
    assert seen[1] == {"127.0.0.1"}
    assert (published(""), litter(), list(Path("out").glob(".*"))) == (expected, [], [])
    until(lambda: not queued())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"queue": "absent"}, "Cannot start workers.*[Ii]nvalid partition"),
        ({"queu": "short"}, "Cannot start workers.*queu"),
        ({"python": "/absent/python"}, "end before their workers connect.*/absent/python"),
        ({"walltime": 5400}, "walltime needs quotes"),
        ({"security": None}, "always use TLS"),
    ],
)
def test_workers_that_cannot_start(monkeypatch, options, message):
    monkeypatch.setattr(workers, "_POLL_SECONDS", 0)
    compute = {"scheduler": "slurm", "workers": 1, "slurm": LOOPBACK | options}
    with pytest.raises(Error, match=message):
        run(write_npy("in.npy", sample(50, 3)), compute=compute)
    assert os.listdir() == ["in.npy"]


def test_the_requeue_recipe_goes_on_after_its_time_is_up():
    write_npy("in.npy", np.random.default_rng(0).random((400_000, 32)))
    job = ["in.npy", "-d", "8", "-m", "out/m.pca", "-o", "out/s.csv", "--json"]
    recipe = ROOT / "pipelines/requeue.sbatch"
    number = call("sbatch", "--parsable", "-c", "1", "--mem", "1G", "-o", "log", recipe, *job)
    until(lambda: list(Path().glob("out/.s.csv.*/new.parts/0")))
    call("scancel", "--batch", "--signal", "USR1", number)  # As SLURM does near the time limit.
    until(lambda: not queued())

    log = Path("log").read_text()
    summary = json.loads(log.splitlines()[-1])
    assert "Progress is saved" in log
    assert (summary["rows_read"], summary["workers"], summary["memory_budget"]) == (0, 1, 1 << 29)
    run("in.npy", 8, "expected/s.csv", "expected/m.pca")
    assert contents("out") == contents("expected")


def test_the_array_recipe():
    write_npy("in.npy", rows := sample(300_000, 40))
    call(ROOT / "pipelines/job_array.sh", "2", "out/m.pca", "in.npy", "-d", "3")
    until(lambda: not queued())
    assert os.listdir("out") == ["m.pca"], [log.read_text() for log in Path().glob("slurm-*")]
    assert_allclose(streampca.load("out/m.pca").explained_variance_, oracle.svd(rows)[0][:3])
