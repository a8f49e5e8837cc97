"""Embeddings on their way to a vector index, and text on its way to a spreadsheet."""

import csv
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import streampca
from streampca import Error
from streampca.job import reconstruction
from streampca.job.export import export
from streampca.job.job_file import read_job
from tests import oracle
from tests.support import columns, read_scores, run, sample, write_npy, write_table

ROWS = sample(200, 6, dtype=np.float32)


def reduce_embeddings(rows=ROWS, d=3, missing="error", **pca):
    write_table("in.parquet", {"id": range(len(rows)), "e": list(rows)})
    output = {"path": "s.parquet", "vector": "embedding"}
    job = {"input": {"path": "in.parquet", "missing": missing}, "pca": {"n_components": d, **pca}}
    streampca.run(job | {"model": "m.pca", "output": output})
    return pq.read_table("s.parquet")


def reconstruct(scores):
    reconstruction.reconstruct(read_job({"input": scores, "model": "m.pca", "output": "r.parquet"}))
    return pq.read_table("r.parquet")


def test_vectors_of_unit_length_in_one_column():
    table = reduce_embeddings(normalize=True, whiten=True)
    assert table.column_names == ["id", "embedding", "q", "t2", "outlier"]
    assert table["embedding"].type == pa.list_(pa.float32(), 3)
    scores, q, _ = oracle.scored(ROWS, 3, whiten=True)
    assert_allclose(
        table["embedding"].to_pylist(), scores / np.linalg.norm(scores, axis=1)[:, None], atol=1e-4
    )
    assert_allclose(table["q"], q, rtol=1e-3)
    with pytest.raises(Error, match="lost their length"):
        reconstruct("s.parquet")


def test_vectors_reconstruct_and_dropped_rows_stay_null():
    rows = ROWS.copy()
    rows[5, 2] = np.nan
    assert reduce_embeddings(rows, 6, "drop")["embedding"][5].as_py() is None
    restored = reconstruct("s.parquet").to_pydict()
    assert restored["id"] == list(range(200))
    assert restored["e"].pop(5) is None
    assert_allclose(restored["e"], np.delete(ROWS, 5, axis=0), atol=1e-5)


@pytest.mark.parametrize("pca", [{}, {"whiten": True, "standardize": True}, {"center": False}])
def test_the_exported_map_gives_the_scores(pca):
    run(write_npy("in.npy", ROWS.astype(float) + 1e3), 3, "s.npy", pca=pca)
    for _ in range(2):
        summary = export("model.pca", "m.npz")
    with np.load("m.npz") as served:
        assert_allclose(
            np.load("in.npy") @ served["weights"] + served["bias"], np.load("s.npy"), atol=1e-9
        )
        assert (served["model_id"], served["normalize"]) == (summary["model_id"], False)


def test_a_grouped_model_exports_a_bias_for_each_group():
    sites = np.array(["b", "a"] * 100)
    run(write_table("in.parquet", columns(ROWS, site=sites)), 3, "s.npy", pca={"center_by": "site"})
    export("model.pca", "m.npz")
    with np.load("m.npz") as served:
        bias = served["bias"][np.searchsorted(served["groups"], sites)]
        assert_allclose(ROWS @ served["weights"] + bias, np.load("s.npy"), atol=1e-5)


def test_text_stays_text_in_csv():
    names = ["=1+1", "@x", "-cmd", "-5", 'a,"b"\nc', "é"]
    run(write_table("in.parquet", {"=key": names, "+a": ROWS[:6, 0], "b": ROWS[:6, 1]}), 2, "s.csv")
    export("model.pca", "loadings.csv")

    def cells(path):
        with open(path, newline="", encoding="utf-8") as file:
            return list(csv.reader(file))

    assert [row[0] for row in cells("s.csv")] == ["'=key", "'=1+1", "'@x", "'-cmd", *names[3:]]
    header, *loadings = cells("loadings.csv")
    assert (header, [row[0] for row in loadings]) == (["feature", "pc1", "pc2"], ["'+a", "b"])
    assert_allclose(
        np.array(loadings)[:, 1:].astype(float).T, streampca.load("model.pca").components_
    )


def test_a_csv_output_is_replaced_only_while_it_is_ours():
    run(write_table("in.parquet", columns(ROWS, id=range(200))), 2, "s.csv", "m.pca")
    run("in.parquet", 6, "s.csv", "m.pca")
    assert_allclose(read_scores("s.csv")["scores"], oracle.scored(ROWS, 6)[0], atol=1e-4)
    assert_allclose(reconstruct("s.csv")["c1"], ROWS[:, 1], atol=1e-5)
    with Path("s.csv").open("a") as file:
        file.write("my note\n")
    with pytest.raises(Error, match="did not write"):
        run("in.parquet", 2, "s.csv")


@pytest.mark.parametrize(("path", "vector"), [("s.zarr", "v"), ("s.csv", "v"), ("s.parquet", "q")])
def test_a_vector_column_that_cannot_be_is_refused(path, vector):
    with pytest.raises(Error, match=r"output\.vector"):
        streampca.run(
            {"input": write_npy("in.npy", ROWS), "output": {"path": path, "vector": vector}}
        )
