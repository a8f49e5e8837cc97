"""Each alarm has its causes, and a gate fails the job that has too many."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import streampca
from streampca import PCA, Error, GateTripped
from streampca.job import commands
from streampca.job.job_file import read_job
from streampca.job.reconstruction import reconstruct
from tests import oracle
from tests.grids.climate import field, read, write
from tests.support import columns, read_scores, run, shell, write_table

RANDOM = np.random.default_rng(0)
NORMAL = RANDOM.normal(size=(20_000, 3)) @ RANDOM.normal(size=(3, 30))
NORMAL += RANDOM.normal(size=NORMAL.shape) / 5
FAULTY = NORMAL[:30] + 4 * np.eye(30)


def score(path, output=None, missing="error", **monitor):
    job = {"input": {"path": path, "missing": missing}, "model": "model.pca", "output": output}
    return commands.score(read_job(job | {"monitor": monitor}))


@pytest.fixture
def model():
    run(write_table("in.parquet", columns(NORMAL)), 3)


@pytest.mark.parametrize("output", ["s.parquet", "s.csv", "s.zarr", "s.nc"])
def test_a_planted_fault_is_named_first(model, small_tasks, output):
    rows = np.vstack([NORMAL, FAULTY])
    score(write_table("new.parquet", columns(rows)), output, contributions=2)

    found, z = read_scores(output), oracle.svd(NORMAL)[1][:3]
    assert list(found["cause1"][-30:]) == [f"c{j}" for j in range(30)]
    y = rows - NORMAL.mean(axis=0)
    squares, flagged = (y - y @ z.T @ z) ** 2, found["outlier"]
    largest = np.sort(squares / squares.sum(axis=1, keepdims=True))[:, ::-1]
    for k in (1, 2):
        assert_allclose(
            found[f"cause{k}_share"], np.where(flagged, largest[:, k - 1], np.nan), rtol=1e-6
        )
    assert list(found["cause2"][flagged]) == [f"c{j}" for j in squares[flagged].argsort()[:, -2]]
    assert not any(found["cause1"][~flagged])
    reconstruct(read_job({"input": output, "model": "model.pca", "output": "r.parquet"}))
    assert pd.read_parquet("r.parquet").shape == rows.shape


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_an_imputed_cell_is_never_a_cause(layout):
    pca, rows = PCA(3, missing="mean").fit(layout(NORMAL)), 3 * NORMAL[:30] + 9 * np.eye(30)
    rows[:, 0] = np.nan
    found = pca.diagnose(layout(rows), contributions=40)
    assert list(found.cause1.values[1:]) == [f"x{j}" for j in range(1, 30)]
    assert not any((found[f"cause{k}"] == "x0").any() for k in range(1, 41))
    assert_allclose(sum(found[f"cause{k}_share"] for k in range(1, 30)), 1)
    assert found.cause30_share.isnull().all()


def test_a_cell_of_a_grid_is_named_by_its_labels():
    sst = field(600)
    sst[77, 5, 6] += 15
    job = {"input": write(sst, "in.nc"), "pca": {"n_components": 6}, "output": "s.nc"}
    streampca.run(job | {"monitor": {"contributions": 1}})
    assert read("s.nc").cause1[77] == "sst[lat=-60, lon=270]"


def test_causes_need_room_in_the_output(model):
    with pytest.raises(Error, match="holds only scores"):
        score("in.parquet", "s.npy", contributions=1)
    with pytest.raises(Error, match="'cause1' collides"):
        score(
            write_table("k.parquet", columns(FAULTY, cause1=["a"] * 30)),
            "s.parquet",
            contributions=1,
        )


def test_a_cause_is_no_formula_in_a_spreadsheet():
    table = {
        "=1+1" if name == "c4" else name: c
        for name, c in columns(np.vstack([FAULTY, NORMAL])).items()
    }
    job = {"input": write_table("in.parquet", table), "pca": {"n_components": 3}, "output": "s.csv"}
    streampca.run(job | {"monitor": {"contributions": 1}})
    assert pd.read_csv("s.csv").cause1[4] == "'=1+1"


def test_one_bad_partition_trips_the_gate_though_all_together_would_not(model, small_tasks):
    write_table("new/day=1/a.parquet", columns(NORMAL))
    write_table("new/day=2/a.parquet", columns(FAULTY))
    write_table("new/day=2/b.parquet", columns(NORMAL[:70]))
    write_table("new/day=2/empty.parquet", columns(NORMAL[:0]))
    gates = "--set", "monitor.max_outlier_rate=0.05", "--set", "monitor.max_missing_rate=0"

    done = shell("score", "new", "-m", "model.pca", "-o", "s.parquet", "--json", *gates)

    assert done.returncode == 3
    [gate] = json.loads(done.stdout)["gates"]
    assert (gate["gate"], Path(gate["partition"]).name) == ("max_outlier_rate", "day=2")
    assert gate["rate"] == read_scores("s.parquet")["outlier"][-100:].mean()
    assert gate["message"] in done.stderr
    assert score("new/day=1", max_outlier_rate=0.05)["gates"] == []


@pytest.mark.parametrize("missing", ["drop", "mean"])
def test_dead_sensors_are_named(model, missing):
    rows = NORMAL[:50].copy()
    rows[:, 4], rows[:10, 9] = np.nan, np.nan
    [gate] = score(
        write_table("new.parquet", columns(rows)), "s.zarr", missing, max_missing_rate=0.2
    )["gates"]
    assert (gate["rate"], gate["columns"]) == (1, ["c4", "c9"])
    assert "c4 (50), c9 (10)" in gate["message"]


@pytest.mark.parametrize("output", ["s.parquet", "s.zarr", "s.nc", "s.csv", "s.npy"])
def test_a_day_without_rows_trips_the_gate(model, output):
    [gate] = score(write_table("new.parquet", columns(NORMAL[:0])), output, max_missing_rate=0.2)[
        "gates"
    ]
    assert "no rows, so every feature is missing: c0, c1" in gate["message"]
    assert Path(output).exists()


def test_a_text_file_of_only_a_header_trips_the_gate(model):
    Path("new").mkdir()
    pd.DataFrame(columns(NORMAL[:99])).to_csv("new/1.csv", index=False)
    pd.DataFrame(columns(NORMAL[:0])).to_csv("new/2.csv", index=False)
    assert [Path(g["partition"]).name for g in score("new", max_missing_rate=0.2)["gates"]] == [
        "2.csv"
    ]


def test_a_program_gets_an_exception_once_the_results_are_written():
    job = {
        "input": write_table("in.parquet", columns(NORMAL)),
        "model": "m.pca",
        "output": "s.zarr",
    }
    with pytest.raises(GateTripped, match=r"monitor\.max_outlier_rate is 0\.001") as raised:
        streampca.run(job | {"monitor": {"max_outlier_rate": 0.001}})
    assert raised.value.summary["outliers"] == read_scores("s.zarr")["outlier"].sum()
    assert Path("m.pca").exists()
