"""A plan is plain data: the tasks, how many may run at once, and the memory that takes."""

import math
import sys
from dataclasses import dataclass
from typing import Literal, NamedTuple

from streampca.core.sizes import block_rows, tile_rows
from streampca.errors import Error, size_text
from streampca.execution.tasks import Task, cut
from streampca.settings import Compute
from streampca.sources.base import Source

# Python with NumPy, SciPy, Arrow, Zarr and Dask loaded, after Numba has compiled the kernels.
PROCESS_BYTES = 300_000_000
_TASK_RECORD_BYTES = 2_000
_SINK_BYTES = 24_000_000
_SOLVE_MATRICES = 7  # the moments, their covariance, and LAPACK's copy, vectors and work

Scheduler = Literal["inline", "threads", "processes", "cluster"]


class Needs(NamedTuple):
    """What a job does with its rows."""

    n_features: int
    fits: bool
    n_components: int  # at most, and 0 if no rows are projected


@dataclass(frozen=True)
class Plan:
    source: Source
    tasks: tuple[Task, ...]
    block_rows: int
    scheduler: Scheduler
    slots: int  # tasks at once: in all on one machine, for each worker on a cluster
    memory: int  # the estimated peak, counted in the same way
    budget: int

    @property
    def rows(self) -> int:
        return sum(task.rows for task in self.tasks)


def make_plan(source: Source, needs: Needs, compute: Compute) -> Plan:
    """Run as many tasks at once as the budget allows, or refuse the job if one is too many."""
    tasks = cut(source, needs.n_features)
    rows = block_rows(needs.n_features, source.schema.dtype.itemsize)
    scheduler = _scheduler(compute, len(tasks))
    budget = compute.memory or _default_memory()
    used = min(rows, max(task.rows for task in tasks))

    most = 1 if scheduler == "inline" else min(compute.workers or _cores(scheduler), len(tasks))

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
    return Plan(source, tasks, rows, scheduler, slots, peak, budget)


def _scheduler(compute: Compute, n_tasks: int) -> Scheduler:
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
    reading = read_bytes + block + tile
    base = PROCESS_BYTES + _TASK_RECORD_BYTES * (n_tasks + n_partitions)
    if scheduler == "processes":
        base += slots * PROCESS_BYTES

    stages = []
    if needs.fits:
        # A task holds its sum, a float32 product, and at times an earlier sum and their merge.
        # The tree holds one finished sum for each level, twice over behind a slow task.
        waiting = min(n_tasks - 1, 2 * math.ceil(math.log2(n_tasks)))
        stages += [slots * (reading + 3.5 * matrix) + waiting * matrix, _SOLVE_MATRICES * matrix]
    if d:
        # Doubtful rows are copied, widened and scored a second time.
        scoring = 2 * block + 3 * tile + 4 * 8 * rows * (d + 3) + _SINK_BYTES
        model = 2 * matrix + 3 * 8 * m * d * (slots if scheduler == "processes" else 1)
        stages.append(slots * (reading + scoring) + model)
    return int(base + max(stages))


def _refusal(source: Source, needs: Needs, needed: int, budget: int) -> str:
    matrices = _SOLVE_MATRICES * 8 * needs.n_features**2
    if matrices > max(source.read_bytes, needed / 4):
        cause = f"Solving for {needs.n_features:,} features takes {size_text(matrices)}"
        remedy = ", or select fewer features"
    elif source.read_bytes > needed / 4:
        cause = f"Reading the input's chunks or pages takes {size_text(source.read_bytes)}"
        remedy = ", or store the input in smaller ones"
    else:
        cause, remedy = f"Python and its libraries take up to {size_text(PROCESS_BYTES)}", ""
    enough = size_text(needed * 1.01)  # So that rounding cannot fall short.
    return (
        f"This job needs {enough} of memory, but compute.memory is {size_text(budget)}. "
        f"{cause}. Raise compute.memory to {enough}{remedy}."
    )


def _default_memory() -> int:
    from distributed.system import MEMORY_LIMIT

    return int(MEMORY_LIMIT) // 2


def _cores(scheduler: Scheduler) -> int:
    if scheduler == "cluster":
        return 256  # Each worker's own threads are the real limit.
    from dask.system import CPU_COUNT

    return int(CPU_COUNT)
