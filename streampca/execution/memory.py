"""Estimating what each stage of a job holds in memory."""

from dataclasses import dataclass

import numpy as np

from streampca.core import eigen, krylov, sample
from streampca.core.digest import WORST
from streampca.core.sizes import RUN_TILES, block_rows, panel_width, tile_rows
from streampca.core.tile_products import Tile
from streampca.execution.budget import Demand
from streampca.sources.base import Request, Source
from streampca.storage.locations import is_remote

# Resident once imported. The first is Python, NumPy, SciPy, Dask, and Numba as it compiles.
_LIBRARY_BYTES = {
    "core": 255e6,
    "zarr": 12e6,
    "hdf5": 16e6,
    "arrow": 24e6,
    "parquet": 18e6,
    "tables": 40e6,
    "client": 70e6,
    "driver": 20e6,
    "duckdb": 35e6,
}
_TABLE_SINK_BYTES, _ARRAY_SINK_BYTES = 24_000_000, 4_000_000
_POOLING_BYTES = 8_000_000
_DIGEST_BYTES, _REPORT_BYTES = 1_000_000, 110_000_000
GROUP_BYTES = 1_000_000
BAND_BYTES = 32 << 20


@dataclass(frozen=True)
class Footprint:
    """The sizes that a job's demands follow from."""

    n_features: int
    rows: int | None  # an estimate, or None where there is none
    dtype: np.dtype
    row_cells: int  # stored in each row: for sparse rows, on average
    request: Request
    read_bytes: int = 0
    block_rows: int = 0
    task_rows: int = 0
    selected: bool = False  # by the source itself
    converts: bool = True  # its blocks may come in another type than `dtype`

    @property
    def is_sparse(self) -> bool:
        return self.row_cells < self.n_features

    @property
    def row_bytes(self) -> int:
        return self.row_cells * (self.dtype.itemsize + 4 * self.is_sparse)

    @property
    def sample_size(self) -> int:
        """How many rows the covariance route keeps for its limits."""
        theory = self.request.job.monitor.limits == "theory"
        return 0 if theory else sample.size_for(self.row_bytes)

    def summing(self, dtype: np.dtype) -> Demand:
        """Accumulating the scatter, with products in `dtype`."""
        m, imputes = self.n_features, self.request.reading.missing == "mean"
        # With gaps everywhere, a summary holds two more whole matrices.
        summary = 4 * m * m + 16 * m * m * imputes + GROUP_BYTES * bool(self.request.center_by)
        each = self._reading(dtype) + self._accumulating(m, dtype, self.task_rows) + summary
        each += imputes * (3 * 8 * self._block_cells + 3 * summary)
        if self.is_sparse:
            each += 3 * self.block_rows * self.row_bytes + 8 * m * tile_rows(m, 8)
        return self._blamed(Demand(self._sample_bytes, each, summary), self._many_features)

    def solving(self, matrices: float) -> Demand:
        m, imputes = self.n_features, self.request.reading.missing == "mean"
        held = 8 * m * m * (matrices + 0.5 + 2 * imputes) + self._sample_bytes + _POOLING_BYTES
        return Demand(held, 0, 0, *self._many_features)

    def looking(self) -> Demand:
        demand = Demand(0, self._reading(self.dtype), self.n_features)
        return self._blamed(demand, self._many_features)

    def spooling(self) -> Demand:
        band = max(BAND_BYTES, self.row_bytes) + 8 * self.n_features * 8 * self.is_sparse
        return self._blamed(Demand(0, self._reading(self.dtype) + band), self._many_features)

    def panels(self, n: int, groups: int, dtype: np.dtype) -> Demand:
        """Summing the n × n matrix over panels of columns."""
        cells = n * panel_width(n, self.n_features)
        each = cells * (self.dtype.itemsize + 3 * dtype.itemsize + 1) + 4 * n * n
        each += self._accumulating(n, dtype, self.n_features)
        return Demand(self._margin_bytes(groups), each, 4 * n * n, *self._many_rows(n))

    def solving_rows(self, n: int, groups: int, matrices: float) -> Demand:
        held = 8 * n * n * (matrices + 0.5) + self._margin_bytes(groups)
        return Demand(held, 0, 0, *self._many_rows(n))

    def recovering(self, n: int, groups: int, d: int) -> Demand:
        """Turning the rows' eigenvectors into components."""
        each = 25 * n * panel_width(n, self.n_features)
        held = 8 * d * (2 * self.n_features + 2 * n) + self._margin_bytes(groups)
        return Demand(held, each, 0, *self._many_components(d))

    def margins(self) -> Demand:
        summary = 32 * self.n_features + GROUP_BYTES * bool(self.request.center_by)
        demand = Demand(0, self._reading(self.dtype) + 10 * summary, summary)
        return self._blamed(demand, self._many_features)

    def iterating(self, groups: int, d: int) -> Demand:
        """One product of the Krylov route, beside its basis."""
        m = self.n_features
        width, basis = krylov.block_size(d, m), krylov.basis_size(d, m)
        # The probes that come last are wider than a small block, but need no basis.
        block = 8 * m * max(width, krylov.PROBES + width - d)
        held = max(16 * m * basis + 32 * basis**2 + 56 * m * width, 6 * block)
        held += self._margin_bytes(groups)
        each = self._reading(np.dtype(float)) + 9 * self._block_cells + 2 * block
        return self._blamed(Demand(held, each, block), self._many_components(d))

    def applying(self, groups: int, d: int, moments: bool, dtype: np.dtype) -> Demand:
        """Scoring or reconstructing, beside the model."""
        m, rows = self.n_features, self.block_rows
        output = (self.request.job.output.path or "").rstrip("/").lower()
        sink = (
            _TABLE_SINK_BYTES
            if output.endswith((".parquet", ".csv")) or self.request.job.output.sql
            else _ARRAY_SINK_BYTES
        )
        tiles = 2 * dtype.itemsize * m * min(tile_rows(m, dtype.itemsize), rows)
        # A quarter of a block of doubtful rows is copied, widened and scored a second time.
        each = (
            self._reading(dtype) + sink + 32 * rows * (d + 3) + 8 * min(rows, block_rows(m, 8)) * m
        )
        each += 8 * self._block_cells if self.is_sparse else tiles
        if self.request.job.report:  # Each task keeps its worst rows until it ends.
            each += 2 * _DIGEST_BYTES + 3 * WORST * self.row_bytes
        each += 48 * rows * self.request.job.monitor.contributions
        held = 4 * m * m * moments + 20 * m * d + self._margin_bytes(groups)
        return self._blamed(
            Demand(held, each, _DIGEST_BYTES * bool(self.request.job.report)),
            self._many_components(d),
        )

    def comparing(self, d: int, moments: bool) -> Demand:
        """The model beside the previous one."""
        m = self.n_features
        held = (
            8 * m * m * moments
            + 32 * m * d
            + 2 * self._margin_bytes(1)
            + self._sample_bytes * moments
        )
        return Demand(held, 0, 0, *self._many_components(d))

    def reporting(self, d: int) -> Demand:
        held = 40 * self.n_features * d + self._margin_bytes(1)
        return Demand(_REPORT_BYTES + held, 0, 0, "Drawing the report", "remove the report")

    def known_stages(self, solver: str, d: int, scores: bool, worst: bool) -> list[Demand]:
        """The demands of a job that keeps d components: at best, or if all goes `worst`."""
        m, n, wide = self.n_features, self.rows or 2, np.dtype(float)
        dtype = wide if worst or self.request.job.pca.precision != "auto" else self.dtype
        if solver == "covariance":
            matrices = eigen.GRADED_MATRICES if worst else eigen.matrices(m, d)
            stages = [self.summing(dtype), self.summing(wide), self.solving(matrices)]
        elif solver == "gram":
            matrices = eigen.GRADED_MATRICES + 1 if worst else eigen.matrices(n, d)
            stages = [self.spooling(), self.panels(n, 1, wide), self.solving_rows(n, 1, matrices)]
            stages.append(self.recovering(n, 1, d))
        else:
            stages = [self.margins(), self.iterating(1, d)]
        if self.request.job.model:
            stages.insert(1, self.comparing(d, solver == "covariance"))
        stages += [self.reporting(d)] * bool(self.request.job.report)
        scoring = (self.applying(1, d, solver == "covariance", each) for each in (wide, dtype))
        return stages + list(scoring) * scores

    @property
    def _block_cells(self) -> int:
        return self.block_rows * self.row_cells * (1 + self.is_sparse)

    def _reading(self, dtype: np.dtype) -> float:
        """A block is converted, and copied to select, drop, mark, group or fill its rows."""
        reading = self.request.reading
        picks = self.request.steering((), selects=not self.selected) or reading.missing == "drop"
        copies = bool(picks) + bool(reading.missing_values) + (reading.missing != "error") / 2
        converted = dtype.itemsize * (self.converts or dtype != self.dtype)
        return self.read_bytes + self._block_cells * (converted + self.dtype.itemsize * copies)

    @staticmethod
    def _accumulating(order: int, dtype: np.dtype, rows: int) -> int:
        tile = tile_rows(order, dtype.itemsize)
        earlier_runs = 8 * order * order * (rows >= RUN_TILES * tile)
        return Tile.most_bytes(order, dtype.itemsize) + earlier_runs + _POOLING_BYTES

    def _margin_bytes(self, groups: int) -> int:
        return 8 * self.n_features * (12 + 7 * groups)

    @property
    def _sample_bytes(self) -> float:
        return sample.bytes_for(
            min(self.sample_size, self.rows or self.sample_size), self.row_bytes
        )

    @property
    def _many_features(self) -> tuple[str, str]:
        return f"Solving for {self.n_features:,} features", "select fewer features"

    def _many_rows(self, n: int) -> tuple[str, str]:
        return f"Solving through {n:,} rows", "set pca.solver=krylov"

    def _many_components(self, d: int) -> tuple[str, str]:
        count = "ask for a smaller pca.n_components"
        return f"Finding {d:,} component{'s' * (d > 1)} of {self.n_features:,} features", count

    def _blamed(self, demand: Demand, otherwise: tuple[str, str]) -> Demand:
        chunks = "Reading the input's chunks or pages", "store the input in smaller ones"
        cause, remedy = chunks if 2 * self.read_bytes > demand.shared + demand.each else otherwise
        return demand._replace(cause=cause, remedy=remedy)


def process_bytes(source: Source, request: Request) -> float:
    """Arrow imports pandas at the first excuse, so any table is taken to bring both."""
    job, schema = request.job, source.schema
    output = (job.output.path or "").rstrip("/").lower()
    tables = schema.features.named or bool(schema.labels and not source.plain_labels)
    tables |= bool(job.output.sql or job.monitor.contributions or (job.report and schema.keys))
    used = {
        "core": True,
        "zarr": "zarr" in source.libraries or output.endswith((".zarr", ".nc")),
        "hdf5": "hdf5" in source.libraries or output.endswith(".nc"),
        "arrow": tables or bool(schema.labels) or output.endswith((".parquet", ".csv")),
        "tables": tables
        or output.endswith(".csv")
        or bool(schema.labels and output.endswith(".parquet")),
        "parquet": tables or output.endswith((".parquet", ".csv")),
        "driver": "driver" in source.libraries or bool(job.output.sql),
        "duckdb": "duckdb" in source.libraries
        or bool(job.output.sql and job.output.sql.scheme == "duckdb"),
        "client": any(map(is_remote, [*job.input.path, output, job.model, job.state.path])),
    }
    total = sum(size for name, size in _LIBRARY_BYTES.items() if used[name])
    if used["duckdb"]:
        from streampca.storage.databases import engine_bytes

        total += engine_bytes(job.compute)
    return total
