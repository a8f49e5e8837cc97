"""Reaching a cluster: someone else's, or one that lives as long as the job."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import dask.config
import distributed

from streampca.errors import Error
from streampca.execution.cluster import Cluster
from streampca.settings import Compute

# The default, and even None, serve HTTP on every interface, where TLS does not guard it.
HTTP_ADDRESS = "127.0.0.1:0"
# A worker's death counts against every task that it held, guilty or not.
PATIENCE = {"allowed_failures": 10}
_CLOSING_SECONDS = 2


@contextmanager
def local(workers: int, folder: Path | None = None) -> Iterator[Cluster]:
    """Worker processes on this machine, which listen on loopback alone."""
    with local_cluster(workers, folder) as cluster, client_of(cluster) as client:
        yield Cluster(client)


@contextmanager
def existing(compute: Compute) -> Iterator[Cluster]:
    """The scheduler that the job names, or else the active client's."""
    with ExitStack() as stack:
        client = stack.enter_context(_connect(compute)) if compute.scheduler else None
        yield Cluster(client or distributed.default_client())


@contextmanager
def client_of(address: Any = None, **options: Any) -> Iterator[distributed.Client]:
    """If the scheduler dies, the job says so in one line. Dask would add its tracebacks."""
    client = distributed.Client(address, set_as_default=False, **options)
    logs = [logging.getLogger(f"distributed.{name}") for name in ("batched", "client")]

    def is_news(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING and (
            not record.exc_info or client.status == "running"
        )

    with ExitStack() as stack:
        for log in logs:
            log.addFilter(is_news)
            stack.callback(log.removeFilter, is_news)
        stack.callback(_close, client)
        yield client


def _close(client: distributed.Client) -> None:
    with suppress(OSError):
        client.close(timeout=_CLOSING_SECONDS)


def local_cluster(workers: int, folder: Path | None = None) -> Any:
    # Nannies export their settings to this process, and one of them slows every allocation.
    with dask.config.set(
        {"distributed.nanny.pre-spawn-environ": {}, "distributed.worker.profile.enabled": False}
    ):
        environment = dict(os.environ)
        cluster = distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=HTTP_ADDRESS,
            scheduler_kwargs={"dashboard": False, **PATIENCE},
            memory_limit=0,  # The plan holds the budget; spilling and pausing would only stall.
            local_directory=folder and str(folder),
            silence_logs=logging.CRITICAL,
        )
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    return cluster


@contextmanager
def _connect(compute: Compute) -> Iterator[distributed.Client]:
    scheduler, tls = str(compute.scheduler), compute.tls
    place = "scheduler_file" if os.path.isfile(scheduler) else "address"
    with ExitStack() as stack:
        try:
            security = tls and distributed.Security(
                tls_ca_file=tls.ca_file,
                tls_client_cert=tls.cert,
                tls_client_key=tls.key,
                require_encryption=True,
            )
            client = stack.enter_context(client_of(security=security, **{place: scheduler}))
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise Error(
                f"Cannot reach the Dask scheduler at {scheduler}: {error}. Check that it is "
                "running "
                "and, for tls://, the files in compute.tls; or set compute.scheduler to threads."
            ) from error
        yield client
