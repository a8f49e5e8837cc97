"""`solver: auto` takes the cheapest route that fits, and the plan says why."""

import pytest
import zarr
from scipy import sparse

from streampca import Error
from streampca.job import commands
from streampca.job.job_file import read_job
from tests.support import run, write_npy


def plan(path, memory="2GB", d=10):
    job = {"input": path, "pca": {"n_components": d}, "compute": {"memory": memory}}
    return commands.plan(read_job(job | {"output": "s.zarr"}))


@pytest.mark.parametrize(
    ("shape", "memory", "solver", "reason"),
    [
        ((100, 2_000), "2GB", "covariance", "few enough"),
        ((10**7, 8_000), "8GB", "covariance", "one pass"),
        ((10**7, 8_000), "800MB", "krylov", "covariance would not fit"),
        ((2_000, 1_000_000), "2GB", "gram", "fewer rows than features"),
        ((50_000, 30_000), "2GB", "krylov", "both too many"),
    ],
)
def test_dense_shapes(shape, memory, solver, reason):
    zarr.create_array("in.zarr", shape=shape, chunks=(8, shape[1]), dtype="f4")
    planned = plan("in.zarr", memory)
    assert planned["solver"] == solver
    assert reason in planned["solver_reason"]
    assert planned["memory"] <= planned["memory_budget"]


def test_wide_sparse_data_is_never_made_dense():
    sparse.save_npz("in.npz", sparse.random_array((5_000, 100_000), density=1e-4, rng=0))
    assert plan("in.npz")["solver"] == "krylov"


def test_a_share_that_needs_too_many_components_is_refused_early():
    sparse.save_npz("in.npz", sparse.random_array((20_000, 20_000), density=1e-3, rng=0))
    with pytest.raises(Error, match=r"Finding [\d,]+ components .* smaller pca\.n_components"):
        run("in.npz", 0.95, compute={"memory": "1GB"})


def test_gram_names_a_scratch_folder_that_is_absent():
    write_npy("in.npy", sparse.eye(5).toarray())
    with pytest.raises(Error, match=r"compute\.scratch \(nowhere\)"):
        run("in.npy", pca={"solver": "gram"}, compute={"scratch": "nowhere"})
