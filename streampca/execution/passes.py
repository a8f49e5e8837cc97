"""The kinds of pass over a source: gathering moments, and giving a result for each row."""

import operator
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from streampca.core.accumulate import Accumulator
from streampca.core.batch import Batch
from streampca.core.moments import Moments
from streampca.core.scoring import Scored
from streampca.core.workspace import Array, Workspace
from streampca.errors import Error, size_text, writing, writing_scratch
from streampca.execution.plan import Plan
from streampca.execution.progress import Progress
from streampca.execution.reduction import Executor, Threads, Worker
from streampca.execution.tasks import Task
from streampca.sinks.base import Results, Sink
from streampca.sources.base import Request, Span
from streampca.sources.preparation import Prepared, Reader

Transform = Callable[[Batch, Workspace], Sequence[Array]]


class Gathered(NamedTuple):
    moments: Moments
    tally: Counter[str]
    lengths: tuple[int, ...]  # how many rows each task will put out

    def merge(self, other: Self) -> Self:
        moments = self.moments.merge(other.moments)
        return type(self)(moments, self.tally + other.tally, self.lengths + other.lengths)


@dataclass(frozen=True)
class Passes:
    plan: Plan
    reader: Reader
    executor: Executor

    def gather(self, dtype: np.dtype, title: str = "Fitting") -> Gathered:
        """Summarize all rows, taking their products in `dtype`."""
        room = self.plan.group_bytes
        work, merge = partial(gather, self.reader, dtype, room), partial(_merged, room)
        with Progress(title, self.plan.rows) as progress:
            gathered: Gathered = self.executor.reduce(
                work, self.plan.tasks, merge, progress.advance
            )
            progress.finish(gathered.tally["rows_read"])
        return gathered

    def lengths(self) -> tuple[int, ...]:
        """Count the rows that each task will put out, where only reading can tell."""
        work = partial(_length, self.reader)
        with Progress("Counting", self.plan.rows) as progress:
            found: tuple[int, ...] = self.executor.reduce(
                work, self.plan.tasks, operator.add, progress.advance
            )
            progress.finish(sum(found))
        return found

    def apply(self, transform: Transform, sink: Sink | None, title: str) -> Counter[str]:
        """Transform all rows into the sink, if there is one. Returns the tally."""
        work, reduce = partial(_apply, self.reader, transform, sink), self.executor.reduce
        if sink:
            with writing(sink.target):
                sink.prepare()
        with Progress(title, self.plan.rows) as progress:
            tally: Counter[str] = reduce(work, self.plan.tasks, operator.add, progress.advance)
            if sink and (joins := sink.joins()):
                reduce(partial(_join, sink.target), joins, operator.add, progress.advance)
            progress.finish(tally["rows_read"])
        if sink:
            with writing(sink.target):
                sink.finish()
        return tally


@contextmanager
def passes_over(plan: Plan, request: Request, twice: bool) -> Iterator[Passes]:
    """Start whatever the plan runs on, and stop it afterwards.

    If the rows may be read `twice`, a slow source is parsed once, into scratch disk.
    """
    source, compute = plan.source, request.job.compute
    executor: Executor = Threads(plan.slots)
    with ExitStack() as stack:
        # On a cluster, the second task may run far from the first one's disk.
        if twice and source.slow and plan.scheduler != "cluster":
            with writing_scratch(compute.scratch):
                folder = tempfile.TemporaryDirectory(prefix="streampca-", dir=compute.scratch)
            source = source.spooling(Path(stack.enter_context(folder)).absolute())
        if plan.scheduler in ("processes", "cluster"):
            from streampca.execution.cluster import connected

            executor = stack.enter_context(connected(plan, compute))
        yield Passes(plan, Reader(source, request, plan.block_rows), executor)


def gather(reader: Reader, dtype: np.dtype, room: float, task: Task, worker: Worker) -> Gathered:
    """Summarize one task's rows, in at most `room` bytes of means for groups."""
    tally, imputes = Counter[str](), reader.request.reading.missing == "mean"
    accumulator = Accumulator(len(reader.source.schema.features), dtype, worker.workspace, imputes)
    for span, (batch, _, positions) in _batches(reader, task, worker, tally, fitting=True):
        with reader.naming_rows(span, positions):
            accumulator.add(batch)
        _check_room(accumulator.group_bytes, room)
    return Gathered(accumulator.moments(), tally, (tally["rows"],))


def results(
    reader: Reader,
    transform: Transform,
    with_keys: bool,
    task: Task,
    worker: Worker,
    tally: Counter[str],
) -> Iterator[Results]:
    """Yield one task's transformed rows, counting their gaps and outliers into `tally`."""
    for span, (batch, keys, positions) in _batches(
        reader, task, worker, tally, with_keys=with_keys
    ):
        if not len(positions):
            continue
        reader.count_gaps(batch.rows, tally)
        with reader.naming_rows(span, positions):
            values = transform(batch, worker.workspace)
        if isinstance(values, Scored):
            tally["outliers"] += int(np.count_nonzero(values.outlier))
        yield Results(values, keys)


def _batches(
    reader: Reader,
    task: Task,
    worker: Worker,
    tally: Counter[str],
    fitting: bool = False,
    with_keys: bool = False,
) -> Iterator[tuple[Span, Prepared]]:
    reported = 0
    for span in task.spans:
        for prepared in reader.batches(span, worker.workspace, tally, fitting, with_keys):
            yield span, prepared
            worker.advance(tally["rows_read"] - reported)
            reported = tally["rows_read"]


def _merged(room: float, a: Gathered, b: Gathered) -> Gathered:
    merged = a.merge(b)
    _check_room(merged.moments.means.nbytes, room)
    return merged


def _check_room(needed: int, room: float) -> None:
    if needed > room:
        raise Error(
            f"pca.center_by makes so many groups that their means pass the {size_text(room)} "
            "that each task has for them. Raise compute.memory, or use fewer groups."
        )


def _length(reader: Reader, task: Task, worker: Worker) -> tuple[int]:
    return (sum(len(each.positions) for _, each in _batches(reader, task, worker, Counter())),)


def _apply(
    reader: Reader, transform: Transform, sink: Sink | None, task: Task, worker: Worker
) -> Counter[str]:
    tally = Counter[str]()
    stream = results(reader, transform, bool(sink and sink.layout.keys), task, worker, tally)
    if sink:
        with writing(sink.target):
            sink.write(task.number, stream, worker.workspace)
    else:
        for _ in stream:
            pass
    return tally


def _join(target: Path, join: Callable[[], None], worker: Worker) -> int:
    with writing(target):
        join()
    return 0
