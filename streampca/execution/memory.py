"""Estimating a job's peak resident size, with every kernel working in float64."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

from streampca.core.sizes import tile_rows
from streampca.errors import size_text
from streampca.settings import Job
from streampca.sources.base import Request, Source
from streampca.storage.locations import is_remote

# Resident once imported. The first is Python, NumPy, SciPy, Dask, Zarr, and Numba as it compiles.
_LIBRARY_BYTES = {"core": 265e6, "arrow": 55e6, "pandas": 40e6, "client": 70e6}
_TASK_RECORD_BYTES = 2_000
_SINK_BYTES = 24_000_000
_GROUP_BYTES = 1_000_000
_SOLVE_MATRICES = 7  # the moments, their covariance, and LAPACK's copy, vectors and work


class Needs(NamedTuple):
    """What a job does with its rows."""

    n_features: int
    fits: bool
    n_components: int  # at most, and 0 if no rows are projected
    copies: bool  # of each block, to select, drop, mark, group or fill its rows
    imputes: bool
    groups: bool
    process_bytes: float  # before any row is read

    @classmethod
    def of(
        cls, request: Request, source: Source, n_features: int, fits: bool, n_components: int
    ) -> Self:
        reading = request.reading
        copies = bool(request.steering(()) or reading.missing != "error" or reading.missing_values)
        imputes, groups = reading.missing == "mean", bool(request.center_by)
        libraries = sum(_LIBRARY_BYTES[name] for name in _libraries(source, request.job))
        return cls(n_features, fits, n_components, copies, imputes, groups, libraries)


@dataclass(frozen=True)
class Footprint:
    needs: Needs
    read_bytes: int
    block_rows: int
    n_tasks: int
    n_partitions: int
    in_processes: bool  # each slot is a process of its own

    def peak(self, slots: int) -> int:
        """Bytes resident at the worst moment, with so many tasks running."""
        needs, rows = self.needs, self.block_rows
        m, d = needs.n_features, needs.n_components
        matrix, block = 8 * m * m, 8 * m * rows
        tile = 8 * m * min(tile_rows(m, 8), rows)
        reading = self.read_bytes + block * (1 + 3 * needs.copies) + tile
        summary = matrix + self._group_bytes
        workers = slots if self.in_processes else 0
        base = (1 + workers) * needs.process_bytes
        base += _TASK_RECORD_BYTES * (self.n_tasks + self.n_partitions)

        stages = []
        if needs.fits:
            # A task holds its sum, a float32 product, and at times an earlier sum and their merge.
            filling = 3 * block * needs.imputes
            summing = slots * (reading + filling + 3.5 * summary) + self._waiting * summary
            stages += [summing, (_SOLVE_MATRICES - 1) * matrix + summary]
        if d:
            # Doubtful rows are copied, widened and scored a second time.
            scoring = 2 * block + 3 * tile + 4 * 8 * rows * (d + 3) + _SINK_BYTES
            model = matrix + summary + 3 * 8 * m * d * max(workers, 1)
            stages.append(slots * (reading + scoring) + model)
        return int(base + max(stages))

    def most_slots(self, wanted: int, budget: int) -> int:
        """The most tasks that can run at once within the budget, which may be none."""
        return next((n for n in range(wanted, 0, -1) if self.peak(n) <= budget), 0)

    def room_for_groups(self, slots: int, budget: int) -> float:
        """How many groups there are shows only in the pass, so they get what the rest leaves."""
        spare = (budget - self.peak(slots)) / (8 * slots + self._waiting)
        return self._group_bytes + spare if self.needs.groups else math.inf

    def refusal(self, budget: int) -> str:
        needs, needed = self.needs, self.peak(1)
        matrices = _SOLVE_MATRICES * 8 * needs.n_features**2
        if matrices > max(self.read_bytes, needed / 4):
            cause = f"Solving for {needs.n_features:,} features takes {size_text(matrices)}"
            remedy = ", or select fewer features"
        elif self.read_bytes > needed / 4:
            cause = f"Reading the input's chunks or pages takes {size_text(self.read_bytes)}"
            remedy = ", or store the input in smaller ones"
        else:
            cause, remedy = f"Python and its libraries take {size_text(needs.process_bytes)}", ""
        enough = size_text(needed * 1.01)  # So that rounding cannot fall short.
        return (
            f"This job needs {enough} of memory, but compute.memory is {size_text(budget)}. "
            f"{cause}. Raise compute.memory to {enough}{remedy}."
        )

    @property
    def _group_bytes(self) -> int:
        """What a summary holds beside its scatter: with gaps everywhere, two more matrices."""
        needs = self.needs
        return 16 * needs.n_features**2 * needs.imputes + _GROUP_BYTES * needs.groups

    @property
    def _waiting(self) -> int:
        """The merge tree holds a finished sum for each level, twice over behind a slow task."""
        return min(self.n_tasks - 1, 2 * math.ceil(math.log2(self.n_tasks)))


def _libraries(source: Source, job: Job) -> set[str]:
    """Arrow imports pandas at the first excuse, so any table is taken to bring both."""
    schema, output = source.schema, (job.output.path or "").rstrip("/").lower()
    tables = schema.features.named or bool(schema.labels) or output.endswith(".csv")
    used = {
        "core": True,
        "arrow": tables or output.endswith(".parquet"),
        "pandas": tables,
        "client": any(map(is_remote, [*job.input.path, output, job.model])),
    }
    return {name for name, is_used in used.items() if is_used}
