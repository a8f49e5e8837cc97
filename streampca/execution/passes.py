"""Starting a plan's workers, and the passes that give a result for each row."""

import operator
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from streampca.core.batch import Batch
from streampca.core.scoring import Scored
from streampca.core.workspace import Array, Workspace
from streampca.errors import writing
from streampca.execution.budget import Demand
from streampca.execution.findings import Findings, Watch, Watcher
from streampca.execution.ledger import Ledger
from streampca.execution.plan import Plan
from streampca.execution.progress import Progress
from streampca.execution.reduction import Worker
from streampca.execution.runtime import Runtime
from streampca.execution.scan import Folded, Part, Scan
from streampca.execution.threads import Threads
from streampca.execution.walk import Executor
from streampca.sinks.base import Results, Sink
from streampca.sources.base import Request

# Of a worker's own memory limit. Dask begins to spill at 70%, and pauses the worker at 80%.
_WORKER_SHARE = 0.7

Transform = Callable[[Batch, Workspace], Sequence[Array]]


@contextmanager
def scanning(
    plan: Plan, request: Request, twice: bool = False, runtime: Runtime | None = None
) -> Iterator[Scan]:
    """Start whatever the plan runs on, and stop it afterwards.

    If the rows may be read `twice`, a slow source is parsed once, into scratch disk.
    """
    source, compute = plan.source, request.job.compute
    often = bool(plan.choice and plan.choice.solver == "krylov")
    executor: Executor = Threads()
    with ExitStack() as stack:
        runtime = runtime or Runtime(request.job, stack)

        @cache
        def folder(purpose: str = "spool") -> Path:
            return stack.enter_context(runtime.scratch(purpose, plan.scheduler == "cluster")).folder

        if (ready := source.prepared(often, lambda: str(folder()))) is not source:
            plan = plan.reading(ready)
        # On a cluster, the second task may run far from the first one's disk.
        if (twice or often) and source.slow and plan.scheduler != "cluster":
            plan = replace(plan, source=source.spooling(folder()))
        if plan.scheduler == "processes":
            from streampca.execution.launching import local

            executor = stack.enter_context(local(plan.budget.wanted, folder("workers")))
        elif plan.scheduler == "cluster":
            executor = cluster = runtime.cluster()
            if not compute.memory and (limit := cluster.worker_memory()):
                plan = plan.within(int(_WORKER_SHARE * limit))
        yield Scan(plan, request, executor, runtime)


def lengths(scan: Scan) -> tuple[int, ...]:
    """Count the rows that each task will put out, where only reading can tell."""
    return scan.fold(_read, operator.add, "Counting", scan.plan.stages[0]).lengths


def apply(
    scan: Scan,
    transform: Transform,
    sink: Sink | None,
    title: str,
    demand: Demand,
    ledger: Ledger,
    watch: Watch | None = None,
) -> Folded[Findings]:
    """Transform all rows into the sink, if there is one."""
    if sink and not ledger.known:
        with writing(sink.target):
            sink.prepare()
    done = scan.fold(partial(_apply, transform, sink, watch), Findings.merge, title, demand, ledger)
    if sink:
        if joins := sink.joins():
            work, unsaved = partial(_join, sink.target), Ledger(lambda: None)
            scan.over(work, joins, operator.add, Progress("", 0), demand, unsaved)
        with writing(sink.target):
            sink.finish()
    return done


def results(
    part: Part, transform: Transform, with_keys: bool, watcher: Watcher | None = None
) -> Iterator[Results]:
    """Yield one task's transformed rows, counting their gaps and outliers into its tally."""
    for span, (batch, keys, positions) in part.batches(with_keys=with_keys):
        if not len(positions):
            continue
        counts, causes = Counter[str](), None
        part.reader.count_gaps(batch, counts)
        with part.reader.naming_rows(span, positions):
            values = transform(batch, part.workspace)
        if isinstance(values, Scored):
            counts["outliers"] = int(np.count_nonzero(values.outlier))
            if watcher:
                watcher.add(span.partition, counts, batch, keys, values)
                causes = watcher.causes(batch, values)
        part.tally.update(counts)
        yield Results(values, keys, causes)


def _read(part: Part) -> int:
    return sum(1 for _ in part.batches())


def _apply(transform: Transform, sink: Sink | None, watch: Watch | None, part: Part) -> Findings:
    watcher = Watcher(watch, part.workspace) if watch else None
    writes_keys = bool(sink and sink.layout.keys)
    stream = results(part, transform, writes_keys or bool(watch and watch.ruler), watcher)
    if sink:
        with writing(sink.target):
            sink.write(part.task.number, stream, part.workspace)
    else:
        deque(stream, maxlen=0)
    return watcher.findings() if watcher else Findings({}, None)


def _join(target: Path, join: Callable[[], None], worker: Worker) -> int:
    with writing(target):
        join()
    return 0
