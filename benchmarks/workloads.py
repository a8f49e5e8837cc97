"""The inputs: seeded, and written with each library's default settings."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import writers

_SUFFIXES = {"table": "parquet", "embeddings": "parquet", "grid": "zarr", "netcdf": "nc"}


@dataclass(frozen=True)
class Workload:
    name: str
    kind: str  # zarr, npy, table, embeddings, csv, grid (Zarr), netcdf or h5ad
    dtype: str
    features: int
    components: int
    block: int  # rows in a chunk, a row group or a file, and in a peer's Dask block
    density: float = 1.0

    @property
    def suffix(self):
        return _SUFFIXES.get(self.kind, self.kind)

    @property
    def output_suffix(self):
        return "parquet" if self.kind in ("csv", "h5ad") else self.suffix

    @property
    def is_grid(self):
        return self.kind in ("grid", "netcdf")

    def rows(self, gigabytes):
        sizes = {"csv": 9.5, "h5ad": 8 * self.density}
        cell_bytes = sizes.get(self.kind, np.dtype(self.dtype).itemsize)
        return max(round(gigabytes * 1e9 / (self.features * cell_bytes)), 3 * self.components)

    def blocks(self, rows):
        """Rows with a power-law spectrum over noise, a few deviations from zero."""
        random, m = np.random.default_rng(self.features), self.features
        causes = min(m, 4 * self.components)
        mixing = random.standard_normal((causes, m)) / np.arange(1, causes + 1)[:, None] ** 0.7
        mean = random.normal(0, 3, m)
        mixing, mean = mixing.astype(self.dtype), mean.astype(self.dtype)
        for start in range(0, rows, self.block):
            n = min(self.block, rows - start)
            if self.density < 1:
                yield start, self._counts(random, n, mixing)
                continue
            block = random.standard_normal((n, causes), self.dtype) @ mixing
            block += 0.4 * random.standard_normal((n, m), self.dtype)
            block += mean
            yield start, block.round(6) if self.kind == "csv" else block

    def prepare(self, folder: Path, gigabytes: float) -> Path:
        """Write the input unless it is there, with its float64 variances beside it."""
        path = folder / f"{self.name}-{gigabytes:g}GB.{self.suffix}"
        if not truth_path(path).exists():
            self.write(path, self.rows(gigabytes))
            np.save(truth_path(path), self._variances(self.rows(gigabytes)))
        return path

    def write(self, path: Path, rows: int) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        remove(path)
        writers.BY_KIND[self.kind](self, path, rows)

    def _counts(self, random, n, mixing):
        """Like log counts of genes: each cause makes some features likelier, and larger."""
        from scipy import sparse

        parts = []
        for low in range(0, n, 500):
            rates = random.standard_normal((min(500, n - low), len(mixing)), self.dtype) @ mixing
            rates = np.exp(rates / 2)
            rates *= self.density / rates.mean()
            part = sparse.csr_matrix(random.random(rates.shape, self.dtype) < rates, dtype="f4")
            part.data = np.log1p(1 + random.exponential(2, part.nnz)).astype(self.dtype)
            parts.append(part)
        return sparse.vstack(parts, format="csr")

    def _variances(self, rows):
        """Two passes in float64: the mean, then the scatter about it, by rows or by columns."""

        def dense():
            for _, block in self.blocks(rows):
                block = block.toarray() if self.density < 1 else block
                yield writers.weighted_ocean(block) if self.is_grid else block

        mean = sum(block.sum(0, dtype=float) for block in dense()) / rows
        centred = (block - mean for block in dense())
        if rows < len(mean):
            centred = [np.concatenate(list(centred)).T]
        return np.linalg.eigvalsh(sum(y.T @ y for y in centred) / (rows - 1))[::-1]


def truth_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.variances.npy")


def remove(path: Path):
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("zarr-tens", "zarr", "<f4", 40, 8, 100_000),
        Workload("zarr-hundreds", "zarr", "<f4", 300, 24, 20_000),
        Workload("npy", "npy", "<f4", 128, 16, 32_768),
        Workload("parquet-table", "table", "<f8", 60, 10, 65_536),
        Workload("parquet-embeddings", "embeddings", "<f4", 768, 64, 10_000),
        Workload("csv", "csv", "<f8", 50, 8, 50_000),
        Workload("netcdf-archive", "netcdf", "<f4", 2_000, 10, 250),
        Workload("zarr-archive", "grid", "<f4", 2_000, 10, 250),
        Workload("wide", "zarr", "<f4", 250_000, 10, 25),
        Workload("sparse", "h5ad", "<f4", 2_000, 50, 20_000, 0.05),
    ]
}

# Too large for any matrix of features by features, with their numbers of rows.
LARGE = {
    Workload("million-cells", "npy", "<f4", 1_000_000, 10, 25): 2_000,
    Workload("both-large", "npy", "<f4", 30_000, 10, 1_000): 50_000,
    Workload("both-large-sparse", "h5ad", "<f4", 30_000, 50, 20_000, 0.03): 200_000,
}
