"""What a solver sees of the rows: passes that fold each task's batches into one value."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, Self

from streampca.core.batch import Batch
from streampca.core.workspace import Workspace, release_freed
from streampca.execution.budget import Demand
from streampca.execution.plan import Plan
from streampca.execution.progress import Progress
from streampca.execution.reduction import Executor, Item, T, Worker
from streampca.execution.tasks import Task
from streampca.sources.base import Request, Span
from streampca.sources.preparation import Prepared, Reader

_WORTH_RELEASING = 64 << 20


@dataclass(frozen=True)
class Part:
    """One task's rows, as a worker reads them."""

    reader: Reader
    task: Task
    worker: Worker
    tally: Counter[str] = field(default_factory=Counter)

    @property
    def workspace(self) -> Workspace:
        return self.worker.workspace

    def feed(self, consume: Callable[[Batch], None]) -> None:
        """Pass on each batch of the rows that are in the fit, saying where any bad row is."""
        for span, (batch, _, positions) in self.batches(fitting=True):
            if len(positions):
                with self.reader.naming_rows(span, positions):
                    consume(batch)

    def batches(
        self, fitting: bool = False, with_keys: bool = False
    ) -> Iterator[tuple[Span, Prepared]]:
        reported, tally = 0, self.tally
        for span in self.task.spans:
            for prepared in self.reader.batches(span, self.workspace, tally, fitting, with_keys):
                yield span, prepared
                self.worker.advance(tally["rows_read"] - reported)
                reported = tally["rows_read"]


@dataclass(frozen=True)
class Folded(Generic[T]):
    value: T
    tally: Counter[str]
    lengths: tuple[int, ...]  # how many rows each task will put out

    @classmethod
    def of(cls, work: Callable[[Part], T], reader: Reader, task: Task, worker: Worker) -> Self:
        part = Part(reader, task, worker)
        return cls(work(part), part.tally, (part.tally["rows"],))

    @classmethod
    def merged(cls, merge: Callable[[T, T], T], a: Self, b: Self) -> Self:
        return cls(merge(a.value, b.value), a.tally + b.tally, a.lengths + b.lengths)


@dataclass(frozen=True)
class Scan:
    plan: Plan
    request: Request
    executor: Executor
    rereadable: bool = True

    @property
    def reader(self) -> Reader:
        return Reader(self.plan.source, self.request, self.plan.block_rows)

    def fold(
        self, work: Callable[[Part], T], merge: Callable[[T, T], T], title: str, demand: Demand
    ) -> Folded[T]:
        """Read every row once. Both functions must pickle."""
        leaf, slots = partial(Folded.of, work, self.reader), self._slots(demand)
        with Progress(title, self.plan.rows) as progress:
            folded: Folded[T] = self.executor.reduce(
                leaf, self.plan.tasks, partial(Folded.merged, merge), progress.advance, slots
            )
            progress.finish(folded.tally["rows_read"])
        return folded

    def over(
        self,
        work: Callable[[Item, Worker], T],
        items: Sequence[Item],
        merge: Callable[[T, T], T],
        progress: Progress,
        demand: Demand,
    ) -> T:
        """Run work that does not read the source, on the same workers."""
        return self.executor.reduce(work, items, merge, progress.advance, self._slots(demand))

    def reserve(self, demand: Demand) -> None:
        """Raise unless the budget holds a stage."""
        self._slots(demand)

    def _slots(self, demand: Demand) -> int:
        if demand.shared + demand.each > _WORTH_RELEASING:
            release_freed()
        return self.plan.budget.slots(demand)
