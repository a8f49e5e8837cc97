"""A Dask scheduler and workers on loopback, each a process that a test may kill."""

import json
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

from tests.cluster.slurm import until

_LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


@contextmanager
def dask_cluster(folder, workers=2, shared=(), worker=(), prefix=(), **options):
    """`shared` and `worker` are arguments; `prefix` and `options` say how to start a worker."""
    folder = Path(folder).absolute()
    (file := folder / "scheduler.json").unlink(missing_ok=True)
    common = [*_LOOPBACK, "--scheduler-file", file, *shared]
    with ExitStack() as stack:

        def start(*command, **options):
            process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **options)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        dask = [sys.executable, "-m", "distributed.cli.dask_{}"]
        scheduler = start(*(w.format("scheduler") for w in dask), "--port", "0", *common)
        own = ["--no-nanny", "--nthreads", "1", "--local-directory", folder, *worker]
        command = [*prefix, *(word.format("worker") for word in dask), *common, *own]
        started = [start(*command, **options) for _ in range(workers)]
        until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        address = json.loads(file.read_text())["address"]
        yield SimpleNamespace(file=str(file), address=address, scheduler=scheduler, workers=started)
