"""The inputs: seeded, and written with each library's default settings."""

import shutil
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np

from benchmarks import writers

_SUFFIXES = {"table": "parquet", "embeddings": "parquet", "grid": "zarr", "netcdf": "nc"}


@dataclass(frozen=True)
class Workload:
    name: str
    kind: str  # zarr, npy, table, embeddings, csv, duckdb, grid (Zarr), netcdf or h5ad
    dtype: str
    features: int
    components: int
    block: int  # rows in a chunk, a row group or a file, and in a peer's Dask block
    density: float = 1.0
    chunk_width: int = 0  # in Zarr, if not all the features
    files: bool = False  # each block is one
    codec: str = "snappy"
    steep: bool = False  # its spectrum falls too far for float32 products
    gaps: float = 0.0  # the share of cells that are missing, and are to be filled with the mean
    weighted: bool = False
    standardize: bool = False
    causes: int = 0
    front: str = "run"  # or command, s3, and for the estimator array or blocks

    @property
    def suffix(self):
        return _SUFFIXES.get(self.kind, self.kind)

    @property
    def output_suffix(self):
        return "parquet" if self.kind in ("csv", "h5ad", "duckdb") else self.suffix

    @property
    def is_grid(self):
        return self.kind in ("grid", "netcdf")

    @property
    def is_table(self):
        return self.kind in ("table", "embeddings", "csv", "duckdb")

    @property
    def float_dtype(self):
        """What the peers compute in. Narrow integers fit float32."""
        return "<f8" if np.dtype(self.dtype).itemsize == 8 else "<f4"

    @property
    def step(self):
        """Rows in a peer's Dask block: the stored block, unless that is far too small or large."""
        rows = (32 << 20) // (self.features * np.dtype(self.float_dtype).itemsize)
        if self.block < rows / 8:
            return rows // self.block * self.block
        return rows if self.block > 8 * rows and self.is_table else self.block

    def input(self, path):
        """streampca's settings for reading it."""
        if self.kind == "duckdb":
            return {"sql": {"url": f"duckdb:///{path}", "table": "metrics"}}
        return {
            "path": str(path),
            "feature_weights": "sqrt_coslat" if self.is_grid else None,
            "row_weights": "weight" if self.weighted else None,
            "missing": "mean" if self.gaps else "error",
        }

    @staticmethod
    @cache
    def held(path):
        return np.load(path)

    @staticmethod
    def weights(start, stop):
        return 1.0 + np.arange(start, stop) % 5

    def rows(self, gigabytes):
        sizes = {"csv": 9.5, "h5ad": 8 * self.density}
        cell_bytes = sizes.get(self.kind, np.dtype(self.dtype).itemsize)
        return max(round(gigabytes * 1e9 / (self.features * cell_bytes)), 3 * self.components)

    def blocks(self, rows):
        """Rows with a power-law spectrum over noise, a few deviations from zero."""
        random, m = np.random.default_rng(self.features), self.features
        causes = min(m, 4 * self.components)
        mixing = random.standard_normal((causes, m)) / np.arange(1, causes + 1)[:, None] ** 0.7
        mean, noise, dtype = random.normal(0, 3, m), 0.4, self.float_dtype
        if self.steep:
            mixing, noise = mixing / np.arange(1, causes + 1)[:, None] ** 1.8, 1e-3
        mixing, mean = mixing.astype(dtype), mean.astype(dtype)
        for start in range(0, rows, self.block):
            n = min(self.block, rows - start)
            if self.density < 1:
                yield start, self._counts(random, n, mixing)
                continue
            block = random.standard_normal((n, causes), dtype) @ mixing
            block += noise * random.standard_normal((n, m), dtype)
            block += mean
            if self.gaps:
                block[random.random(block.shape) < self.gaps] = np.nan
            if np.dtype(self.dtype).kind != "f":
                block = (8 * block + 128).clip(0, 255).astype(self.dtype)
            yield start, block.round(6) if self.kind == "csv" else block

    def prepare(self, folder: Path, gigabytes: float) -> Path:
        """Write the input unless it is there, with its float64 variances beside it."""
        path, rows = folder / f"{self.name}-{gigabytes:g}GB.{self.suffix}", self.rows(gigabytes)
        if not truth_path(path).exists():
            blocks = partial(self.blocks, rows)
            if gigabytes <= 2:  # Making them once is quicker.
                blocks = list(blocks()).copy
            self.write(path, rows, blocks())
            np.save(truth_path(path), self._variances(rows, blocks))
        return path

    def write(self, path: Path, rows: int, blocks=None) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        remove(path)
        writers.BY_KIND[self.kind](self, path, rows, blocks or self.blocks(rows))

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

    def _variances(self, rows, blocks):
        """Two passes in float64: the mean, then the scatter about it, by rows or by columns."""

        def dense():
            for start, block in blocks():
                block = block.toarray() if self.density < 1 else block
                n = len(block)
                weights = self.weights(start, start + n) if self.weighted else np.ones(n)
                yield writers.weighted_ocean(block) if self.is_grid else block, weights

        sums = sum(np.array([w @ np.nan_to_num(x), w @ (x == x)]) for x, w in dense())
        mean, weight = sums[0] / sums[1], sums[1].max() if not self.gaps else rows
        centred = (np.nan_to_num(x - mean, copy=False) * np.sqrt(w)[:, None] for x, w in dense())
        if min(rows, len(mean)) > 5_000:
            from scipy.sparse.linalg import svds

            values = svds(np.concatenate(list(centred)), self.components, rng=0)[1]
            return np.sort(values)[::-1] ** 2 / (weight - 1)
        if rows < len(mean):
            centred = [np.concatenate(list(centred)).T]
        covariance = sum(y.T @ y for y in centred) / (weight - 1)
        if self.standardize:
            covariance /= np.outer(*[np.sqrt(covariance.diagonal())] * 2)
        return np.linalg.eigvalsh(covariance)[::-1]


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
