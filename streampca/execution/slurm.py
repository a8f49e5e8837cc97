"""Workers as SLURM jobs, through dask-jobqueue. They connect with TLS and temporary keys."""

import logging
import math
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ipaddress import ip_address
from pathlib import Path
from typing import Any, cast

from dask_jobqueue import SLURMCluster
from dask_jobqueue.slurm import SLURMJob
from distributed import Security

from streampca.errors import Error
from streampca.execution.allowance import usable_cores
from streampca.execution.cluster import Cluster
from streampca.execution.launching import HTTP_ADDRESS, PATIENCE, client_of
from streampca.settings import Compute

log = logging.getLogger("streampca")

_OF_THE_CLUSTER = ("name", "scheduler_options", "shared_temp_directory", "silence_logs")
_POLL_SECONDS = 5.0
_MOST_FALSE_STARTS = 2  # times the number of jobs, with no worker heard from


@contextmanager
def launched(compute: Compute, folder: Path) -> Iterator[Cluster]:
    """`folder` is for the keys and the workers' logs, so they must be able to see it."""
    with ExitStack() as stack:
        try:
            _try_submitting(options := _options(compute, folder))
            jobs = math.ceil((compute.workers or usable_cores()) / options["cores"])
            cluster = stack.enter_context(SLURMCluster(**options))
            client = stack.enter_context(client_of(cluster))
            queue = _Queue(cluster, jobs, Path(options["log_directory"]))
        except (OSError, RuntimeError, ValueError, TypeError) as error:
            raise Error(
                f"Cannot start workers through SLURM: {_last_lines(str(error))} Check "
                "compute.slurm, and that sbatch works here."
            ) from error
        log.info(f"SLURM jobs submitted: {jobs:,}. The work begins with the first to start.")
        yield Cluster(client, queue.refill)


def _options(compute: Compute, folder: Path) -> dict[str, Any]:
    given, processes = compute.slurm, compute.slurm_processes
    scheduler = {"dashboard": False, **PATIENCE, **given.get("scheduler_options", {})}
    if not ({"host", "interface"} & scheduler.keys() or "interface" in given):
        scheduler["host"] = socket.gethostname()
    defaults = {
        "cores": processes,
        "processes": processes,
        "job_name": "streampca",
        "python": sys.executable,
        "log_directory": str(folder),
        "silence_logs": logging.CRITICAL,
    }
    # The plan holds the budget; Dask's own limit would pause a worker that keeps to it.
    arguments = ["--dashboard-address", HTTP_ADDRESS, "--no-dashboard", "--memory-limit", "0"]
    if "host" in scheduler and ip_address(socket.gethostbyname(scheduler["host"])).is_loopback:
        arguments += ["--host", scheduler["host"]]  # They would listen on every interface.
    return (defaults | given) | {
        "memory": f"{int(given.get('memory', compute.slurm_memory * processes))}B",
        "security": _temporary_keys(folder),
        "protocol": "tls://",
        "scheduler_options": scheduler | {"dashboard_address": HTTP_ADDRESS},
        "worker_extra_args": [*given.get("worker_extra_args", ()), *arguments],
    }


def _try_submitting(options: dict[str, Any]) -> None:
    """Once a cluster has started, it only logs what sbatch objects to."""
    own = {key: value for key, value in options.items() if key not in _OF_THE_CLUSTER}
    script = SLURMJob("tls://scheduler", name="trial", **own).job_script()
    done = subprocess.run(["sbatch", "--test-only"], input=script, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)


def _temporary_keys(folder: Path) -> Security:
    """As files, for the workers. Those that dask-jobqueue writes outlive its cluster."""
    security = Security.temporary()
    for name in ("tls_ca_file", "tls_worker_cert", "tls_worker_key"):
        (path := folder / name).touch(0o600)
        path.write_text(getattr(security, name))
        setattr(security, name, str(path))
    return cast(Security, security)


class _Queue:
    """Keeps so many jobs queued or running, since workers meet time limits and pre-emption."""

    def __init__(self, cluster: Any, jobs: int, logs: Path) -> None:
        self._cluster, self._jobs, self._logs = cluster, jobs, logs
        self._false_starts, self._polled_at = 0, time.monotonic()
        self._submit()

    def refill(self) -> None:
        cluster = self._cluster
        if cluster.scheduler.workers:
            self._false_starts = 0
        if time.monotonic() - self._polled_at < _POLL_SECONDS:
            return
        self._polled_at = time.monotonic()
        queue = subprocess.run(["squeue", "--me", "-h", "-o", "%A"], capture_output=True, text=True)
        listed = set(queue.stdout.split())
        alive = {name for name, job in cluster.workers.items() if job.job_id in listed}
        ended = cluster.worker_spec.keys() - alive
        if queue.returncode or not ended:
            return
        self._false_starts += len(ended)
        if self._false_starts > _MOST_FALSE_STARTS * self._jobs:
            logs = sorted(self._logs.glob("*.err"), key=lambda path: path.stat().st_mtime)
            said = _last_lines(logs[-1].read_text(errors="replace")) if logs else "nothing."
            raise Error(
                f"The SLURM jobs end before their workers connect. The last one said: {said} Each "
                f"node needs {sys.executable} with streampca, the folder {self._logs.parent}, and "
                "a route to this machine (see compute.slurm.interface)."
            )
        for name in ended:
            del cluster.worker_spec[name]
        self._settle()
        self._submit()

    def _submit(self) -> None:
        self._cluster.scale(jobs=self._jobs)
        self._settle()

    def _settle(self) -> None:
        """Awaiting the cluster submits and cancels jobs until they match its `worker_spec`."""
        self._cluster.sync(lambda: self._cluster)


def _last_lines(text: str) -> str:
    return " ".join(text.strip().splitlines()[-3:]).rstrip(".") + "."
