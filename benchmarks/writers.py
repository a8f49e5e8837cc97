"""Writing a workload's rows in its format."""

import numpy as np

LATITUDES, LONGITUDES = np.linspace(-78, 78, 40), np.arange(50) * 7.2
LAND = np.zeros((40, 50), bool)
LAND[14:24, 5:15] = True


def weighted_ocean(block):
    weights = np.sqrt(np.cos(np.radians(LATITUDES))).repeat(len(LONGITUDES))
    return (block * weights)[:, ~LAND.ravel()]


def _write_zarr(workload, path, rows):
    import zarr

    m = workload.features
    chunks = min(workload.block, rows), m
    array = zarr.create_array(path, shape=(rows, m), chunks=chunks, dtype=workload.dtype)
    for start, block in workload.blocks(rows):
        array[start : start + len(block)] = block


def _write_npy(workload, path, rows):
    header = {"descr": workload.dtype, "fortran_order": False, "shape": (rows, workload.features)}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for _, block in workload.blocks(rows):
            block.tofile(file)


def _write_table(workload, path, rows):
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet as pq

    def table(start, block):
        if workload.kind != "embeddings":
            columns = {f"c{j}": column for j, column in enumerate(block.T)}
        else:
            columns = {
                "embedding": pa.FixedSizeListArray.from_arrays(block.ravel(), block.shape[1])
            }
        return pa.table({"id": np.arange(start, start + len(block)), **columns})

    writer_type = pa.csv.CSVWriter if workload.kind == "csv" else pq.ParquetWriter
    with writer_type(path, table(*next(workload.blocks(1))).schema) as writer:
        for start, block in workload.blocks(rows):
            writer.write_table(table(start, block))


def _write_archive(workload, path, rows):
    import xarray as xr

    times = xr.date_range("1940", periods=rows, freq="6h")
    for start, block in workload.blocks(rows):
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


def _write_h5ad(workload, path, rows):
    import anndata
    from scipy import sparse

    anndata.AnnData(sparse.vstack([block for _, block in workload.blocks(rows)])).write_h5ad(path)


BY_KIND = {
    "zarr": _write_zarr,
    "npy": _write_npy,
    **dict.fromkeys(["table", "embeddings", "csv"], _write_table),
    **dict.fromkeys(["grid", "netcdf"], _write_archive),
    "h5ad": _write_h5ad,
}
