"""A plan is plain data: the tasks, how many may run at once, and the memory that takes."""

import math
import sys
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple, Self

from streampca.core.sizes import block_rows, tile_rows
from streampca.errors import Error, size_text
from streampca.execution.tasks import Task, cut
from streampca.settings import Compute, Job
from streampca.sources.base import Request, Source
from streampca.storage.locations import is_remote

# Resident once imported. The first is Python, NumPy, SciPy, Dask, Zarr, and Numba as it compiles.
_LIBRARY_BYTES = {"core": 265e6, "arrow": 55e6, "pandas": 40e6, "client": 70e6}
_TASK_RECORD_BYTES = 2_000
_SINK_BYTES = 24_000_000
_MOST_THREADS = 256
_GROUP_BYTES = 1_000_000
_SOLVE_MATRICES = 7  # the moments, their covariance, and LAPACK's copy, vectors and work

Scheduler = Literal["inline", "threads", "processes", "cluster"]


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
class Plan:
    source: Source
    tasks: tuple[Task, ...]
    block_rows: int
    scheduler: Scheduler
    slots: int  # tasks at once: in all on one machine, for each worker on a cluster
    memory: int  # the estimated peak, counted in the same way
    budget: int
    group_bytes: float  # the room for groups' means in each summary

    @property
    def rows(self) -> int:
        return sum(task.rows for task in self.tasks)


def make_plan(source: Source, needs: Needs, compute: Compute) -> Plan:
    """Run as many tasks at once as the budget allows, or refuse the job if one is too many."""
    tasks = cut(source, needs.n_features)
    rows = block_rows(needs.n_features, source.schema.dtype.itemsize)
    scheduler = _scheduler(compute, len(tasks), source.portable)
    budget = compute.memory or _default_memory()
    used = min(rows, max(task.rows for task in tasks))

    most = 1
    if scheduler != "inline":
        # On a cluster, each worker's own threads are the real limit.
        cores = _MOST_THREADS if scheduler == "cluster" else usable_cores()
        most = min(compute.workers or cores, len(tasks))

    def fitting(read_bytes: int) -> tuple[int, int]:
        """The most slots within the budget, which may be none, and their peak."""
        for slots in range(most, 0, -1):
            peak = _peak(
                read_bytes, needs, used, len(tasks), len(source.partitions), slots, scheduler
            )
            if peak <= budget:
                return slots, peak
        return 0, peak

    slots, peak = fitting(source.read_bytes)
    if 2 * slots < most:
        frugal = source.frugal()
        more, less = fitting(frugal.read_bytes)
        if more > 2 * slots or (not slots and less < peak):
            source, slots, peak = frugal, more, less
    if not slots:
        raise Error(_refusal(source, needs, peak, budget))
    # How many groups there are shows only in the pass, so they get what the rest leaves.
    room = _group_bytes(needs) + (budget - peak) / (8 * slots + _waiting(len(tasks)))
    return Plan(
        source, tasks, rows, scheduler, slots, peak, budget, room if needs.groups else math.inf
    )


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


def _scheduler(compute: Compute, n_tasks: int, portable: bool) -> Scheduler:
    if not portable:  # Data in this process's memory stays there.
        return "threads" if n_tasks > 1 else "inline"
    if compute.scheduler == "processes":
        return "processes"
    if compute.scheduler != "threads" and (compute.scheduler or _has_active_client()):
        return "cluster"
    return "threads" if n_tasks > 1 else "inline"


def _has_active_client() -> bool:
    try:
        return "distributed" in sys.modules and bool(sys.modules["distributed"].default_client())
    except ValueError:
        return False


def _peak(
    read_bytes: int,
    needs: Needs,
    rows: int,
    n_tasks: int,
    n_partitions: int,
    slots: int,
    scheduler: Scheduler,
) -> int:
    """Bytes resident at the worst moment, with every kernel working in float64."""
    m, d = needs.n_features, needs.n_components
    matrix, block = 8 * m * m, 8 * m * rows
    tile = 8 * m * min(tile_rows(m, 8), rows)
    reading = read_bytes + block * (1 + 3 * needs.copies + 3 * needs.imputes) + tile
    summary = matrix + _group_bytes(needs)
    base = needs.process_bytes + _TASK_RECORD_BYTES * (n_tasks + n_partitions)
    if scheduler == "processes":
        base += slots * needs.process_bytes

    stages = []
    if needs.fits:
        # A task holds its sum, a float32 product, and at times an earlier sum and their merge.
        summing = slots * (reading + 3.5 * summary) + _waiting(n_tasks) * summary
        stages += [summing, (_SOLVE_MATRICES - 1) * matrix + summary]
    if d:
        # Doubtful rows are copied, widened and scored a second time.
        scoring = 2 * block + 3 * tile + 4 * 8 * rows * (d + 3) + _SINK_BYTES
        model = matrix + summary + 3 * 8 * m * d * (slots if scheduler == "processes" else 1)
        stages.append(slots * (reading + scoring) + model)
    return int(base + max(stages))


def _group_bytes(needs: Needs) -> int:
    """What a summary holds beside its scatter: with gaps in every feature, two more matrices."""
    return 16 * needs.n_features**2 * needs.imputes + _GROUP_BYTES * needs.groups


def _waiting(n_tasks: int) -> int:
    """The merge tree holds a finished sum for each level, twice over behind a slow task."""
    return min(n_tasks - 1, 2 * math.ceil(math.log2(n_tasks)))


def _refusal(source: Source, needs: Needs, needed: int, budget: int) -> str:
    matrices = _SOLVE_MATRICES * 8 * needs.n_features**2
    if matrices > max(source.read_bytes, needed / 4):
        cause = f"Solving for {needs.n_features:,} features takes {size_text(matrices)}"
        remedy = ", or select fewer features"
    elif source.read_bytes > needed / 4:
        cause = f"Reading the input's chunks or pages takes {size_text(source.read_bytes)}"
        remedy = ", or store the input in smaller ones"
    else:
        cause, remedy = f"Python and its libraries take up to {size_text(needs.process_bytes)}", ""
    enough = size_text(needed * 1.01)  # So that rounding cannot fall short.
    return (
        f"This job needs {enough} of memory, but compute.memory is {size_text(budget)}. "
        f"{cause}. Raise compute.memory to {enough}{remedy}."
    )


def _default_memory() -> int:
    from distributed.system import MEMORY_LIMIT

    return int(MEMORY_LIMIT) // 2


@cache
def usable_cores() -> int:
    """The cores that this process may use, under its affinity and its cgroup."""
    from joblib import cpu_count

    return int(cpu_count())
