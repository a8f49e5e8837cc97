"""A plan is plain data: the tasks, how many may run at once, and the memory that takes."""

import sys
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from streampca.core.sizes import block_rows
from streampca.errors import Error
from streampca.execution.memory import Footprint, Needs
from streampca.execution.tasks import Task, cut
from streampca.settings import Compute
from streampca.sources.base import Source

_MOST_THREADS = 256

Scheduler = Literal["inline", "threads", "processes", "cluster"]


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
    wanted = 1
    if scheduler != "inline":
        # On a cluster, each worker's own threads are the real limit.
        cores = _MOST_THREADS if scheduler == "cluster" else usable_cores()
        wanted = min(compute.workers or cores, len(tasks))

    used = min(rows, max(task.rows for task in tasks))
    counts = len(tasks), len(source.partitions)
    footprint = Footprint(needs, source.read_bytes, used, *counts, scheduler == "processes")
    slots = footprint.most_slots(wanted, budget)
    if 2 * slots < wanted:  # Frugal reading is about half as fast, so it must double the slots.
        frugal = replace(footprint, read_bytes=source.frugal().read_bytes)
        more = frugal.most_slots(wanted, budget)
        if more > 2 * slots or (not slots and frugal.read_bytes < footprint.read_bytes):
            source, footprint, slots = source.frugal(), frugal, more
    if not slots:
        raise Error(footprint.refusal(budget))
    room = footprint.room_for_groups(slots, budget)
    return Plan(source, tasks, rows, scheduler, slots, footprint.peak(slots), budget, room)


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


def _default_memory() -> int:
    from distributed.system import MEMORY_LIMIT

    return int(MEMORY_LIMIT) // 2


@cache
def usable_cores() -> int:
    """The cores that this process may use, under its affinity and its cgroup."""
    from joblib import cpu_count

    return int(cpu_count())
