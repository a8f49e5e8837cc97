"""One fixed merge tree, whether it is walked inline or handed to Dask."""

import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from queue import LifoQueue
from typing import Any, NamedTuple, Protocol, TypeVar, cast
from uuid import uuid4

from streampca.core.native import one_blas_thread
from streampca.core.workspace import Workspace
from streampca.execution.progress import Advance

Item = TypeVar("Item")
T = TypeVar("T")


class Worker(NamedTuple):
    """What a running task is lent."""

    workspace: Workspace
    advance: Advance


class Executor(Protocol):
    def reduce(
        self,
        work: Callable[[Item, Worker], T],
        items: Sequence[Item],
        merge: Callable[[T, T], T],
        advance: Advance,
        slots: int,
    ) -> T:
        """Do the work for one or more items, so many at once, and merge neighbours pairwise."""


def tree(items: Sequence[Item], leaf: Callable[[Item], T], merge: Callable[[T, T], T]) -> T:
    """Merge by position, never by order of completion, which would change the rounding."""
    if len(items) == 1:
        return leaf(items[0])
    middle = len(items) // 2
    return merge(tree(items[:middle], leaf, merge), tree(items[middle:], leaf, merge))


def dask_graph(
    run: Callable[[Item], T], items: Sequence[Item], merge: Callable[[T, T], T]
) -> tuple[dict[Any, Any], Any]:
    """Return the tree as a Dask graph, and its root's key. `run` travels once, not per task."""
    from dask.task_spec import DataNode, Task, TaskRef

    token = uuid4().hex
    shared = f"streampca-job-{token}"
    graph: dict[Any, Any] = {shared: DataNode(shared, run)}

    def node(name: str, *call: Any) -> Any:
        key = f"streampca-{name}-{token}", len(graph)
        graph[key] = Task(key, *call)
        return TaskRef(key)

    root = tree(
        items,
        lambda item: node("read", operator.call, TaskRef(shared), DataNode(None, item)),
        lambda a, b: node("merge", _merge, merge, a, b),
    )
    return graph, root.key


def _merge(merge: Callable[[T, T], T], a: T, b: T) -> T:
    with one_blas_thread():
        return merge(a, b)


class Slots:
    """Lends each running task a workspace. Running out of them is what bounds the memory."""

    def __init__(self, count: int) -> None:
        self._free = LifoQueue[Workspace]()
        for _ in range(count):
            self._free.put(Workspace())

    @contextmanager
    def taken(self) -> Iterator[Workspace]:
        workspace = self._free.get()
        try:
            with one_blas_thread():
                yield workspace
        finally:
            self._free.put(workspace)


class Threads:
    """Dask's threaded scheduler; for one slot or one item, the calling thread."""

    def reduce(
        self,
        work: Callable[[Item, Worker], T],
        items: Sequence[Item],
        merge: Callable[[T, T], T],
        advance: Advance,
        slots: int,
    ) -> T:
        workspaces, over = Slots(slots), threading.Event()

        def advance_or_stop(rows: int) -> None:
            if over.is_set():
                raise CancelledError
            advance(rows)

        def run(item: Item) -> T:
            with workspaces.taken() as workspace:
                return work(item, Worker(workspace, advance_or_stop))

        with one_blas_thread():
            if slots == 1 or len(items) == 1:
                return tree(items, run, merge)

            import dask.threaded

            # Leaving the pool waits for its threads, so none writes after a failure's clean-up.
            with ThreadPoolExecutor(slots, "streampca") as pool:
                try:
                    return cast(T, dask.threaded.get(*dask_graph(run, items, merge), pool=pool))
                finally:
                    over.set()
