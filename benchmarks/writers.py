"""Writing a workload's rows in its format."""

from functools import partial
from itertools import chain, islice

import numpy as np

LATITUDES, LONGITUDES = np.linspace(-78, 78, 40), np.arange(50) * 7.2
LAND = np.zeros((40, 50), bool)
LAND[14:24, 5:15] = True


def weighted_ocean(block):
    weights = np.sqrt(np.cos(np.radians(LATITUDES))).repeat(len(LONGITUDES))
    return (block * weights)[:, ~LAND.ravel()]


def batched(items, size):
    items = iter(items)
    return iter(lambda: list(islice(items, size)), [])


def _write_zarr(workload, path, rows, blocks):
    import zarr

    m = workload.features
    chunks = min(workload.block, rows), workload.chunk_width or m
    array = zarr.create_array(path, shape=(rows, m), chunks=chunks, dtype=workload.dtype)
    for some in batched(blocks, max(workload.step // workload.block, 1)):
        block = np.concatenate([block for _, block in some])
        array[some[0][0] : some[0][0] + len(block)] = block


def _write_npy(workload, path, rows, blocks):
    header = {"descr": workload.dtype, "fortran_order": False, "shape": (rows, workload.features)}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for _, block in blocks:
            block.tofile(file)


def _write_table(workload, path, rows, blocks):
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet as pq

    def table(start, block):
        if workload.kind != "embeddings":
            columns = {f"c{j}": pa.array(own, from_pandas=True) for j, own in enumerate(block.T)}
        else:
            columns = {
                "embedding": pa.FixedSizeListArray.from_arrays(block.ravel(), block.shape[1])
            }
        if workload.weighted:
            columns["weight"] = workload.weights(start, start + len(block))
        return pa.table({"id": np.arange(start, start + len(block)), **columns})

    tables = (table(*each) for each in blocks)
    tables = chain([first := next(tables)], tables)
    if workload.kind == "duckdb":
        import duckdb

        with duckdb.connect(path) as database:
            database.from_arrow(pa.concat_tables(tables)).create("metrics")
    elif workload.files:
        path.mkdir()
        for number, each in enumerate(tables):
            pq.write_table(each, path / f"{number:05}.parquet", compression=workload.codec)
    else:
        parquet = partial(pq.ParquetWriter, compression=workload.codec)
        with (pa.csv.CSVWriter if workload.kind == "csv" else parquet)(
            path, first.schema
        ) as writer:
            for each in tables:
                writer.write_table(each)


def _write_archive(workload, path, rows, blocks):
    import xarray as xr

    times = xr.date_range("1940", periods=rows, freq="6h")
    for start, block in blocks:
        cells = np.where(LAND, np.nan, block.reshape(-1, *LAND.shape))
        labels = {"time": times[start : start + len(block)], "lat": LATITUDES, "lon": LONGITUDES}
        data = xr.Dataset({"sst": (tuple(labels), cells, {"units": "K"})}, labels)
        if workload.kind == "netcdf":
            path.mkdir(exist_ok=True)
            data.to_netcdf(path / f"sst-{start:07}.nc")
        elif start:
            data.to_zarr(path, append_dim="time", consolidated=False)
        else:
            data.to_zarr(path, encoding={"sst": {"chunks": cells.shape}}, consolidated=False)


def _write_h5ad(workload, path, rows, blocks):
    import anndata
    from scipy import sparse

    anndata.AnnData(sparse.vstack([block for _, block in blocks])).write_h5ad(path)


BY_KIND = {
    "zarr": _write_zarr,
    "npy": _write_npy,
    **dict.fromkeys(["table", "embeddings", "csv", "duckdb"], _write_table),
    **dict.fromkeys(["grid", "netcdf"], _write_archive),
    "h5ad": _write_h5ad,
}
