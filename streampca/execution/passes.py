"""The two kinds of pass over a source: gathering moments, and writing a result for each row."""

import operator
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from streampca.core.accumulate import Accumulator
from streampca.core.moments import Moments
from streampca.core.tiles import NonFiniteCell
from streampca.core.workspace import Array, Workspace
from streampca.errors import Error, writing
from streampca.execution.plan import Plan
from streampca.execution.progress import progress
from streampca.execution.reduction import Executor, Threads, Worker
from streampca.execution.tasks import Task
from streampca.settings import Compute
from streampca.sinks.base import Results, Sink
from streampca.sources.base import Block, Partition, Source

Transform = Callable[[Array, Workspace], Sequence[Array]]


class Gathered(NamedTuple):
    moments: Moments
    tally: Counter[str]

    def merge(self, other: Self) -> Self:
        return type(self)(self.moments.merge(other.moments), self.tally + other.tally)


class Destination(NamedTuple):
    sink: Sink
    target: Path  # where the output will be published, for messages


@dataclass(frozen=True)
class Passes:
    plan: Plan
    executor: Executor

    def gather(self, dtype: np.dtype, title: str = "Fitting") -> Gathered:
        """Summarize all rows, taking their products in `dtype`."""
        work = partial(_gather, _Reader(self.plan.source, self.plan.block_rows), dtype)
        with progress(title, self.plan.rows) as advance:
            return self.executor.reduce(work, self.plan.tasks, Gathered.merge, advance)

    def apply(self, transform: Transform, to: Destination | None, title: str) -> Counter[str]:
        """Transform all rows into the staged output, if there is one. Returns the tally."""
        work = partial(_apply, _Reader(self.plan.source, self.plan.block_rows), transform, to)
        if to:
            with writing(to.target):
                to.sink.prepare()
        with progress(title, self.plan.rows) as advance:
            tally: Counter[str] = self.executor.reduce(work, self.plan.tasks, operator.add, advance)
            if to and (joins := to.sink.joins()):
                self.executor.reduce(partial(_join, to.target), joins, operator.add, advance)
        if to:
            with writing(to.target):
                to.sink.finish()
        return tally


@contextmanager
def passes_over(plan: Plan, compute: Compute) -> Iterator[Passes]:
    """Start whatever the plan runs on, and stop it afterwards."""
    if plan.scheduler in ("inline", "threads"):
        yield Passes(plan, Threads(plan.slots))
        return
    from streampca.execution.cluster import connected

    with connected(plan, compute) as cluster:
        yield Passes(plan, cluster)


@dataclass(frozen=True)
class _Reader:
    source: Source
    block_rows: int

    def blocks(
        self, task: Task, worker: Worker, tally: Counter[str], with_keys: bool = False
    ) -> Iterator[tuple[Partition, Block]]:
        for span in task.spans:
            span.partition.check_unchanged()
            for stored in self.source.read(span, worker.workspace, with_keys):
                for block in stored.split(self.block_rows):
                    yield span.partition, block
                    tally.update(block.tally)
                    worker.advance(len(block.rows))
            span.partition.check_unchanged()

    @contextmanager
    def naming_cells(self, partition: Partition, block: Block) -> Iterator[None]:
        try:
            yield
        except NonFiniteCell as cell:
            value = "missing (NaN or null)" if np.isnan(cell.value) else f"infinite ({cell.value})"
            raise Error(
                f"Feature {self.source.schema.features.name(cell.feature)!r} is {value} in row "
                f"{block.start + cell.row:,} (counting from 0) of {partition.path}. "
                "Drop such rows, fill such cells, or leave the column out with input.exclude."
            ) from None


def _gather(reader: _Reader, dtype: np.dtype, task: Task, worker: Worker) -> Gathered:
    tally = Counter[str]()
    accumulator = Accumulator(len(reader.source.schema.features), dtype, worker.workspace)
    for partition, block in reader.blocks(task, worker, tally):
        with reader.naming_cells(partition, block):
            accumulator.add(block.rows)
    return Gathered(accumulator.moments(), tally)


def _apply(
    reader: _Reader, transform: Transform, to: Destination | None, task: Task, worker: Worker
) -> Counter[str]:
    tally = Counter[str]()

    def results() -> Iterator[Results]:
        with_keys = bool(to and to.sink.layout.keys)
        for partition, block in reader.blocks(task, worker, tally, with_keys):
            with reader.naming_cells(partition, block):
                values = transform(block.rows, worker.workspace)
            if (flags := getattr(values, "outlier", None)) is not None:
                tally["outliers"] += int(np.count_nonzero(flags))
            yield Results(values, block.keys)

    if to:
        with writing(to.target):
            to.sink.write(task.number, results(), worker.workspace)
    else:
        for _ in results():
            pass
    return tally


def _join(target: Path, join: Callable[[], None], worker: Worker) -> int:
    with writing(target):
        join()
    return 0
