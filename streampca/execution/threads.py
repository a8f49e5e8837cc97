"""Running a pass on threads of this process."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from streampca.core.native import one_blas_thread
from streampca.execution.progress import Advance
from streampca.execution.reduction import Node, Reduction, Slots
from streampca.execution.walk import Held, Pool


class Threads:
    @contextmanager
    def pool(self, reduction: Reduction[Any, Any], advance: Advance, slots: int) -> Iterator[Pool]:
        workspaces = Slots(slots, advance)
        # Leaving waits for the threads, so none writes after a failure's clean-up.
        with one_blas_thread(), ThreadPoolExecutor(slots, "streampca") as threads:
            try:
                yield _ThreadPool(reduction, workspaces, threads, slots)
            finally:
                workspaces.stop()


@dataclass(frozen=True)
class _ThreadPool:
    reduction: Reduction[Any, Any]
    workspaces: Slots
    threads: ThreadPoolExecutor
    slots: int
    batch_seconds = 0.0

    @property
    def room(self) -> int:
        """One more than can run, so that no thread waits to be given work."""
        return self.slots + (self.slots > 1)

    def run(self, node: Node) -> Future[Any]:
        if node == self.reduction.root:  # A small job starts no thread.
            (done := Future[Any]()).set_result(self.workspaces.value(self.reduction, node))
            return done
        return self.threads.submit(self.workspaces.value, self.reduction, node)

    def merge(self, left: Held[Any], right: Held[Any]) -> Future[Any]:
        return self.threads.submit(self.reduction.merged, left.value(), right.value())

    def held(self, future: Future[Any]) -> Held[Any]:
        return Held(future.result())

    def watch(self) -> None:
        pass
