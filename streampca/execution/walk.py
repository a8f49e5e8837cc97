"""Walking a merge tree from left to right, with only a few of its nodes in flight.

So neither this process nor a scheduler ever holds a graph of the whole pass.
"""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from queue import Empty, SimpleQueue
from typing import Any, Generic, Protocol, cast

from streampca.execution.progress import Advance
from streampca.execution.reduction import Node, Reduction, T

_WATCH_SECONDS = 1.0
_MOST_GROWTH, _LEAST_SHARE = 4, 0.1  # of a batch


class Held(Generic[T]):
    """A finished node's value, which may be on a worker until it is asked for."""

    def __init__(self, value: T | None = None, remote: Any = None) -> None:
        self._value, self.remote = value, remote

    def value(self, timeout: float | None = None) -> T:
        if (remote := self.remote) is not None:
            # Letting go spares the scheduler remembering how to make it again.
            self._value, self.remote = remote.result(timeout), None
        return cast(T, self._value)


class Pool(Protocol):
    """Runs the nodes of one reduction. It returns futures."""

    batch_seconds: float  # how much work is worth sending at once

    @property
    def room(self) -> int:
        """How many batches to have in flight, and as many merges."""

    def run(self, node: Node) -> Any: ...

    def merge(self, left: Held[Any], right: Held[Any]) -> Any: ...

    def held(self, future: Any) -> Held[Any]:
        """Raises if the future failed."""

    def watch(self) -> None:
        """Called now and then. Raises if there is no use in waiting."""


class Executor(Protocol):
    def pool(
        self, reduction: Reduction[Any, Any], advance: Advance, slots: int
    ) -> AbstractContextManager[Pool]:
        """`slots` is how many tasks one process may run at once."""


def walk(
    reduction: Reduction[Any, T],
    pool: Pool,
    known: dict[Node, T],
    finished: Callable[[Node, Held[T], tuple[Node, ...]], None],
) -> T:
    """Return the root's value, using up the `known` ones. `finished` hears of each new one.

    It is also told the nodes that were merged into that.
    """
    ahead, parents = [reduction.root], dict[Node, Node]()
    waiting, running, ended = dict[Node, Held[T]](), dict[Node, float](), SimpleQueue[Any]()
    batch, pace, merging = 1.0, 1.0, set[Node]()

    def start(node: Node, future: Any) -> None:
        running[node] = time.monotonic()
        future.add_done_callback(lambda done: ended.put((node, done)))

    def arrive(node: Node, value: Held[T]) -> None:
        waiting[node] = value
        parent = parents.pop(node, None)
        if parent and all(half in waiting for half in reduction.halves(parent)):
            merging.add(parent)
            start(parent, pool.merge(*map(waiting.pop, reduction.halves(parent))))

    while reduction.root not in waiting:
        if ahead and max(len(running) - len(merging), len(merging)) < pool.room:
            node = ahead.pop()
            # Batches shrink towards the end, so that the workers finish together.
            left = (reduction.root.high - node.low) / pool.room
            most = max(min(batch, max(left, pace * _LEAST_SHARE)), 1)
            if node in known:
                arrive(node, Held(known.pop(node)))
            elif node.size > most or any(map(node.holds, known)):
                ahead += reversed(halves := reduction.halves(node))
                parents |= dict.fromkeys(halves, node)
            else:
                start(node, pool.run(node))
            continue
        try:
            node, future = ended.get(timeout=_WATCH_SECONDS)
        except Empty:
            pool.watch()
            continue
        value, seconds = pool.held(future), time.monotonic() - running.pop(node)
        if node not in merging:
            pace = node.size * pool.batch_seconds / max(seconds, 1e-9)
            batch = min(pace, node.size * _MOST_GROWTH)
        finished(node, value, reduction.halves(node) if node in merging else ())
        merging.discard(node)
        arrive(node, value)
        del future, value  # They would keep a result in memory after its merge.
    while True:
        try:
            return waiting[reduction.root].value(_WATCH_SECONDS)
        except TimeoutError:  # Its worker has died, and it is being made again.
            pool.watch()
