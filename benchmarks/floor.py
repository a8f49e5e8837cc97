"""The floor: decoding once for each pass, and the bare products. It neither solves nor writes.

It decodes by the fastest means known: a memory map for .npy, and otherwise streampca's own readers
with nothing behind them, which beat each format's usual library.
"""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

_TILE = 2_048
_own = threading.local()


def floor(workload, path, output, bucket=None, solver=None, products=0):
    """`solver` and its number of `products` are as streampca's run had them."""
    parts, rows = _parts(workload, f"{bucket}/{path.name}" if bucket else path)
    dtype = np.dtype("f4" if workload.dtype in ("<f4", "|u1") and not workload.steep else "f8")
    m, d = workload.features, workload.components
    solver = solver or ("gram" if m > rows else "covariance")
    basis, block = np.ones((m, d), dtype), np.ones((m, d + 8), dtype)

    def tiles(cells):
        for low in range(0, len(cells), _TILE):
            yield cells[low : low + _TILE].astype(dtype, copy=False)

    def scatter(cells):
        for tile in tiles(cells):
            tile.T @ tile

    def project(cells):
        for tile in tiles(cells):
            tile @ basis[: tile.shape[1]]

    def gram(cells):  # As many multiplications as the rows' matrix and the components take.
        scatter(cells.reshape(-1)[: cells.size // rows * rows].reshape(-1, rows)), project(cells)

    def product(cells):
        cells.T @ (cells @ block)

    passes = {"covariance": [scatter], "gram": [gram], "krylov": [product] * products}[solver]
    passes = _sparse_passes(basis) if workload.density < 1 else [*passes, project]
    if workload.kind in ("csv", "duckdb"):  # These need be parsed only once.
        passes = [lambda cells: (scatter(cells), project(cells))]
    with threadpool_limits(1), ThreadPoolExecutor(os.cpu_count()) as pool:
        for work in passes:
            list(pool.map(lambda part, work=work: [work(cells) for cells in part()], parts))


def _sparse_passes(basis):
    """By streampca's kernels, which are faster than SciPy's."""
    from streampca.core import triangle
    from streampca.core.sparse_products import times
    from streampca.core.sparse_scatter import add_scatter

    def scatter(rows):
        if not hasattr(_own, "triangle"):
            _own.triangle = triangle.zeros(len(basis))
        add_scatter(_own.triangle, rows, np.ones(len(rows)))

    return [scatter, lambda rows: times(rows, basis)]


def _parts(workload, path):
    """Return functions that each yield some blocks, and the number of rows."""
    if workload.kind == "npy":
        held = workload.held(path) if workload.front in ("array", "blocks") else np.load(path, "r")
        step = max(workload.block, _TILE)
        return [lambda low=low: [held[low : low + step]] for low in range(0, len(held), step)], len(
            held
        )
    from streampca.core.workspace import Workspace
    from streampca.execution.tasks import cut
    from streampca.job import stages
    from streampca.job.job_file import read_job
    from streampca.sources.base import Request
    from streampca.sources.preparation import Reader

    request = Request(read_job({"input": workload.input(path)}))
    source = stages.opened(stages.selected_inputs(request), request, None)

    def blocks(task):
        workspace = vars(_own).setdefault("workspace", Workspace())
        spans = Reader(source, request, 0).joined(task.spans, gated=False)
        return (block.rows for span in spans for block in source.read(span, workspace, ()))

    return [partial(blocks, task) for task in cut(source, source.row_cells)], source.rows
