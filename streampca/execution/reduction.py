"""One fixed merge tree, however its nodes are shared out."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from queue import LifoQueue
from typing import Generic, NamedTuple, TypeVar

from streampca.core.native import one_blas_thread
from streampca.core.workspace import Workspace
from streampca.errors import retried
from streampca.execution.progress import Advance

Item = TypeVar("Item")
T = TypeVar("T")


class Worker(NamedTuple):
    """What a running task is lent."""

    workspace: Workspace
    advance: Advance


class Node(NamedTuple):
    """The items from `low` up to `high`."""

    low: int
    high: int

    @property
    def size(self) -> int:
        return self.high - self.low

    def holds(self, other: "Node") -> bool:
        return self.low <= other.low and other.high <= self.high


@dataclass(frozen=True)
class Reduction(Generic[Item, T]):
    """Work for one or more items, whose results merge by position.

    Merging in the order of completion would change the rounding.
    """

    work: Callable[[Item, Worker], T]
    items: Sequence[Item]
    merge: Callable[[T, T], T]
    breaks: Sequence[int] = ()  # between them, the tree does not depend on the items outside

    @property
    def root(self) -> Node:
        return Node(0, len(self.items))

    def halves(self, node: Node) -> tuple[Node, Node]:
        first, last = bisect_right(self.breaks, node.low), bisect_left(self.breaks, node.high)
        middle = self.breaks[(first + last) // 2] if first < last else node.low + node.size // 2
        return Node(node.low, middle), Node(middle, node.high)

    def value(self, node: Node, worker: Worker) -> T:
        """Do all the work under a node, here."""
        if node.size == 1:
            return retried(self.work, self.items[node.low], worker)
        left, right = self.halves(node)
        return self.merged(self.value(left, worker), self.value(right, worker))

    def merged(self, left: T, right: T) -> T:
        with one_blas_thread():
            return self.merge(left, right)


def tree(items: Sequence[Item], leaf: Callable[[Item], T], merge: Callable[[T, T], T]) -> T:
    """Merge as a `Reduction` does, for work that is run elsewhere."""
    reduction = Reduction(lambda item, _: leaf(item), items, merge)
    return reduction.value(reduction.root, Worker(Workspace(), lambda _: None))


class Slots:
    """Lends each running task a workspace. Running out of them is what bounds the memory."""

    def __init__(self, count: int, advance: Advance = lambda rows: None) -> None:
        self._free, self._advance, self._stopped = LifoQueue[Workspace](), advance, False
        for _ in range(count):
            self._free.put(Workspace())

    def stop(self) -> None:
        """End each running task after its present block."""
        self._stopped = True

    def value(self, reduction: Reduction[Item, T], node: Node) -> T:
        with self.taken() as worker:
            return reduction.value(node, worker)

    @contextmanager
    def taken(self) -> Iterator[Worker]:
        workspace = self._free.get()
        try:
            self._advance_or_stop(0)
            with one_blas_thread():
                yield Worker(workspace, self._advance_or_stop)
        finally:
            self._free.put(workspace)

    def _advance_or_stop(self, rows: int) -> None:
        if self._stopped:
            raise Stopped
        self._advance(rows)


class Stopped(Exception):
    """The pass has ended without this task."""
