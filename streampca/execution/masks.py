"""Finding the cells of a grid that are always missing, before the fit."""

import operator
from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np

from streampca.core.workspace import Array, Workspace
from streampca.execution.plan import Plan, plan_read
from streampca.execution.scan import Part, Scan
from streampca.sources.base import Request, Source
from streampca.sources.preparation import marked

Survey = Callable[[Plan], AbstractContextManager[Scan]]


def masked(source: Source, request: Request, survey: Survey | None) -> Source:
    """Drop such cells from a source that has yet to.

    Where gaps are errors, the first step tells, and the fit checks that it stays so. Otherwise
    a cell that it lacks may have a value anywhere, and only a `survey` of all rows can tell.
    """
    if (first := source.unmasked_span()) is None:
        return source
    plan, markers = plan_read(source, request), request.reading.missing_values
    blocks = source.read(first, Workspace(), ())
    seen = np.logical_or.reduce([_seen(marked(block.rows, markers)) for block in blocks])
    if not seen.all() and request.reading.missing != "error" and survey:
        with survey(plan) as scan:
            seen = scan.fold(_seen_by, operator.or_, "Finding the mask", plan.stages[0]).value
        return source.keeping(seen)
    # A variable that is wholly missing in the first step has a gap there, and the fit will say so.
    own = np.split(seen, source.schema.features.variable_starts[1:-1])
    return source.keeping(np.concatenate([cells | ~cells.any() for cells in own]))


def _seen(rows: Array) -> Array:
    return np.asarray(~np.isnan(np.fmax.reduce(rows, axis=0)))


def _seen_by(part: Part) -> Array:
    seen = np.zeros(len(part.reader.source.schema.features), bool)
    for _, prepared in part.batches():
        seen |= _seen(prepared.batch.rows)
    return seen
