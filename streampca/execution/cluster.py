"""Running a pass on `distributed`."""

import sys
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any
from uuid import uuid4

import cloudpickle
import distributed
from distributed.comm.core import CommClosedError

from streampca import __version__
from streampca.errors import ClusterLost, Error, Unreachable
from streampca.execution.progress import Advance
from streampca.execution.reduction import Node, Reduction
from streampca.execution.remote import TOPIC
from streampca.execution.walk import Held, Pool

_REMOTE = "streampca.execution.remote"
_ALIVE = ("finished", "lost", "pending")
_FEW_THREADS = 8  # This process keeps up with their merges, which spares them a task for each.
_REMEDY = "Run the same command to go on from the saved progress."


@dataclass(frozen=True)
class Cluster:
    client: distributed.Client
    supervise: Callable[[], None] = lambda: None  # called while waiting for workers

    def worker_memory(self) -> int | None:
        """The smallest limit that any worker has now."""
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        return min(filter(None, (each["memory_limit"] for each in workers)), default=None)

    @contextmanager
    def pool(self, reduction: Reduction[Any, Any], advance: Advance, slots: int) -> Iterator[Pool]:
        client, token = self.client, f"streampca-pass-{uuid4().hex}"
        here = ThreadPoolExecutor(1, "streampca-merge")
        try:
            client.subscribe_topic(TOPIC, lambda event: advance(event[1].get(token, 0)))
            description = cloudpickle.dumps((reduction, slots))
            with warnings.catch_warnings():  # It is large only for very many files or features.
                warnings.filterwarnings("ignore", "Sending large graph")
                sent = client.submit(bytes, description, key=token)
            yield _ClusterPool(self, reduction, sent, here, _threads(client))
        except distributed.KilledWorker as error:
            raise ClusterLost(
                f"Workers died {error.allowed_failures + 1} times during one task, lastly "
                f"{error.last_worker.address}. Look at its log. If it ran out of memory, lower "
                f"compute.memory or give it more. {_REMEDY}"
            ) from error
        except Exception as error:
            if client.status == "running" and not isinstance(
                error, CancelledError | CommClosedError
            ):
                raise
            raise ClusterLost(
                f"The connection to the Dask scheduler was lost. {_REMEDY}"
            ) from error
        finally:
            here.shutdown(wait=False, cancel_futures=True)
            if client.status == "running":
                with suppress(OSError):
                    client.unsubscribe_topic(TOPIC)
                    client.run(_releasing(token), on_error="ignore", callback_timeout=5)


@dataclass
class _ClusterPool:
    cluster: Cluster
    reduction: Reduction[Any, Any]
    description: "distributed.Future[Any]"
    here: ThreadPoolExecutor
    threads: int
    batch_seconds = 1.0

    def __post_init__(self) -> None:
        self._call, self._counted_at = _calling(self.description.key), time.monotonic()

    @property
    def room(self) -> int:
        return 2 * max(self.threads, 1)

    def run(self, node: Node) -> "distributed.Future[Any]":
        if time.monotonic() - self._counted_at > 1:
            self.watch()
        return self._submit("run", *node)

    def merge(self, left: Held[Any], right: Held[Any]) -> Any:
        remote = left.remote, right.remote
        if self.threads <= _FEW_THREADS or remote[0] is None or remote[1] is None:
            return self.here.submit(lambda: self.reduction.merged(left.value(), right.value()))
        return self._submit("merge", *remote)

    def held(self, future: Any) -> Held[Any]:
        if isinstance(future, Future):
            return Held(future.result())
        try:
            return Held(remote=future) if future.status in _ALIVE else Held(future.result())
        except Unreachable as error:
            raise Error(
                f"A worker failed. {error} Workers open the input, the output and compute.scratch "
                "themselves, so each needs the same paths and credentials as this machine."
            ) from error
        except ImportError as error:
            raise Error(
                f"A worker cannot run this job: {error}. Install streampca {__version__} "
                "in every worker's Python."
            ) from error

    def watch(self) -> None:
        if self.cluster.client.status != "running":
            raise CancelledError
        self.cluster.supervise()
        self.threads, self._counted_at = _threads(self.cluster.client), time.monotonic()

    def _submit(self, method: str, *arguments: object) -> "distributed.Future[Any]":
        key = f"streampca-{method}-{uuid4().hex}"
        future: distributed.Future[Any] = self.cluster.client.submit(
            self._call, self.description, method, *arguments, key=key, priority=method == "merge"
        )
        return future


def _threads(client: distributed.Client) -> int:
    return sum(client.nthreads().values())


# These functions are nested so that they travel as code. Then the scheduler needs no streampca,
# and a worker that lacks it fails with an ordinary error.


def _calling(token: object) -> Callable[..., Any]:
    module, wanted = _REMOTE, __version__

    def call(description: bytes, method: str, *arguments: object) -> Any:
        if (found := getattr(import_module("streampca"), "__version__", "0.2")) != wanted:
            raise ImportError(f"it has streampca {found}")
        return getattr(import_module(module).opened(token, description), method)(*arguments)

    return call


def _releasing(token: str) -> Callable[[], None]:
    module = _REMOTE

    def release() -> None:
        if module in sys.modules:
            sys.modules[module].release(token)

    return release
