"""Gathering the moments of any kind of `X`."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from streampca.core.model import Recipe
from streampca.core.native import one_blas_thread
from streampca.core.sizes import block_rows
from streampca.core.spectrum import check_size
from streampca.core.workspace import Workspace
from streampca.errors import Error
from streampca.estimator import inputs
from streampca.execution import passes
from streampca.execution.memory import Needs
from streampca.execution.passes import Gathered
from streampca.execution.plan import make_plan
from streampca.execution.reduction import Worker, tree
from streampca.execution.tasks import cut
from streampca.job.stages import FLOAT64, recipe_for
from streampca.sources.base import Request
from streampca.sources.preparation import Reader


class Gatherer(NamedTuple):
    recipe: Recipe
    dtype: np.dtype  # the narrowest in which to take products
    gather: Callable[[np.dtype, str], Gathered]


@contextmanager
def gatherer(X: Any, request: Request, whole: bool) -> Iterator[Gatherer]:
    """Prepare to summarize `X`, which is the `whole` data set or one part of it."""
    kind = inputs.kind_of(X)
    if kind == "stream":
        yield _of_stream(inputs.blocks_of(X), request)
    elif kind == "dask":
        yield _of_dask(X, request)
    else:
        source = inputs.open_input(X, request)
        schema = source.schema
        if whole and source.counted:
            rows = sum(partition.rows for partition in source.partitions)
            check_size(rows, len(schema.features), request.job.pca)
        plan = make_plan(
            source, Needs.of(request, source, len(schema.features), True, 0), request.job.compute
        )
        with passes.passes_over(plan, request, twice=False) as over:
            yield Gatherer(
                request.fitted or recipe_for(schema.features, request), schema.dtype, over.gather
            )


def _of_stream(blocks: Iterator[Any], request: Request) -> Gatherer:
    first = next(blocks, None)
    if first is None:
        raise Error("X yields no blocks. An iterator can be read only once: make a new one.")
    recipe, _, request = _like(first, request)

    def gather(dtype: np.dtype, title: str) -> Gathered:
        workspace, total = Workspace(), None
        for number, block in enumerate(chain([first], blocks)):
            with naming_block(number):
                part = _summarize(block, request, dtype, workspace)
            total = _merge(total, part) if total else part
        assert total is not None
        return total

    return Gatherer(recipe, FLOAT64, gather)


def _of_dask(X: Any, request: Request) -> Gatherer:
    """Dask computes each block where it likes, and only moments leave that place."""
    from dask.delayed import delayed

    if hasattr(X, "to_delayed") and hasattr(X, "chunks"):
        X = by_whole_rows(X)
        blocks, sample = list(X.to_delayed().ravel()), np.empty((0, X.shape[1]), X.dtype)
    else:
        blocks, sample = X.to_delayed(), sample_of(X)
    recipe, narrowest, request = _like(sample, request)

    def gather(dtype: np.dtype, title: str) -> Gathered:
        summarize = delayed(partial(_summarize_numbered, request, dtype))
        root = tree(list(enumerate(blocks)), lambda each: summarize(*each), delayed(_merge))
        with one_blas_thread():
            gathered: Gathered = root.compute()
        return gathered

    return Gatherer(recipe, narrowest, gather)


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


def _like(sample: Any, request: Request) -> tuple[Recipe, np.dtype, Request]:
    """Take the features from one block, and require them of all the others."""
    schema = inputs.open_input(sample, request).schema
    recipe = request.fitted or recipe_for(schema.features, request)
    return recipe, schema.dtype, Request(request.job, recipe, fitting=True)


def _summarize_numbered(request: Request, dtype: np.dtype, number: int, block: Any) -> Gathered:
    with naming_block(number):
        return _summarize(block, request, dtype, Workspace())


def _summarize(block: Any, request: Request, dtype: np.dtype, workspace: Workspace) -> Gathered:
    source = inputs.open_input(block, request)
    m = len(source.schema.features)
    reader = Reader(source, request, block_rows(m, dtype.itemsize))
    work = partial(passes.gather, reader, dtype, math.inf, worker=Worker(workspace, lambda _: None))
    with one_blas_thread():
        return tree(cut(source, m), work, Gathered.merge)._replace(lengths=())


def _merge(a: Gathered, b: Gathered) -> Gathered:
    with one_blas_thread():
        return a.merge(b)
