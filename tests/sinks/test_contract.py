"""Every sink writes each row once and in order, however the rows fall into parts."""

import datetime as dt
import pickle
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from streampca import Error
from streampca.core.workspace import Workspace
from streampca.job.layouts import score_variables
from streampca.sinks import sink_type, tables
from streampca.sinks import zarr as zarr_sink
from streampca.sinks.base import Layout, Results
from streampca.sources.base import Samples
from streampca.storage.stamps import npy_stamp
from tests.support import columns, read_scores, run, sample, write_npy, write_table

OUTPUTS = ["out.parquet", "out.zarr", "out.nc", "out.npy"]


@pytest.mark.parametrize("output", [*OUTPUTS, "out.csv"])
@pytest.mark.parametrize(
    "edges",
    [
        (0, 1000),
        (0, 250, 500, 750, 1000),
        (0, 300, 600, 900, 1000),
        (0, 0, 1, 2, 64, 64, 333, 333, 999, 1000, 1000),
    ],
)
def test_every_step_may_be_repeated_and_parts_may_come_in_any_order(monkeypatch, output, edges):
    monkeypatch.setattr(zarr_sink, "_CHUNK_BYTES", 64 * 12)
    monkeypatch.setattr(tables, "_TABLE_BYTES", 2_000)
    scores, q = sample(1000, 3, dtype="f4"), np.arange(1000, dtype="f4")
    keys = pa.record_batch({"id": np.arange(1000), "name": ["é" * (i % 5) for i in range(1000)]})
    layout = Layout(
        score_variables(3, scores.dtype), keys.schema, Samples(), edges, "0123456789abcdef"
    )
    sink = sink_type(output)(Path(output), Path(output), layout)

    def results(part):
        for a, b in pairwise(np.unique(np.linspace(*edges[part : part + 2], 4, dtype=int))):
            yield Results([np.asfortranarray(scores)[a:b], q[a:b], -q[a:b], q[a:b] > 9], keys[a:b])

    sink.prepare()
    for part in [*reversed(range(len(edges) - 1)), 0]:
        pickle.loads(pickle.dumps(sink)).write(part, results(part), Workspace())
    for join in 2 * list(sink.joins()):
        join()
    sink.finish()
    for step in [*sink.joins(), sink.finish]:  # As after a kill at the very end.
        step()

    assert sink.is_ours(Path(output))
    written = read_scores(output)
    assert_array_equal(written["scores"].astype("f4"), scores)
    if sink.holds_keys:
        for name, values in {"q": q, "t2": -q, "outlier": q > 9, **keys.to_pydict()}.items():
            assert list(written[name]) == list(values)


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize(
    ("stored", "written"), [("f2", "f4"), ("f4", "f4"), ("i2", "f8"), ("?", "f8")]
)
def test_floats_are_as_wide_as_the_input_needs_and_carry_the_model_id(output, stored, written):
    summary = run(write_npy("in.npy", sample(50, 4, offset=0).clip(0).astype(stored)), 2, output)
    assert read_scores(output)["scores"].dtype == written
    stamps = {
        "out.parquet": lambda: pq.read_table(output).schema.metadata[b"model_id"].decode(),
        "out.zarr": lambda: xr.open_zarr(output).attrs["model_id"],
        "out.nc": lambda: xr.load_dataset(output).attrs["model_id"],
        "out.npy": lambda: npy_stamp(Path(output)),
    }
    assert stamps[output]() == summary["model_id"]


def test_xarray_opens_keys_as_coordinates():
    keys = {
        "": [7, 8, 9],
        "when": pa.array([0, None, 1_500], pa.timestamp("ms", "UTC")),
        "day": [dt.date(1850, 1, 2)] * 3,
        "name": ["a", None, "<b>"],
    }
    run(write_table("in.parquet", columns(sample(3, 2), **keys)), 1, "out.zarr")
    output = xr.open_zarr("out.zarr")
    assert output.scores.dims == ("sample", "component")
    assert set(output.coords) == {"index", "when", "day", "name", "component"}
    assert_array_equal(output["when"], np.array([0, "NaT", 1_500], "M8[ms]"))
    assert_array_equal(output["day"], np.array(["1850-01-02"] * 3, "M8[D]"))
    assert list(output["name"].values) == ["a", "", "<b>"]


@pytest.mark.parametrize(
    ("key", "values", "output", "message"),
    [
        ("q", ["a"] * 9, "out.parquet", "'q' collides"),
        ("pc2", ["a"] * 9, "out.parquet", "'pc2' collides"),
        ("component", ["a"] * 9, "out.zarr", "'component' collides"),
        ("../x", ["a"] * 9, "out.zarr", "cannot be the name"),
        ("blob", [b"\xff"] * 9, "out.zarr", "Zarr cannot store"),
        ("id", [1, None, 3] * 3, "out.zarr", "'id' has nulls"),
    ],
)
def test_keys_that_the_output_cannot_hold_are_errors(key, values, output, message):
    with pytest.raises(Error, match=message):
        run(write_table("in.parquet", columns(sample(9, 3), **{key: values})), 2, output)
    assert [path.name for path in Path().iterdir()] == ["in.parquet"]
