"""Running on `distributed`: local processes, or a scheduler that someone else started."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Generic, cast
from uuid import uuid4

import dask.config
import distributed

from streampca.errors import Error
from streampca.execution.plan import Plan
from streampca.execution.progress import Advance
from streampca.execution.reduction import Item, Slots, T, Worker, dask_graph
from streampca.settings import Compute

_REPORT_SECONDS = 1.0
# Progress travels as events, all under one topic: a scheduler keeps each topic for good.
_TOPIC = "streampca-progress"

# In each worker process: the slots of the passes now running, by token.
_slots: dict[str, Slots] = {}


@dataclass(frozen=True)
class Cluster:
    client: distributed.Client

    def reduce(
        self,
        work: Callable[[Item, Worker], T],
        items: Sequence[Item],
        merge: Callable[[T, T], T],
        advance: Advance,
        slots: int,
    ) -> T:
        remote = _Remote(work, uuid4().hex, slots)

        def on_event(event: tuple[float, dict[str, int]]) -> None:
            advance(event[1].get(remote.token, 0))

        self.client.subscribe_topic(_TOPIC, on_event)
        try:
            return cast(T, self.client.get(*dask_graph(remote, items, merge)))
        finally:
            if self.client.status == "running":
                self.client.unsubscribe_topic(_TOPIC)
                self.client.run(_release, remote.token, on_error="ignore")


@dataclass(frozen=True)
class _Remote(Generic[Item, T]):
    work: Callable[[Item, Worker], T]
    token: str
    slots: int

    def __call__(self, item: Item) -> T:
        unreported, reported_at = 0, time.monotonic()

        def advance(rows: int, wait: float = _REPORT_SECONDS) -> None:
            nonlocal unreported, reported_at
            unreported += rows
            if time.monotonic() - reported_at >= wait:
                distributed.get_worker().log_event(_TOPIC, {self.token: unreported})
                unreported, reported_at = 0, time.monotonic()

        with _slots.setdefault(self.token, Slots(self.slots)).taken() as workspace:
            result = self.work(item, Worker(workspace, advance))
        advance(0, wait=0)
        return result


def _release(token: str) -> None:
    _slots.pop(token, None)


@contextmanager
def connected(plan: Plan, compute: Compute) -> Iterator[Cluster]:
    """Yield the plan's cluster, closing at the end whatever was opened here."""
    with ExitStack() as stack:
        if plan.scheduler == "processes":
            local = stack.enter_context(_local_cluster(plan.budget.wanted, compute.scratch))
            client = stack.enter_context(distributed.Client(local, set_as_default=False))
        elif compute.scheduler:
            client = stack.enter_context(_connect(compute.scheduler))
        else:
            client = distributed.default_client()
        yield Cluster(client)


def _local_cluster(workers: int, scratch: str | None) -> Any:
    # Nannies export their settings to this process, and one of them slows every allocation.
    with dask.config.set({"distributed.nanny.pre-spawn-environ": {}}):
        environment = dict(os.environ)
        cluster = distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            # The default, and even None, serve HTTP on every interface.
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,  # The plan holds the budget; spilling and pausing would only stall.
            local_directory=scratch,
            silence_logs=logging.CRITICAL,
        )
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    return cluster


def _connect(scheduler: str) -> distributed.Client:
    place = "scheduler_file" if os.path.isfile(scheduler) else "address"
    try:
        return distributed.Client(set_as_default=False, **{place: scheduler})
    except (OSError, ValueError) as error:
        raise Error(
            f"Cannot reach the Dask scheduler at {scheduler}: {error}. Check that it is running, "
            "or set compute.scheduler to threads or processes."
        ) from error
