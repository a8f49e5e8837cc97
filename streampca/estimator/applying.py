"""Scoring any kind of `X`: at once if it is in memory, and lazily if it is lazy."""

import operator
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, Self
from uuid import uuid4

import numpy as np

from streampca.core.batch import BadRow, Batch
from streampca.core.model import Model
from streampca.core.native import one_blas_thread
from streampca.core.schema import Features, result_dtype
from streampca.core.scoring import Scorer
from streampca.core.sizes import block_rows
from streampca.core.workspace import Array, Workspace
from streampca.estimator import inputs
from streampca.estimator.fitting import by_whole_rows, naming_block, sample_of
from streampca.execution.allowance import usable_cores
from streampca.execution.passes import results
from streampca.execution.reduction import Slots, Worker
from streampca.execution.scan import Part
from streampca.execution.tasks import Task, cut
from streampca.sources.base import Request, Source
from streampca.sources.preparation import Reader

# A few rows skip all planning: that is what a request to a server looks like.
_FEW_CELLS = 1 << 14
_DTYPES = np.dtype(np.float32), np.dtype(np.float64)


@dataclass(frozen=True)
class Pick:
    """What to keep of the results, as a matrix with one row for each sample."""

    statistics: bool = False  # q, t2 and outlier, after the scores
    causes: int = 0  # before those three: so many features' numbers, and then their shares

    def __call__(self, scorer: Scorer, batch: Batch, workspace: Workspace) -> tuple[Array]:
        scored = scorer.score(batch, workspace)
        if not self.statistics:
            return (scored.scores,)
        causes = np.full((len(scored.q), 2 * self.causes), np.nan, scored.q.dtype)
        if self.causes:
            rows, *found = scorer.causes(batch, np.flatnonzero(scored.outlier), self.causes)
            causes[rows] = np.hstack(found)
        return (np.column_stack([scored.scores, causes, *scored[1:]]),)

    def width(self, n_components: int) -> int:
        return n_components + 3 * self.statistics + 2 * self.causes


@dataclass(frozen=True)
class Applier:
    """A model ready to score. It holds no moments, so it is cheap to send to workers."""

    request: Request
    features: Features
    scorers: dict[np.dtype, Scorer]
    n_components: int

    @classmethod
    def of(cls, model: Model, request: Request) -> Self:
        scorers = {dtype: Scorer.of(model, dtype, request.reading.missing) for dtype in _DTYPES}
        return cls(request, model.recipe.features, scorers, model.n_components)

    def apply(self, X: Any, pick: Pick, names: Callable[[], Iterable[str]]) -> Any:
        """Return the picked columns in a container like `X`. Lazy tables call them `names`."""
        kind = inputs.kind_of(X)
        work: Callable[[Any], Any]
        if kind == "held":
            return self.held(X, pick)
        if kind == "stored":
            source, compute = inputs.open_input(X, self.request), self.request.job.compute
            return self._lazy_array(source.prepared(False, lambda: compute.scratch), pick)
        if kind == "labelled":
            from streampca.estimator.labelled import Labelled

            labelled = Labelled.of(X, self.request)
            work = partial(self.held, pick=pick, parallel=not labelled.is_lazy)
            return labelled.applied(work, self._meta(labelled.source, pick))
        if inputs.is_a(X, "dask.array", "Array"):
            X = by_whole_rows(X)
            meta = self.held(np.empty((0, X.shape[1]), X.dtype), pick)
            work = partial(self.held, pick=pick, parallel=False)
            return X.map_blocks(work, chunks=(X.chunks[0], meta.shape[1:]), meta=meta)
        if kind == "dask":
            work = partial(self._pandas, pick, list(names()))
            return X.map_partitions(work, meta=work(sample_of(X)).iloc[:0])
        if inputs.is_a(X, "polars", "LazyFrame"):
            work = partial(self._polars, pick, list(names()))
            # Polars must not drop or filter columns that the function has yet to make.
            unpushed = {"predicate_pushdown": False, "projection_pushdown": False}
            return X.map_batches(
                work, schema=work(X.head(1).collect()).schema, streamable=True, **unpushed
            )
        return self._stream(inputs.blocks_of(X), pick)

    def held(self, X: Any, pick: Pick, parallel: bool = True) -> Array:
        """Score data in memory, on plain threads: a process that serves need not import Dask."""
        plain = not (self.request.center_by or self.request.reading.missing_values)
        if plain and type(X) is np.ndarray and X.size <= _FEW_CELLS:
            return self._few(inputs.as_matrix(X), pick)
        source = inputs.open_input(X, self.request)
        tasks = cut(source, source.row_cells)
        starts = [0, *accumulate(task.rows for task in tasks)]
        meta = self._meta(source, pick)
        out = np.empty((starts[-1], meta.shape[1]), meta.dtype)
        workers = 1
        if parallel and len(tasks) > 1:
            workers = min(self.request.job.compute.workers or usable_cores(), len(tasks))
        slots = Slots(workers)

        def fill(task: Task) -> None:
            row = starts[task.number]
            with slots.taken() as worker:
                for values in self._picked(source, task, pick, worker.workspace):
                    out[row : row + len(values)] = values
                    row += len(values)

        with ThreadPoolExecutor(workers) as pool:
            list((pool.map if workers > 1 else map)(fill, tasks))
        return out

    def _few(self, rows: Array, pick: Pick) -> Array:
        features = self.features
        inputs.check_width(rows.shape[1], len(features))
        scorer = self.scorers[result_dtype(rows.dtype)]
        try:
            return pick(scorer, Batch(rows), _Fresh())[0]
        except BadRow as bad:
            raise bad.error(f"row {bad.row:,} (counting from 0) of X", features) from None

    def _picked(
        self, source: Source, task: Task, pick: Pick, workspace: Workspace
    ) -> Iterator[Array]:
        dtype = source.schema.dtype
        reader = Reader(source, self.request, block_rows(source.row_cells, dtype.itemsize))
        worker = Worker(workspace, lambda _: None)
        part, transform = Part(reader, task, worker), partial(pick, self.scorers[dtype])
        return (found.values[0] for found in results(part, transform, False))

    def _meta(self, source: Source, pick: Pick) -> Array:
        return np.empty((0, pick.width(self.n_components)), source.schema.dtype)

    def _lazy_array(self, source: Source, pick: Pick) -> Any:
        import dask.array as da
        from dask.task_spec import DataNode, TaskRef
        from dask.task_spec import Task as Call

        tasks, meta = cut(source, source.row_cells), self._meta(source, pick)
        name = f"streampca-scores-{uuid4().hex}"
        shared = f"streampca-job-{name}"
        graph: dict[Any, Any] = {shared: DataNode(shared, partial(self._task, source, pick))}
        for task in tasks:
            key = name, task.number, 0
            graph[key] = Call(key, operator.call, TaskRef(shared), DataNode(None, task))
        lengths = tuple(task.rows if source.counted else np.nan for task in tasks)
        return da.Array(graph, name, (lengths, meta.shape[1:]), meta=meta)

    def _task(self, source: Source, pick: Pick, task: Task) -> Array:
        with one_blas_thread():
            parts = [values.copy() for values in self._picked(source, task, pick, Workspace())]
        return np.concatenate([self._meta(source, pick), *parts])

    def _stream(self, blocks: Iterator[Any], pick: Pick) -> Iterator[Array]:
        for number, block in enumerate(blocks):
            with naming_block(number):
                values = self.held(block, pick)
            yield values

    def _pandas(self, pick: Pick, names: list[str], frame: Any) -> Any:
        import pandas as pd

        return pd.DataFrame(self.held(frame, pick, parallel=False), frame.index, names)

    def _polars(self, pick: Pick, names: list[str], frame: Any) -> Any:
        return type(frame)(self.held(frame, pick, parallel=False), schema=names, orient="row")


class _Fresh(Workspace):
    """For a few rows, allocating is quicker than looking up a buffer."""

    def array(
        self, name: str, shape: tuple[int, ...], dtype: Any, by_column: bool = False
    ) -> Array:
        return np.empty(shape, dtype, "F" if by_column else "C")
