"""Passes over any kind of `X`."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain
from typing import Any

import numpy as np

from streampca.core.model import Model, Recipe
from streampca.core.native import one_blas_thread
from streampca.core.sizes import block_rows
from streampca.core.spectrum import check_size
from streampca.core.workspace import Workspace
from streampca.errors import Error
from streampca.estimator import inputs
from streampca.execution.budget import Demand
from streampca.execution.ledger import Ledger
from streampca.execution.masks import masked
from streampca.execution.passes import scanning
from streampca.execution.plan import Plan, plan_apply, plan_fit
from streampca.execution.reduction import T, Worker, tree
from streampca.execution.runtime import Runtime
from streampca.execution.scan import Folded, Part, Scan
from streampca.execution.tasks import cut
from streampca.execution.threads import Threads
from streampca.job.stages import recipe_for
from streampca.sources.base import Request, Source
from streampca.sources.preparation import Reader

_TASKS_IN_A_BLOCK = 1 << 20  # at most, which keeps their numbers apart
_STEP = 1.5


@dataclass(frozen=True)
class _Blocks(Scan):
    """Blocks that the caller or Dask has sized. Dask's are folded where it computes them."""

    blocks: Iterable[Any] = ()

    def fold(
        self,
        work: Callable[[Part], T],
        merge: Callable[[T, T], T],
        title: str,
        demand: Demand,
        ledger: Ledger | None = None,
    ) -> Folded[T]:
        leaf, both = partial(_fold_block, work, merge, self.request), partial(_merged, merge)
        with one_blas_thread():
            if self.rereadable:
                from dask.delayed import delayed

                numbered = list(enumerate(self.blocks))
                lazy = delayed(partial(leaf, partial(operator.mul, len(numbered))))
                total: Folded[T] = tree(numbered, lambda each: lazy(*each), delayed(both)).compute()
                return total
            workspace, seen = Workspace(), 0

            def so_far(rows: int) -> int:
                """In a few steps, since each makes the sample drop and copy some rows."""
                nonlocal seen
                seen += rows
                return int(_STEP ** math.ceil(math.log(max(seen, 1), _STEP)))

            return reduce(both, (leaf(so_far, *each, workspace) for each in enumerate(self.blocks)))


@contextmanager
def scan_of(
    X: Any, request: Request, whole: bool = True, model: Model | None = None
) -> Iterator[tuple[Scan, Recipe]]:
    """Prepare to fit `X`, the `whole` data set or a part of it; or to score it with a `model`."""
    kind, rows = inputs.kind_of(X), None
    blocks: Iterable[Any] | None = None
    if kind == "stream":
        rest = inputs.blocks_of(X)
        if (X := next(rest, None)) is None:
            raise Error("X yields no blocks. An iterator can be read only once: make a new one.")
        blocks = chain([X], rest)
    elif kind == "dask":
        blocks, rows, X = _dask_blocks(X)
    elif kind == "labelled":
        from streampca.estimator.labelled import Labelled

        if (labelled := Labelled.of(X, request)).is_lazy:
            X, (blocks, lengths) = labelled.dataset, labelled.blocks()
            rows = sum(lengths)
    source = inputs.open_input(X, request)

    runtime = Runtime(request.job, stack := ExitStack())

    def scan(plan: Plan) -> Any:
        if blocks is None:
            return scanning(plan, request, runtime=runtime)
        return nullcontext(
            _Blocks(
                plan,
                _of_blocks(plan.source, request, kind),
                Threads(),
                runtime,
                kind != "stream",
                blocks,
            )
        )

    with stack:
        source = masked(source, request, None if kind == "stream" else scan)
        rows = source.rows if blocks is None else rows
        if model:
            plan = plan_apply(source, request, model)
        else:
            if whole and rows is not None and source.counted:
                check_size(rows, len(source.schema.features), request.job.pca)
            plan = plan_fit(source, request, rows, rereadable=whole and kind != "stream")
        with scan(plan) as opened:
            yield opened, request.fitted or recipe_for(source.schema.features, request)


def _of_blocks(source: Source, request: Request, kind: str) -> Request:
    """Take the features from a sample, and require them of every block."""
    recipe, job = request.fitted or recipe_for(source.schema.features, request), request.job
    if kind == "labelled":  # The blocks hold only selected samples, and the grid knows the rest.
        job = job.model_copy(update={"input": job.input.model_copy(update={"select": {}})})
    return Request(job, recipe, fitting=request.fitting or not request.fitted)


def _dask_blocks(X: Any) -> tuple[list[Any], int | None, Any]:
    """Return the blocks, the number of rows if it is known, and a sample."""
    if not hasattr(X, "chunks"):
        return X.to_delayed(), None, sample_of(X)
    X = by_whole_rows(X)
    # How sparse the blocks are decides the solver.
    sample = (
        X.blocks[0].compute() if inputs.is_sparse(X._meta) else np.empty((0, X.shape[1]), X.dtype)
    )
    return list(X.to_delayed().ravel()), None if math.isnan(X.shape[0]) else X.shape[0], sample


def sample_of(table: Any) -> Any:
    """Enough of a Dask table to tell its columns' roles. Only lists and objects take rows."""
    opaque = any(
        dtype.kind == "O" and dtype.name not in ("string", "str", "category")
        for dtype in table.dtypes
    )
    return table.partitions[0].compute() if opaque else table._meta


def by_whole_rows(X: Any) -> Any:
    """Rechunk a Dask array so that each block has every feature."""
    if X.ndim != 2 or math.isnan(X.shape[1]):
        raise Error(f"X has the shape {X.shape}, not (samples, features). Reshape it.")
    if X.numblocks[1] == 1:
        return X
    return X.rechunk({1: -1} if math.isnan(X.shape[0]) else {0: "auto", 1: -1})


@contextmanager
def naming_block(number: int) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise Error(f"In block {number:,} (counting from 0): {error}") from error


def _fold_block(
    work: Callable[[Part], T],
    merge: Callable[[T, T], T],
    request: Request,
    in_all: Callable[[int], int],
    number: int,
    block: Any,
    workspace: Workspace | None = None,
) -> Folded[T]:
    """`in_all` guesses the number of all rows, given this block's."""
    with naming_block(number), one_blas_thread():
        source = inputs.open_input(block, request)
        reader = Reader(source, request, block_rows(source.row_cells, source.schema.dtype.itemsize))
        tasks = cut(source, source.row_cells, 8192)
        tasks = tuple(t._replace(number=number * _TASKS_IN_A_BLOCK + t.number) for t in tasks)
        worker = Worker(workspace or Workspace(), lambda _: None)
        leaf = partial(Folded.of, work, reader, worker=worker, rows=in_all(source.rows))
        return replace(tree(tasks, leaf, partial(Folded.merged, merge)), lengths=())


def _merged(merge: Callable[[T, T], T], a: Folded[T], b: Folded[T]) -> Folded[T]:
    with one_blas_thread():
        return Folded.merged(merge, a, b)
