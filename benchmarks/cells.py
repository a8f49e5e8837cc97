"""The table of cells: jobs that between them take every path, each with its likeliest peers."""

from typing import NamedTuple

from benchmarks.workloads import Workload

DASK, BOTH, MEMORY = ("tuned-dask",), ("tuned-dask", "sklearn"), ("sklearn",)


class Cell(NamedTuple):
    workload: Workload
    gigabytes: float
    peers: tuple[str, ...]


def _cell(name, kind, dtype, features, components, block, gigabytes=1, peers=DASK, **more):
    return Cell(Workload(name, kind, dtype, features, components, block, **more), gigabytes, peers)


CELLS = {
    cell.workload.name: cell
    for cell in [
        _cell("zarr-few", "zarr", "<f4", 12, 3, 400_000),
        _cell("zarr-float64", "zarr", "<f8", 96, 12, 25_000),
        _cell("zarr-int16", "zarr", "<i2", 220, 20, 30_000),
        _cell("zarr-tiny-chunks", "zarr", "<f4", 48, 6, 100, 0.25),
        _cell("zarr-one-chunk", "zarr", "<f4", 110, 10, 2_272_727, peers=BOTH),
        _cell("zarr-column-chunks", "zarr", "<f4", 160, 14, 250_000, chunk_width=8),
        _cell("npy-few", "npy", "<f8", 6, 2, 500_000),
        _cell("npy-thousands", "npy", "<f4", 2_200, 32, 8_000),
        _cell("npy-bytes", "npy", "|u1", 784, 50, 10_000, 0.25),
        _cell("npy-steep", "npy", "<f4", 200, 20, 30_000, steep=True),
        _cell("npy-command", "npy", "<f4", 384, 32, 16_000, front="command"),
        _cell(
            "parquet-standardized", "table", "<f4", 28, 7, 250_000, codec="zstd", standardize=True
        ),
        _cell("parquet-one-group", "table", "<f8", 150, 15, 833_333, peers=BOTH),
        _cell("parquet-integers", "table", "<i8", 45, 9, 122_880),
        _cell("parquet-weights", "table", "<f8", 36, 6, 100_000, weighted=True),
        _cell("parquet-gaps", "table", "<f8", 52, 8, 80_000, gaps=0.002),
        _cell("parquet-causes", "table", "<f4", 84, 12, 90_000, causes=3),
        _cell("parquet-lists", "embeddings", "<f4", 1_024, 128, 6_000),
        _cell("parquet-10000-files", "table", "<f8", 25, 5, 125, 0.25, BOTH, files=True),
        _cell("parquet-tiny-groups", "table", "<f8", 32, 5, 200, 0.25, BOTH),
        _cell("parquet-small", "table", "<f8", 18, 4, 50_000, 0.005, BOTH),
        _cell(
            "parquet-small-command", "table", "<f8", 22, 4, 50_000, 0.005, MEMORY, front="command"
        ),
        _cell("parquet-s3", "table", "<f4", 64, 8, 50_000, 0.1, MEMORY, files=True, front="s3"),
        _cell("csv-table", "csv", "<f8", 35, 6, 50_000, peers=MEMORY),
        _cell("duckdb", "duckdb", "<f8", 42, 6, 100_000, 0.5, MEMORY),
        _cell("netcdf", "netcdf", "<f4", 2_000, 15, 730, peers=("xeofs",)),
        _cell("gram", "zarr", "<f4", 400_000, 12, 15, peers=MEMORY),
        _cell("krylov", "npy", "<f4", 14_000, 8, 500, peers=MEMORY),
        _cell("sparse-counts", "h5ad", "<f4", 1_500, 30, 20_000, 0.2, density=0.07),
        _cell("estimator-array", "npy", "<f4", 176, 24, 30_000, peers=MEMORY, front="array"),
        _cell(
            "estimator-blocks", "npy", "<f8", 56, 8, 20_000, peers=("incremental",), front="blocks"
        ),
        _cell("estimator-small", "npy", "<f8", 30, 5, 5_000, 0.001, MEMORY, front="array"),
    ]
}

# No object is large, since moto copies all of one to answer for any range of it.
DISTANT = [
    _cell("distant-parquet", "table", "<f4", 64, 8, 120_000, 0.5, files=True),
    _cell("distant-zarr", "zarr", "<f4", 64, 8, 20_000, 0.5),
]
