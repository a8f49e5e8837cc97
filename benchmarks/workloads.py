"""The inputs: seeded, and written with each library's default settings."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Workload:
    name: str
    kind: str  # zarr, npy, table, embeddings or csv
    dtype: str
    features: int
    components: int
    block: int  # rows in a chunk or a row group, and in a peer's Dask block

    @property
    def suffix(self):
        return self.kind if self.kind in ("zarr", "npy", "csv") else "parquet"

    def rows(self, gigabytes):
        cell_bytes = 9.5 if self.kind == "csv" else np.dtype(self.dtype).itemsize
        return int(gigabytes * 1e9 / (self.features * cell_bytes))

    def blocks(self, rows):
        """Rows with a power-law spectrum over noise, a few deviations from zero."""
        random, m = np.random.default_rng(self.features), self.features
        causes = min(m, 4 * self.components)
        mixing = random.standard_normal((causes, m)) / np.arange(1, causes + 1)[:, None] ** 0.7
        mean = random.normal(0, 3, m)
        for start in range(0, rows, self.block):
            n = min(self.block, rows - start)
            block = random.standard_normal((n, causes), self.dtype) @ mixing.astype(self.dtype)
            block += 0.4 * random.standard_normal((n, m), self.dtype)
            block += mean.astype(self.dtype)
            yield start, block.round(6) if self.kind == "csv" else block

    def prepare(self, folder: Path, gigabytes: float) -> Path:
        """Write the input unless it is there, with its float64 variances beside it."""
        path = folder / f"{self.name}-{gigabytes:g}GB.{self.suffix}"
        if not truth_path(path).exists():
            folder.mkdir(parents=True, exist_ok=True)
            remove(path)
            rows = self.rows(gigabytes)
            _WRITERS[self.suffix](self, path, rows)
            np.save(truth_path(path), self._variances(rows))
        return path

    def _variances(self, rows):
        """Two passes in float64: the mean, then the scatter about it."""
        mean = sum(block.sum(0, dtype=float) for _, block in self.blocks(rows)) / rows
        centred = (block - mean for _, block in self.blocks(rows))
        return np.linalg.eigvalsh(sum(y.T @ y for y in centred) / (rows - 1))[::-1]


def truth_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.variances.npy")


def remove(path: Path):
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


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


_WRITERS = {"zarr": _write_zarr, "npy": _write_npy, "parquet": _write_table, "csv": _write_table}

WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("zarr-tens", "zarr", "<f4", 40, 8, 100_000),
        Workload("zarr-hundreds", "zarr", "<f4", 300, 24, 20_000),
        Workload("npy", "npy", "<f4", 128, 16, 32_768),
        Workload("parquet-table", "table", "<f8", 60, 10, 65_536),
        Workload("parquet-embeddings", "embeddings", "<f4", 768, 64, 10_000),
        Workload("csv", "csv", "<f8", 50, 8, 50_000),
    ]
}
