import json
from pathlib import Path

import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose

import streampca
from streampca import Error
from streampca.job import models, shards
from streampca.job.job_file import read_job
from streampca.storage.shard_file import Share
from tests import oracle
from tests.cluster import jobs
from tests.support import sample, shell, write_npy

pytestmark = pytest.mark.usefixtures("small_tasks")


def fitted(job, count, folder="shards"):
    paths = [f"{folder}/{number}" for number in range(count)]
    for number, path in enumerate(paths):
        shards.fit(read_job(job | {"model": path}), Share(number, count))
    return paths


def merged(paths, **job):
    return models.merge(paths, read_job(job | {"model": "merged.pca"}))


@pytest.mark.parametrize(("name", "count"), [("table", 3), ("zarr", 7), ("text", 14), ("grid", 2)])
def test_shards_merge_into_the_model_of_one_fit(name, count):
    job = jobs.job(name) | {"output": None, "monitor": None}
    whole = streampca.run(job | {"pca": job["pca"] | {"precision": "float64"}})
    paths = fitted(job, count)
    summary = merged(paths[::-1])
    assert_allclose(summary["component_variances"], whole["component_variances"], rtol=1e-12)
    assert_allclose(summary["q_limit"], whole["q_limit"], rtol=0.02)
    for key in ("rows", "limits", "warnings", "feature_columns", "masked_cells"):
        assert summary[key] == whole[key]
    assert merged(paths)["model_id"] == summary["model_id"]
    assert Path(paths[0]).stat().st_mode & 0o077 == 0


def test_the_command_line_and_more_shards_than_tasks():
    write_npy("in.npy", rows := sample(500, 4))
    done = [shell("fit", "in.npy", "--shard", f"{i}/2", "-m", f"{i}.pca", "--json") for i in (0, 1)]
    assert sum(json.loads(each.stdout)["rows_read"] for each in done) == 500
    shell("merge", "0.pca", "1.pca", "-d", "2", "-m", "m.pca", check=True)
    assert_allclose(streampca.load("m.pca").explained_variance_, oracle.svd(rows)[0][:2])


def test_a_missing_doubled_or_mismatched_shard_is_refused():
    job = jobs.job("zarr")
    a, b, c = fitted(job, 3)
    streampca.run(job)
    cases = {
        "1 of the 3 shards is missing: 1": [a, c],
        "are both shard 0/3": [a, b, c, a],
        "is shard 0/3, but .* is shard 1/2": [a, fitted(job, 2, "halves")[1], c],
        "differ in input.missing": [
            *(a, b),
            fitted(job | {"input": {"path": "in.zarr", "missing": "drop"}}, 3, "drop")[2],
        ],
        "pca.n_components is 3": [a, b, fitted(job | {"pca": {"n_components": 2}}, 3, "two")[2]],
        "is a shard, but out/m.pca is a model": [a, b, c, "out/m.pca"],
    }
    zarr.open_array("in.zarr")[-1] = np.ones(20)
    cases["differ in the input"] = [a, b, fitted(job, 3, "later")[2]]
    Path("cut").write_bytes(Path(c).read_bytes()[:-500])
    cases["cut: .* damaged"] = [a, b, "cut"]
    for message, paths in cases.items():
        with pytest.raises(Error, match=message):
            merged(paths)
    assert not Path("merged.pca").exists()
    with pytest.raises(Error, match=r"is a shard. Make a model"):
        streampca.load(a)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": None}, "nowhere to write"),
        ({}, "is a model, which a shard may not replace"),
        ({"model": "s", "state": "state"}, "with state"),
        ({"model": "s", "pca": {"solver": "gram"}}, "gram solver has none"),
    ],
)
def test_what_cannot_be_a_shard(change, message):
    streampca.run(job := {"input": write_npy("in.npy", sample(50, 3)), "model": "m.pca"})
    with pytest.raises(Error, match=message):
        shards.fit(read_job(job | change), Share(0, 2))


@pytest.mark.parametrize("text", ["2/2", "1", "-1/2", "0/0", "/4"])
def test_a_share_counts_from_zero(text):
    with pytest.raises(Error, match="I from 0 to N - 1"):
        Share.parsed(text)
