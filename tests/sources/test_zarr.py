from pathlib import Path

import numcodecs
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from streampca import Error
from streampca.sources.grids import bands
from tests import oracle
from tests.support import fitted, read_scores, run, sample

ROWS = sample(100, 6)


def write(rows=ROWS, **options):
    zarr.create_array("in.zarr", shape=rows.shape, dtype=rows.dtype, **options)[:] = rows
    return "in.zarr"


def write_dataset(zarr_format=3, encoding=None, **more):
    times = pd.date_range("2020-01-01", periods=100, freq="6h")
    coordinates = {"time": times, "site": ("time", [f"s{i}" for i in range(100)])}
    dataset = xr.Dataset({"x": (("time", "band"), ROWS.copy()), **more}, coordinates)
    dataset["site"] = dataset.site.astype(object)
    dataset.to_zarr("in.zarr", zarr_format=zarr_format, consolidated=False, encoding=encoding)
    return dataset


@pytest.mark.parametrize("chunks", [(10, 1000), (100, 64), (30, 300)])
def test_chunking_on_either_axis_gives_one_answer(chunks):
    rows = np.random.default_rng(0).normal(size=(100, 1000))
    pca = fitted(write(rows, chunks=chunks), 5)
    assert_allclose(pca.explained_variance_, oracle.svd(rows)[0][:5], rtol=1e-9)


@pytest.mark.parametrize(("shape", "chunks"), [((6,), (40_000, 1)), ((2, 3), (50_000, 1, 2))])
def test_tall_narrow_chunks_pass_through_scratch(monkeypatch, shape, chunks):
    monkeypatch.setattr(bands, "_BAND_BYTES", 0)
    rows = sample(70_000, 6)
    write(rows.reshape(-1, *shape), chunks=chunks)
    with pytest.raises(Error, match=r"compute\.scratch \(scratch\)"):
        run("in.zarr", compute={"scratch": "scratch"})
    Path("scratch").mkdir()
    run("in.zarr", 2, "out.npy", compute={"scratch": "scratch"})
    assert_allclose(np.load("out.npy"), oracle.scored(rows, 2)[0], atol=1e-9)
    assert not list(Path("scratch").iterdir())


@pytest.mark.parametrize("shards", [None, (50, 6)])
def test_absent_chunks_are_the_fill_value_and_are_counted(shards):
    rows = ROWS.copy()
    rows[10:30] = 0
    summary = run(write(rows, chunks=(10, 6), shards=shards))
    assert_allclose(summary["component_variances"], oracle.svd(rows)[0][:2])
    assert "Absent Zarr chunks: 2," in summary["warnings"][0]


def test_an_absent_chunk_of_nan_is_missing_data():
    write(chunks=(10, 6), fill_value=np.nan)
    Path("in.zarr/c/3/0").unlink()
    with pytest.raises(Error, match=r"missing .* row 30 "):
        run("in.zarr")
    assert run("in.zarr", missing="drop")["rows_dropped"] == 10


@pytest.mark.parametrize("shards", [None, (20, 6)])
@pytest.mark.parametrize("keep", [0, 0.5, 0.99])
@pytest.mark.parametrize(
    "codec", [None, zarr.codecs.ZstdCodec(), zarr.codecs.BloscCodec(), zarr.codecs.GzipCodec()]
)
def test_a_truncated_chunk_is_named(codec, keep, shards):
    write(chunks=(10, 6), shards=shards, compressors=codec)
    chunk = Path("in.zarr/c/3/0")
    chunk.write_bytes(chunk.read_bytes()[: int(keep * chunk.stat().st_size)])
    with pytest.raises(Error, match=r"c/3/0.*truncated or damaged"):
        run("in.zarr")


def test_a_valid_but_short_chunk_is_not_padded_with_stale_cells():
    write(chunks=(10, 6))
    Path("in.zarr/c/3/0").write_bytes(numcodecs.Zstd().encode(ROWS[:5]))
    with pytest.raises(Error, match="c/3/0"):
        run("in.zarr")


def test_damaged_metadata_is_named():
    Path(write(), "zarr.json").write_text('{"shape": [')
    with pytest.raises(Error, match=r"in\.zarr.*damaged"):
        run("in.zarr")


def test_the_pickle_codec_is_refused():
    path = Path(write(zarr_format=2, compressors=numcodecs.Zlib()), ".zarray")
    path.write_text(path.read_text().replace("zlib", "pickle").replace("level", "protocol"))
    with pytest.raises(Error, match="pickle"):
        run("in.zarr")


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("output", ["out.zarr", "out.parquet"])
def test_sample_coordinates_reach_the_output(zarr_format, output):
    dataset = write_dataset(zarr_format)
    assert run("in.zarr", 2, output)["keys"] == ["time", "site"]
    scores = read_scores(output)
    assert_array_equal(scores["time"], dataset.time)
    assert list(scores["site"]) == list(dataset.site.values)
    assert_allclose(scores["scores"], oracle.scored(ROWS, 2)[0], atol=1e-10)


def test_a_group_of_several_arrays_asks_which():
    write_dataset(y=(("time", "band"), 2 * ROWS))
    with pytest.raises(Error, match=r"x, y\. Name one array in input\.variable"):
        run("in.zarr")
    with pytest.raises(Error, match="Did you mean 'y'"):
        run("in.zarr", variable="yy")
    summary = run("in.zarr", variable="y")
    assert_allclose(summary["component_variances"], 4 * oracle.svd(ROWS)[0][:2])
    assert summary["left_out"] == ["x"]


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "encoding", [{"scale_factor": 0.1, "dtype": "i2", "_FillValue": -99}, {"_FillValue": -999.0}]
)
def test_packed_or_masked_cells_are_read_as_xarray_reads_them(zarr_format, encoding):
    dataset = write_dataset()
    dataset.x[:, 2] = np.nan
    dataset.to_zarr("p.zarr", zarr_format=zarr_format, consolidated=False, encoding={"x": encoding})
    decoded = np.delete(xr.open_zarr("p.zarr", consolidated=False).x.values, 2, axis=1)
    assert_allclose(run("p.zarr")["component_variances"], oracle.svd(decoded)[0][:2], rtol=1e-9)


def test_the_default_fill_value_of_v2_does_not_mask_real_zeros():
    rows = ROWS.round()
    array = zarr.create_group("in.zarr", zarr_format=2).create_array("x", data=rows, fill_value=0)
    array.attrs["_ARRAY_DIMENSIONS"] = ["time", "band"]
    assert_allclose(run("in.zarr")["component_variances"], oracle.svd(rows)[0][:2])


@pytest.mark.parametrize("compressors", ["auto", None])
@pytest.mark.parametrize(("height", "count"), [(20, 200), (140_000, 2)])
def test_joined_and_streamed_chunks_are_checked_like_others(compressors, height, count):
    rows = sample(height * count + 10, 5)
    rows[height : 2 * height] = 0  # So that this chunk is not stored.
    for cells in (rows + 1, rows):
        zarr.create_array(
            "in.zarr", data=cells, chunks=(height, 5), compressors=compressors, overwrite=True
        )
        summary = run("in.zarr", 2)
        assert_allclose(summary["component_variances"], oracle.svd(rows)[0][:2])
    assert "Absent Zarr chunks: 1," in summary["warnings"][0]

    zarr.open_array("in.zarr")[:] = rows + 1
    chunk = Path(f"in.zarr/c/{count - 1}/0")
    for content in (b"", chunk.read_bytes()[:-8], chunk.read_bytes() * 2):
        chunk.write_bytes(content)
        with pytest.raises(Error, match=f"{chunk}.*damaged"):
            run("in.zarr", 2)


def test_a_selection_begins_and_ends_inside_streamed_chunks():
    rows = sample(300_000, 5)
    data = xr.Dataset({"v": (("time", "x"), rows)}, {"time": np.arange(300_000)})
    data.to_zarr("in.zarr", encoding={"v": {"chunks": (140_000, 5)}}, consolidated=False)
    run("in.zarr", 2, "s.npy", select={"time": [1_234, 150_000]})
    assert_allclose(np.load("s.npy"), oracle.scored(rows[1_234:150_001], 2)[0], atol=1e-9)
