"""A plan is plain data: the solver, the tasks, how many may run at once, and their memory."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from streampca.core.model import Model
from streampca.core.scoring import working_dtype
from streampca.core.sizes import block_rows
from streampca.execution.allowance import usable_cores, usable_memory
from streampca.execution.budget import Budget, Demand
from streampca.execution.choice import Choice, ranked
from streampca.execution.memory import Footprint, process_bytes
from streampca.execution.tasks import Task, cut
from streampca.settings import Compute
from streampca.sources.base import Request, Source
from streampca.storage.locations import REQUESTS, is_remote

_MOST_THREADS = 256
_WAITING = 4  # tasks that one core can serve, where they mostly wait for an object store
_TINY_BYTES, _FEW_FEATURES = 256 << 10, 256

Scheduler = Literal["inline", "threads", "processes", "cluster"]


@dataclass(frozen=True)
class Plan:
    source: Source
    tasks: tuple[Task, ...]
    block_rows: int
    scheduler: Scheduler
    choice: Choice | None  # None where nothing is fitted
    footprint: Footprint
    budget: Budget
    stages: tuple[Demand, ...]  # that are sure to come

    @property
    def rows(self) -> int:
        return sum(task.rows for task in self.tasks)

    @property
    def slots(self) -> int:
        """Tasks that both read and score at once: on one machine, or on each of a cluster's."""
        return min(map(self.budget.most_slots, (self.stages[0], self.stages[-1])))

    @property
    def least_memory(self) -> int:
        return max(self.budget.peak(stage, 1) for stage in self.stages)

    @property
    def memory(self) -> int:
        """The most that the job may come to hold, counted as `slots` is."""
        footprint, budget, stages = self.footprint, self.budget, self.stages
        if self.choice:
            job = footprint.request.job
            d = _count(footprint, otherwise=min(footprint.n_features, self.rows))
            stages += (*footprint.known_stages(self.choice.solver, d, job.scores, worst=True),)
        return min(max(budget.peak(s, budget.most_slots(s) or 1) for s in stages), budget.limit)

    def reading(self, source: Source) -> "Plan":
        """The same tasks, on another source of the same rows."""
        new = {id(a): b for a, b in zip(self.source.partitions, source.partitions, strict=True)}
        tasks = (
            task._replace(
                spans=tuple(s._replace(partition=new[id(s.partition)]) for s in task.spans)
            )
            for task in self.tasks
        )
        return replace(self, source=source, tasks=tuple(tasks))

    def within(self, memory: int) -> "Plan":
        """The same plan in no more than so much memory."""
        budget = replace(self.budget, limit=min(self.budget.limit, memory))
        return replace(self, budget=budget).checked()

    def checked(self) -> "Plan":
        """Refuse the job if one task at a time is too many."""
        self.budget.slots(max(self.stages, key=lambda stage: self.budget.peak(stage, 1)))
        return self


def plan_fit(
    source: Source,
    request: Request,
    rows: int | None,
    rereadable: bool = True,
    apart: Mapping[str, str] | None = None,
    stored_for: str = "",
) -> Plan:
    """Plan the cheapest solver that fits in the budget, for about so many rows in all.

    `stored_for` names what will keep their moments, if anything.
    """
    m, plans = len(source.schema.features), list[Plan]()
    footprint = Footprint(m, rows, source.schema.dtype, source.row_cells, request)
    for choice in ranked(footprint, rereadable, stored_for):
        if plans:
            passed = " and ".join(plan.choice.solver for plan in plans if plan.choice)
            choice = choice._replace(reason=f"{passed} would not fit in compute.memory")
        known = partial(
            Footprint.known_stages,
            solver=choice.solver,
            d=_count(footprint, otherwise=1),
            scores=request.job.scores,
            worst=False,
        )
        plans.append(_plan(source, footprint, choice, known, apart))
        if plans[-1].least_memory <= plans[-1].budget.limit:
            return plans[-1]
    return min(plans, key=lambda plan: plan.least_memory).checked()


def plan_apply(source: Source, request: Request, model: Model, restores: bool = False) -> Plan:
    """Plan to score rows with a model, or to turn scores back into rows."""
    m = len(model.scale)
    footprint = Footprint(
        m, None, source.schema.dtype, m if restores else source.row_cells, request
    )
    return _plan(
        source, footprint, None, lambda sizes: [applying(sizes, model, restores)]
    ).checked()


def plan_read(source: Source, request: Request) -> Plan:
    """Plan a pass that only looks at the rows."""
    footprint = Footprint(
        len(source.schema.features), None, source.schema.dtype, source.row_cells, request
    )
    return _plan(source, footprint, None, lambda sizes: [sizes.looking()]).checked()


def applying(footprint: Footprint, model: Model, restores: bool = False) -> Demand:
    groups = len(model.margins.means.labels)
    dtype = np.dtype(float) if restores else working_dtype(model, footprint.dtype)
    demand = footprint.applying(groups, model.n_components, model.moments is not None, dtype)
    # Rows come back in float64, are spread over their grid, and are narrowed to be written.
    rebuilt = 24 * footprint.block_rows * footprint.n_features * restores
    return demand._replace(each=demand.each + rebuilt)


def _plan(
    source: Source,
    footprint: Footprint,
    choice: Choice | None,
    demands: Callable[[Footprint], list[Demand]],
    apart: Mapping[str, str] | None = None,
) -> Plan:
    request, compute = footprint.request, footprint.request.job.compute
    tasks = cut(source, footprint.row_cells, _fewest_rows(choice, footprint.n_features), apart)
    rows = block_rows(footprint.row_cells, footprint.dtype.itemsize)
    longest = max(task.rows for task in tasks)
    scheduler = _scheduler(compute, len(tasks), source.portable)
    busy, wanted = _tasks_at_once(source, footprint, scheduler)
    if not (choice and choice.solver == "gram"):  # Its panels are tasks too.
        busy, wanted = min(busy, len(tasks)), min(wanted, len(tasks))
    limit, libraries = _memory(compute), process_bytes(source, request)
    budget = Budget(limit, libraries, len(tasks), len(source.partitions), wanted)

    def reading(source: Source) -> Plan:
        sizes = replace(
            footprint,
            read_bytes=source.read_bytes,
            block_rows=min(rows, longest),
            task_rows=longest,
            selected=source.selects,
            converts=source.converts,
        )
        stages = demands(sizes)
        own = _in_processes(budget, stages) if scheduler == "processes" else budget
        return Plan(source, tasks, rows, scheduler, choice, sizes, own, tuple(stages))

    usual = reading(source)
    slots = min(map(usual.budget.most_slots, usual.stages))
    if 2 * slots < busy:  # Frugal reading is about half as fast, so it must double the slots.
        frugal = reading(source.frugal())
        more = min(busy, *map(frugal.budget.most_slots, frugal.stages))
        if more > 2 * slots or (not slots and frugal.least_memory < usual.least_memory):
            return frugal
    return usual


def _tasks_at_once(source: Source, footprint: Footprint, scheduler: Scheduler) -> tuple[int, int]:
    """How many can compute at once, and how many to run."""
    request, cores = footprint.request, usable_cores()
    if given := request.job.compute.workers:
        return given, given
    if scheduler == "cluster":  # Each worker's own threads are the real limit.
        return _MOST_THREADS, _MOST_THREADS
    if scheduler == "threads" and _is_bound_by_python(source, footprint):
        return 1, 1
    # More threads would leave each less room for its groups' means.
    if scheduler == "threads" and is_remote(source.partitions[0].path) and not request.center_by:
        return cores, max(cores, min(_WAITING * cores, REQUESTS))
    return cores, cores


def _is_bound_by_python(source: Source, footprint: Footprint) -> bool:
    """Threads that open many tiny local files spend more on passing the GIL than they gain."""
    files = source.partitions
    is_tiny = source.rows * footprint.row_bytes < _TINY_BYTES * len(files)
    is_light = is_tiny and footprint.n_features <= _FEW_FEATURES  # Else the products take longer.
    return is_light and not (source.slow or source.reads_together or is_remote(files[0].path))


def _in_processes(budget: Budget, stages: list[Demand]) -> Budget:
    """Processes last through every stage, so there are as many as the largest allows."""
    for wanted in range(budget.wanted, 0, -1):
        budget = replace(budget, wanted=wanted, in_processes=True)
        if all(budget.peak(stage, wanted) <= budget.limit for stage in stages):
            break
    return budget


def _count(footprint: Footprint, otherwise: int) -> int:
    """The number of components, where the job settles it."""
    wanted, m = footprint.request.job.pca.n_components, footprint.n_features
    return otherwise if isinstance(wanted, float) else min(wanted or footprint.rows or m, m)


def _fewest_rows(choice: Choice | None, n_features: int) -> int:
    """A task must be long enough that merging its result is cheap beside making it."""
    fewest = {"covariance": max(8192, 12 * n_features), "krylov": 1024}
    return fewest.get(choice.solver, 1) if choice else 1


def _scheduler(compute: Compute, n_tasks: int, portable: bool) -> Scheduler:
    if not portable:  # Data in this process's memory stays there.
        return "threads" if n_tasks > 1 else "inline"
    if compute.scheduler == "processes":
        return "processes"
    if is_on_cluster(compute):
        return "cluster"
    return "threads" if n_tasks > 1 else "inline"


def is_on_cluster(compute: Compute) -> bool:
    """Whether the workers may be on other machines."""
    if compute.scheduler:
        return compute.scheduler not in ("threads", "processes")
    return _has_active_client()


def _has_active_client() -> bool:
    try:
        return "distributed" in sys.modules and bool(sys.modules["distributed"].default_client())
    except ValueError:
        return False


def _memory(compute: Compute) -> int:
    if compute.scheduler == "slurm":
        return compute.slurm_memory
    return compute.memory or usable_memory() // 2
