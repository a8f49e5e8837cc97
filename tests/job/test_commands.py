from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import streampca
from streampca import Error
from streampca.execution import passes
from streampca.job import commands, models
from streampca.job.job_file import read_job
from streampca.job.reconstruction import reconstruct
from tests import oracle
from tests.support import columns, contents, read_scores, run, sample, write_npy, write_table

ROWS = sample(200, 4)
IDS = np.arange(200)


def apply(command, path, output, **more):
    return command(read_job({"input": path, "model": "model.pca", "output": output, **more}))


def merge(*paths, **pca):
    return models.merge(paths, read_job({"model": "merged.pca", "pca": pca}))


def test_fit_then_score_equals_run():
    run(write_table("in.parquet", columns(ROWS, id=IDS)), 0.95, "a.parquet")
    apply(commands.fit, "in.parquet", "unused.parquet")
    summary = apply(commands.score, "in.parquet", "b.parquet")
    assert contents("a.parquet") == contents("b.parquet")
    assert summary["outliers"] == read_scores("b.parquet")["outlier"].sum()
    assert not Path("unused.parquet").exists()


def test_score_matches_columns_by_name():
    run(write_table("in.parquet", columns(ROWS, label=IDS, code=IDS)), exclude="label", keys="code")
    shuffled = dict(reversed(columns(ROWS, code=IDS, extra=IDS).items()))
    summary = apply(commands.score, write_table("new.parquet", shuffled), "s.parquet")
    assert_allclose(read_scores("s.parquet")["scores"], oracle.scored(ROWS, 2)[0], atol=1e-10)
    assert (summary["keys"], summary["left_out"]) == (["code"], ["extra"])

    with pytest.raises(Error, match="lacks 'c3'"):
        apply(
            commands.score, write_table("new.parquet", columns(ROWS[:, :3], code=IDS)), "s.parquet"
        )


def test_score_matches_arrays_by_position():
    run(write_table("in.parquet", columns(ROWS)))
    apply(commands.score, write_npy("one.npy", ROWS[:1]), "s.npy")
    assert_allclose(np.load("s.npy"), oracle.scored(ROWS, 2)[0][:1])
    with pytest.raises(Error, match=r"has 3 features.*fitted on 4"):
        apply(commands.score, write_npy("narrow.npy", ROWS[:, :3]), "s.npy")


def test_score_says_when_the_model_overrules_the_job():
    run(write_npy("in.npy", ROWS))
    [warning] = apply(commands.score, "in.npy", None, pca={"n_components": 3})["warnings"]
    assert "pca.n_components is 3 in the job, but scoring uses the model's 2" in warning


def test_a_steep_float32_spectrum_is_fitted_again_in_float64():
    rows = (sample(5_000, 16) * np.geomspace(1, 1e-2, 16) @ sample(16, 16, offset=0)).astype("f4")
    summary = run(write_npy("in.npy", rows), 16)
    assert (summary["precision"], summary["rows_read"]) == ("float64", 5_000)
    assert_allclose(summary["component_variances"], oracle.svd(rows)[0], rtol=1e-7)


@pytest.mark.parametrize("scores", ["s.parquet", "s.zarr", "s.npy"])
def test_reconstruct_restores_units_and_labels(scores):
    table = columns(ROWS * [1, 10, 100, 1000], id=IDS)
    run(write_table("in.parquet", table), 4, scores, pca={"standardize": True, "whiten": True})

    apply(reconstruct, scores, "r.parquet")
    apply(reconstruct, scores, "r.zarr")

    restored = pq.read_table("r.parquet")
    assert restored.column_names == list(table)[scores == "s.npy" :]
    for name in restored.column_names:
        assert_allclose(restored[name], table[name], rtol=1e-9)
    assert_allclose(xr.open_zarr("r.zarr").reconstruction.sel(feature="c2"), table["c2"])


def test_reconstruct_restores_lists_and_shapes():
    run(write_table("in.parquet", {"e": list(ROWS)}), 4, "s.npy")
    apply(reconstruct, "s.npy", "r.parquet")
    assert_allclose(pq.read_table("r.parquet")["e"].to_pylist(), ROWS)
    run(write_npy("in.npy", ROWS.reshape(-1, 2, 2)), 4, "s.parquet")
    apply(reconstruct, "s.parquet", "r.npy")
    assert_allclose(np.load("r.npy"), ROWS.reshape(-1, 2, 2))


@pytest.mark.parametrize("scores", ["s.parquet", "s.zarr", "s.npy"])
def test_reconstruct_refuses_another_models_scores(scores):
    run(write_npy("in.npy", ROWS), 2, scores)
    run(write_npy("in.npy", ROWS[1:]))
    with pytest.raises(Error, match="made by model"):
        apply(reconstruct, scores, "r.npy")


def test_merge_gives_the_model_of_all_rows():
    rows = ROWS + 1e7
    run(write_table("a.parquet", columns(rows[:50])), model="a.pca")
    run(write_table("b.parquet", dict(reversed(columns(rows[50:]).items()))), model="b.pca")

    summary = merge("a.pca", "b.pca", n_components=3, standardize=True)

    variances, components = oracle.svd(rows, standardize=True)
    assert (summary["rows"], summary["rows_read"]) == (200, 0)
    assert_allclose(summary["component_variances"], variances[:3], rtol=1e-9)
    assert_allclose(streampca.load("merged.pca").components_, components[:3], atol=1e-9)
    assert "count again" in merge("a.pca", "a.pca")["warnings"][0]


def test_merge_refuses_models_that_differ():
    run(write_table("a.parquet", columns(ROWS)), model="a.pca")
    run("a.parquet", model="narrow.pca", exclude="c1")
    run("a.parquet", model="white.pca", pca={"whiten": True})
    with pytest.raises(Error, match=r"narrow\.pca lacks c1"):
        merge("a.pca", "narrow.pca")
    with pytest.raises(Error, match=r"--set pca\.whiten"):
        merge("a.pca", "white.pca")
    assert merge("a.pca", "white.pca", whiten=False)["rows"] == 400


def test_a_new_d_checks_float32_moments_again():
    rows = sample(5_000, 16)
    rows[:, 3] = rows[:, 0] + 1e-3 * rows[:, 3]
    assert run(write_npy("in.npy", rows.astype("f4")), 1)["precision"] == "float32"
    with pytest.raises(Error, match=r"pca\.precision=float64"):
        merge("model.pca", n_components=16)


def with_cell(value):
    rows = ROWS.copy()
    rows[17, 2] = value
    return rows


def cut_short(path):
    Path(path).write_bytes(Path(path).read_bytes()[:-9])
    return path


def twice_saved():
    with open("x.npy", "wb") as file:
        np.save(file, ROWS), np.save(file, ROWS)
    return "x.npy"


BAD_INPUT = {
    "x.npy does not exist": lambda: "x.npy",
    "Did you mean 'good.npy'": lambda: "god.npy",
    r"No file matches \*.zarr": lambda: "*.zarr",
    "holds no files": lambda: Path("empty").mkdir() or "empty",
    "no known format": lambda: "model.pca",
    "mixes formats": lambda: ["good.npy", write_table("x.parquet", columns(ROWS))],
    "good.npy 2 times": lambda: ["good.npy", "./good.npy"],
    "has no rows": lambda: write_table("x.parquet", columns(ROWS[:0])),
    "only 1 sample": lambda: write_npy("x.npy", ROWS[:1]),
    "no numeric column.*name .string": lambda: write_table("x.parquet", {"id": [1], "name": ["a"]}),
    "complex128": lambda: write_npy("x.npy", ROWS * 1j),
    "object": lambda: write_npy("x.npy", ROWS.astype(object)),
    "'x2' is missing .* row 17 .*x.npy": lambda: write_npy("x.npy", with_cell(np.nan)),
    "'c2' is infinite .* row 17": lambda: write_table("x.parquet", columns(with_cell(-np.inf))),
    "n_components is 3, but the input has only 2 features": lambda: write_npy("x.npy", ROWS[:, :2]),
    "n_components is 3, but the input has only 2 rows": lambda: write_npy("x.npy", ROWS[:2]),
    "rows are the same": lambda: write_npy("x.npy", np.ones((9, 4))),
    "arrays disagree": lambda: ["good.npy", write_npy("x.npy", ROWS[:, :3])],
    "x.npy.*9 bytes before its last row": lambda: cut_short(write_npy("x.npy", ROWS)),
    "several arrays": twice_saved,
}


@pytest.mark.parametrize("message", BAD_INPUT)
def test_bad_input_is_explained_and_leaves_earlier_results_whole(message):
    run(write_npy("good.npy", ROWS), 2, "out/s.parquet")
    location = BAD_INPUT[message]()
    before = contents()
    with pytest.raises(Error, match=message):
        run(location, 3, "out/s.parquet")
    assert contents() == before


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("d", [2, 4])
def test_scoring_names_a_bad_cell_too(dtype, d):
    run(write_npy("in.npy", ROWS), d)
    with pytest.raises(Error, match=r"'x2' is infinite .* row 17"):
        apply(commands.score, write_npy("new.npy", with_cell(np.inf).astype(dtype)), "s.npy")


def test_input_rewritten_between_the_passes_is_an_error(monkeypatch):
    usual = passes.apply

    def rewrite_first(*arguments):
        write_npy("in.npy", ROWS[::-1])
        return usual(*arguments)

    monkeypatch.setattr(passes, "apply", rewrite_first)
    with pytest.raises(Error, match="changed during the run"):
        run(write_npy("in.npy", ROWS), 2, "s.npy")
