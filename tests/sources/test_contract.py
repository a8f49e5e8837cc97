"""Every source, in every layout, yields the same rows. A new format adds itself to LAYOUTS."""

import pickle
from pathlib import Path

import numcodecs
import numpy as np
import pyarrow as pa
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from streampca.core.sparse import Sparse
from streampca.core.workspace import Workspace
from streampca.job.job_file import read_job
from streampca.sources import open_source
from streampca.sources.base import Request
from streampca.sources.paths import find_inputs
from tests import oracle
from tests.support import (
    columns,
    read_scores,
    run,
    sample,
    write_anndata,
    write_npy,
    write_table,
    write_text,
)

ROWS = sample(20_000, 12, dtype=np.float32)


def in_zarr(rows=ROWS, **options):
    def write():
        zarr.create_array("in.zarr", shape=rows.shape, **{"dtype": rows.dtype} | options)[:] = rows
        return "in.zarr"

    return write


def in_files(write_one, name):
    def write():
        for number, part in enumerate(np.split(ROWS, [0, 5, 9_000, 9_001, 9_001])):
            write_one(name.format(number + 7), part)  # 9 must come before 10.
        return "in"

    return write


def lists(kind):
    return lambda: write_table(
        "in.parquet", {"e": pa.array(list(ROWS), kind)}, row_group_size=7_000
    )


def table(**options):
    return lambda: write_table("in.parquet", columns(ROWS), **options)


def in_netcdf(format="NETCDF4", dims=("time", "y", "x"), unlimited=None, **encoding):
    def write(path="in.nc", rows=ROWS):
        cube = xr.Dataset({"v": (("time", "y", "x"), rows.reshape(-1, 3, 4))}).transpose(*dims)
        Path(path).parent.mkdir(exist_ok=True)
        cube.to_netcdf(path, format=format, encoding={"v": encoding}, unlimited_dims=unlimited)
        return path

    return write


def in_npz(layout, **options):
    return lambda: sparse.save_npz("in.npz", layout(ROWS), **options) or "in.npz"


def in_anndata(layout, path="in.h5ad", **options):
    return lambda: write_anndata(path, layout(ROWS), **options)


CUBE = ROWS.reshape(-1, 3, 4)
LAYOUTS = {
    "npy": lambda: write_npy("in.npy", ROWS),
    "npy by column": lambda: write_npy("in.npy", np.asfortranarray(ROWS)),
    "npy big-endian": lambda: write_npy("in.npy", ROWS.astype(">f4")),
    "npy cube": lambda: write_npy("in.npy", CUBE),
    "npy cube by column": lambda: write_npy("in.npy", np.asfortranarray(CUBE)),
    "npy folder": in_files(write_npy, "in/{}.npy"),
    "zarr": in_zarr(chunks=(3_000, 12)),
    "zarr one chunk": in_zarr(chunks=(20_000, 12)),
    "zarr oversized chunk": in_zarr(chunks=(30_000, 16)),
    "zarr short chunks": in_zarr(chunks=(97, 12), compressors=None),
    "zarr columns": in_zarr(chunks=(20_000, 1)),
    "zarr tiles": in_zarr(chunks=(3_333, 5), compressors=zarr.codecs.BloscCodec()),
    "zarr cube": in_zarr(CUBE, chunks=(4_000, 2, 3)),
    "zarr time last": in_zarr(ROWS.T, chunks=(5, 3_000), dimension_names=["x", "time"]),
    "zarr gzip": in_zarr(chunks=(6_000, 5), compressors=zarr.codecs.GzipCodec()),
    "zarr transposed": in_zarr(
        chunks=(6_000, 12), filters=zarr.codecs.TransposeCodec(order=(1, 0))
    ),
    "zarr big-endian": in_zarr(chunks=(6_000, 12), serializer=zarr.codecs.BytesCodec(endian="big")),
    "zarr sharded": in_zarr(chunks=(1_000, 4), shards=(7_000, 8)),
    "zarr index first": in_zarr(
        chunks=(1_000, 12), shards={"shape": (7_000, 12), "index_location": "start"}
    ),
    "zarr sharded gzip": in_zarr(
        chunks=(3_000, 6), shards=(9_000, 12), compressors=zarr.codecs.GzipCodec()
    ),
    "zarr v2": in_zarr(chunks=(3_000, 12), zarr_format=2, compressors=numcodecs.Blosc()),
    "zarr v2 by column": in_zarr(chunks=(3_000, 7), zarr_format=2, order="F"),
    "zarr v2 big-endian": in_zarr(chunks=(3_000, 12), zarr_format=2, dtype=">f4"),
    "zarr v2 filtered": in_zarr(chunks=(3_000, 12), zarr_format=2, filters=numcodecs.Shuffle(4)),
    "netcdf": in_netcdf(),
    "netcdf time last": in_netcdf(dims=("y", "x", "time")),
    "netcdf a step in each chunk": in_netcdf(unlimited=["time"], chunksizes=(1, 3, 4)),
    "netcdf deflated": in_netcdf(zlib=True, shuffle=False, chunksizes=(7_000, 2, 3)),
    "netcdf shuffled": in_netcdf(zlib=True, chunksizes=(7_000, 3, 4)),
    "netcdf small deflated chunks": in_netcdf(zlib=True, chunksizes=(50, 2, 2)),
    "netcdf checksummed": in_netcdf(zlib=True, fletcher32=True, chunksizes=(7_000, 3, 4)),
    "netcdf 3": in_netcdf("NETCDF3_CLASSIC"),
    "netcdf 3 records": in_netcdf("NETCDF3_64BIT", unlimited=["time"]),
    "netcdf folder": in_files(in_netcdf(), "in/{}.nc"),
    "npz csr": in_npz(sparse.csr_array),
    "npz csc": in_npz(sparse.csc_matrix, compressed=False),
    "npz coo": in_npz(sparse.coo_array),
    "h5ad csr": in_anndata(sparse.csr_matrix),
    "h5ad csr deflated": in_anndata(sparse.csr_matrix, compression="gzip"),
    "h5ad csc": in_anndata(sparse.csc_matrix),
    "h5ad dense": in_anndata(np.array),
    "anndata zarr csr": in_anndata(sparse.csr_matrix, "in.zarr"),
    "anndata zarr csc": in_anndata(sparse.csc_matrix, "in.zarr"),
    "anndata zarr dense": in_anndata(np.array, "in.zarr"),
    "csv": lambda: write_text("in.csv", ROWS),
    "csv compressed": lambda: write_text("in.csv.gz", ROWS),
    "csv folder": in_files(write_text, "in/{}.csv"),
    "csv hive": in_files(write_text, "in/day={}/0.csv"),
    "parquet one group": table(),
    "parquet small pages": table(data_page_size=999, use_dictionary=False),
    "parquet small groups": table(row_group_size=333, compression="zstd"),
    "parquet folder": in_files(
        lambda path, rows: write_table(path, columns(rows)), "in/p-{}.parquet"
    ),
    "parquet hive": in_files(
        lambda path, rows: write_table(path, columns(rows)), "in/day={}/000_0"
    ),
    "parquet fixed lists": lists(pa.list_(pa.float32(), 12)),
    "parquet lists": lists(pa.list_(pa.float32())),
    "parquet large lists": lists(pa.large_list(pa.float32())),
    "parquet nested lists": lambda: write_table(
        "in.parquet", {"e": pa.array(CUBE.tolist(), pa.list_(pa.list_(pa.float32())))}
    ),
    "parquet tensors": lambda: write_table(
        "in.parquet", {"e": pa.FixedShapeTensorArray.from_numpy_ndarray(CUBE)}
    ),
}


@pytest.fixture(params=LAYOUTS)
def path(request):
    return LAYOUTS[request.param]()


def dense(rows):
    return rows.dense() if isinstance(rows, Sparse) else rows.copy()


def blocks(source, rows):
    workspace = Workspace()
    for span in source.spans(rows):
        own = [dense(block.rows) for block in source.read(span, workspace, source.schema.keys)]
        assert not source.counted or sum(map(len, own)) == span.rows
        yield from own


def test_spans_yield_the_rows_in_order(path):
    source = open_source(find_inputs([path]), Request(read_job({}))).prepared(False, lambda: None)
    shipped = pickle.dumps(source)

    assert len(shipped) < 20_000
    assert len(source.schema.features) == 12
    assert source.schema.dtype == (np.float32 if source.counted else np.float64)
    for rows in (2_500, 10**9):
        assert_array_equal(np.concatenate(list(blocks(pickle.loads(shipped), rows))), ROWS)
    for usual, frugal in zip(blocks(source, 2_500), blocks(source.frugal(), 2_500), strict=True):
        assert_array_equal(usual, frugal)


def test_a_job_gives_the_svds_results(path, small_tasks):
    summary = run(path, 3, "out.parquet")

    assert_allclose(summary["component_variances"], oracle.svd(ROWS)[0][:3], rtol=1e-5)
    assert summary["rows"] == summary["rows_read"] == len(ROWS)
    output = read_scores("out.parquet")
    for name, expected in zip(("scores", "q", "t2"), oracle.scored(ROWS, 3), strict=True):
        assert_allclose(output[name], expected, rtol=1e-3, atol=1e-4)
