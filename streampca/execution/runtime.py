"""What a job's passes share: its saved progress, its scratch folders and its cluster."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from uuid import uuid4

from streampca import __version__
from streampca.errors import scratch_name
from streampca.execution.journal import Journal
from streampca.execution.plan import is_on_cluster
from streampca.settings import Job
from streampca.sources.base import Request
from streampca.stopping import leaving_on_sigterm
from streampca.storage.locations import is_remote, locate
from streampca.storage.staging import Stage, staging
from streampca.storage.state import digest

if TYPE_CHECKING:
    from streampca.execution.cluster import Cluster

_PURPOSES = ("spool", "panels", "rows", "workers")


class Runtime:
    """Lasts as long as `stack`. Its folders are named after its `owner`, the same in each run."""

    def __init__(
        self, job: Job, stack: ExitStack, owner: str = "", journal: Journal | None = None
    ) -> None:
        self._job, self._stack, self._owner = job, stack, owner or uuid4().hex
        self._cluster: Cluster | None = None
        self.journal = journal or Journal()

    def scratch(self, purpose: str, shared: bool = False) -> AbstractContextManager[Stage]:
        """A folder that the next run clears or takes over, if this one is killed.

        Every worker must see one that is `shared`.
        """
        return self._staging(_scratch(self._job, shared), purpose)

    def cluster(self) -> "Cluster":
        """It is reached or started only once, since SLURM's workers wait in a queue."""
        compute, enter = self._job.compute, self._stack.enter_context
        if self._cluster is None and compute.scheduler == "slurm":
            from streampca.execution.slurm import launched

            keys = enter(self._staging(_seen_by_all(self._job), "workers"))
            self._cluster = enter(launched(compute, keys.folder))
        elif self._cluster is None:
            from streampca.execution.launching import existing

            self._cluster = enter(existing(compute))
        return self._cluster

    def sweep(self) -> None:
        """Clear the scratch folders of earlier runs, which this one may have had no use for."""
        for parent in {_scratch(self._job, False), _scratch(self._job, True)}:
            for purpose in _PURPOSES:
                with self._staging(parent, purpose):
                    pass

    @contextmanager
    def _staging(self, parent: str, purpose: str) -> Iterator[Stage]:
        assert purpose in _PURPOSES
        prefix = f".streampca-{self._owner[:12]}-{purpose}-"
        with (
            staging(locate(parent), prefix, scratch_name(parent), makes_parent=False) as stage,
            self.journal.guarding(),
        ):
            yield stage


@contextmanager
def resumable(request: Request, results: Sequence[str | None], *facts: object) -> Iterator[Runtime]:
    """Run a job whose progress is kept beside the first of its `results`, until it succeeds."""
    job = request.job
    identity, home = partial(_identity, request, facts), _home(job, results)
    with ExitStack() as stack:
        stack.enter_context(leaving_on_sigterm())
        if home is None:
            yield Runtime(job, stack)
            return
        progress = staging(home.parent, f".{home.name}.streampca.progress-", home)
        if job.compute.checkpoint_seconds is None:
            yield Runtime(job, stack, digest(home))
            with progress:  # What an earlier run saved is of no more use.
                return
        stage = stack.enter_context(progress)
        journal = Journal(stage, identity, job.compute.checkpoint_seconds)
        runtime = Runtime(job, stack, digest(home), journal)
        with journal.saving():
            yield runtime
        if stage.follows:
            runtime.sweep()


def _identity(request: Request, facts: object) -> str:
    """Of all the settings that decide a result. A password is hidden, and so is no part of it."""
    job = request.job
    places = [sql.place for sql in (job.input.sql, job.output.sql) if sql]
    settings = job.model_dump(exclude={"compute"}), request.reading.model_dump()
    return digest(__version__, settings, places, facts)


def _home(job: Job, results: Sequence[str | None]) -> Path | None:
    if first := next(filter(None, results), None):
        return locate(first, follow_links=True)
    if job.output.sql:  # Different jobs may fill different partitions of one table at once.
        return (
            locate(_scratch(job, True)) / f"streampca-{digest(job.model_dump(exclude={'compute'}))}"
        )
    return None


def _scratch(job: Job, shared: bool) -> str:
    if job.compute.scratch:
        return job.compute.scratch
    return _seen_by_all(job) if shared and is_on_cluster(job.compute) else tempfile.gettempdir()


def _seen_by_all(job: Job) -> str:
    """A cluster's workers must see the output's folder, and are likely to see the working one."""
    output = job.output.path
    return str(locate(output).parent) if output and not is_remote(output) else os.getcwd()
