"""Jobs on a scheduler that someone else started."""

import os
import shutil
from pathlib import Path

import distributed
import pytest

import streampca
from streampca import Error
from streampca.execution import allowance
from tests.cluster import jobs
from tests.cluster.jobs import litter, published
from tests.cluster.processes import dask_cluster
from tests.support import run, sample, write_npy

pytestmark = pytest.mark.usefixtures("small_tasks")


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """The `compute` settings of a cluster that demands TLS."""
    folder, keys = tmp_path_factory.mktemp("dask"), distributed.Security.temporary()
    tls = {"ca_file": keys.tls_ca_file, "cert": keys.tls_client_cert, "key": keys.tls_client_key}
    for name, text in tls.items():
        (folder / name).write_text(text)
    tls = {name: str(folder / name) for name in tls}
    shared = ["--protocol", "tls", *(f"--tls-{k.replace('_', '-')}={v}" for k, v in tls.items())]
    with dask_cluster(folder, 2, shared, ["--memory-limit", "1GB"]) as cluster:
        assert cluster.address.startswith("tls://127.0.0.1")
        yield {"scheduler": cluster.file, "tls": tls}


@pytest.mark.parametrize("name", jobs.JOBS)
def test_each_source_solver_and_sink_gives_the_bits_of_threads(secured, monkeypatch, name):
    monkeypatch.setattr("streampca.execution.cluster._FEW_THREADS", 0)  # The workers merge.
    streampca.run(job := jobs.job(name))
    expected = published("")
    for folder in ("out", "state"):
        shutil.rmtree(folder, ignore_errors=True)
    assert streampca.run(job | {"compute": secured})["scheduler"] == "cluster"
    assert (published(""), litter()) == (expected, [])


def test_the_budget_follows_the_workers_and_tls_needs_its_files(secured):
    write_npy("in.npy", sample(20, 3).repeat(3_000, axis=1))
    with pytest.raises(Error, match=r"compute.memory is 700MB"):
        run("in.npy", pca={"solver": "covariance"}, compute=secured)
    with pytest.raises(Error, match=r"Cannot reach .*compute.tls"):
        run("in.npy", compute={"scheduler": secured["scheduler"]})


def test_a_worker_that_lacks_the_package():
    Path("absent").mkdir()
    Path("absent/streampca.py").write_text("raise ModuleNotFoundError('No module named streampca')")
    with (
        dask_cluster(".", 1, env=os.environ | {"PYTHONPATH": "absent"}) as cluster,
        pytest.raises(Error, match=r"A worker cannot run .* Install streampca"),
    ):
        run(write_npy("in.npy", sample(50, 3)), compute={"scheduler": cluster.address})


def test_a_worker_that_cannot_see_the_input(tmp_path_factory):
    """To a reader that only looks for chunks, an absent Zarr array would be all zeros."""
    jobs.job("zarr"), write_npy("in.npy", sample(50, 3))
    hide = f'mount -t tmpfs none {Path.cwd()} && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", hide, "sh"]
    with dask_cluster(tmp_path_factory.mktemp("dask"), 1, prefix=prefix, cwd="/") as cluster:
        for path in ("in.zarr", "in.npy"):
            with pytest.raises(Error, match=f"A worker failed. Cannot read .*{path}.* same paths"):
                run(path, compute={"scheduler": cluster.address})


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        (
            "0::/slurm/job/step",
            {"slurm/job/memory.max": "2000000", "slurm/job/step/memory.max": "max"}
            | {"slurm/cpu.max": "50000 100000", "slurm/job/cpu.max": "max 100000"},
        ),
        (
            "4:memory:/job\n2:cpu,cpuacct:/job",
            {"memory/job/memory.limit_in_bytes": "2000000", "cpu/cpu.cfs_quota_us": "-1"}
            | {"cpu/job/cpu.cfs_quota_us": "100000", "cpu/job/cpu.cfs_period_us": "100000"},
        ),
    ],
)
def test_the_limits_of_nested_cgroups(monkeypatch, groups, files):
    for name, text in (files | {"own": groups}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\n")
    monkeypatch.setattr(allowance, "_OWN_GROUPS", Path("own"))
    monkeypatch.setattr(allowance, "_GROUPS", Path())
    assert allowance._local_memory.__wrapped__() == 2_000_000
    assert allowance._local_cores.__wrapped__() == 1
