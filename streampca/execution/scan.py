"""What a solver sees of the rows: passes that fold each task's batches into one value."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Generic, Self

import numpy as np

from streampca.core.batch import Batch
from streampca.core.workspace import Array, Workspace, release_freed
from streampca.execution.budget import Demand
from streampca.execution.ledger import Ledger
from streampca.execution.plan import Plan
from streampca.execution.progress import Progress
from streampca.execution.reduction import Item, Reduction, T, Worker
from streampca.execution.runtime import Runtime
from streampca.execution.tasks import Task
from streampca.execution.walk import Executor, walk
from streampca.sources.base import Request, Span
from streampca.sources.preparation import Prepared, Reader
from streampca.sources.signature import signature
from streampca.storage.staging import Stage

_WORTH_RELEASING = 64 << 20


@dataclass(frozen=True)
class Part:
    """One task's rows, as a worker reads them."""

    reader: Reader
    task: Task
    worker: Worker
    tally: Counter[str] = field(default_factory=Counter)
    rows_in_all: int = 0  # a guess, where the plan has no count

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
        gated = not fitting and self.reader.request.job.monitor.has_gates
        for span in self.reader.joined(self.task.spans, gated):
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
    def of(
        cls, work: Callable[[Part], T], reader: Reader, task: Task, worker: Worker, rows: int = 0
    ) -> Self:
        part = Part(reader, task, worker, rows_in_all=rows)
        return cls(work(part), part.tally, (part.tally["rows"],))

    @classmethod
    def merged(cls, merge: Callable[[T, T], T], a: Self, b: Self) -> Self:
        return cls(merge(a.value, b.value), a.tally + b.tally, a.lengths + b.lengths)


def note_restored(tally: Counter[str]) -> None:
    """These rows were read by an earlier run."""
    tally["rows_restored"] = tally["rows_read"]


@dataclass(frozen=True)
class Scan:
    plan: Plan
    request: Request
    executor: Executor
    runtime: Runtime
    rereadable: bool = True

    @property
    def reader(self) -> Reader:
        return Reader(self.plan.source, self.request, self.plan.block_rows)

    def ledger(self, *given: Array | str | None, stage: Stage | None = None) -> Ledger:
        """Begin a pass whose results follow from the rows, the job and what is `given`."""
        return self.runtime.journal.ledger(partial(self._facts, given), stage)

    def once(self, name: str, make: Callable[[], T]) -> tuple[T, bool]:
        """Return what some passes make, and whether it came from saved progress."""
        return self.runtime.journal.once(partial(self._facts, [name]), make)

    def fold(
        self,
        work: Callable[[Part], T],
        merge: Callable[[T, T], T],
        title: str,
        demand: Demand,
        ledger: Ledger | None = None,
    ) -> Folded[T]:
        """Read every row once. Both functions must pickle.

        Without a `ledger`, the `title` must tell this pass from the job's others.
        """
        leaf, both = partial(Folded.of, work, self.reader), partial(Folded.merged, merge)
        ledger = ledger or self.ledger(title)
        for folded in ledger.known.values():
            note_restored(folded.tally)
        restored = sum(folded.tally["rows_read"] for folded in ledger.known.values())
        with Progress(title, self.plan.rows, restored=restored) as progress:
            done: Folded[T] = self.over(leaf, self.plan.tasks, both, progress, demand, ledger)
            progress.finish(done.tally["rows_read"])
        return done

    def over(
        self,
        work: Callable[[Item, Worker], T],
        items: Sequence[Item],
        merge: Callable[[T, T], T],
        progress: Progress,
        demand: Demand,
        ledger: Ledger,
    ) -> T:
        """Run any work on the workers."""
        journal, breaks = self.runtime.journal, [span.low for span in ledger.spans.values()]
        reduction, slots = Reduction(work, items, merge, breaks), self._slots(demand)
        with self.executor.pool(reduction, progress.advance, slots) as pool, journal.guarding():
            return walk(reduction, pool, ledger.known, partial(journal.keep, ledger))

    def reserve(self, demand: Demand) -> None:
        """Raise unless the budget holds a stage."""
        self._slots(demand)

    @cached_property
    def _signature(self) -> str | None:
        return signature(self.plan.source, self.runtime.journal.began)

    def _facts(self, given: Sequence[Array | str | None]) -> object | None:
        digests = [
            hashlib.sha256(np.ascontiguousarray(each).data).hexdigest()
            if isinstance(each, np.ndarray)
            else each
            for each in given
        ]
        return self._signature and (self._signature, [t.rows for t in self.plan.tasks], digests)

    def _slots(self, demand: Demand) -> int:
        if demand.shared + demand.each > _WORTH_RELEASING:
            release_freed()
        return self.plan.budget.slots(demand)
