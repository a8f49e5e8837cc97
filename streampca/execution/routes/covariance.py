"""The covariance route: one pass sums the scatter, and keeps a sample for the limits."""

import math
from collections import Counter
from contextlib import closing
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from streampca.core import calibration
from streampca.core.accumulate import Accumulator
from streampca.core.batch import BadRow, Batch
from streampca.core.calibration import Meter
from streampca.core.model import Model, Recipe
from streampca.core.moments import Moments
from streampca.core.native import one_blas_thread
from streampca.core.precision import Imprecise, first_precision
from streampca.core.sample import FEWEST_ROWS, Sample
from streampca.core.schema import result_dtype
from streampca.core.workspace import Workspace
from streampca.errors import Error, Unreachable, retried
from streampca.execution.budget import Demand
from streampca.execution.memory import GROUP_BYTES
from streampca.execution.routes import common
from streampca.execution.routes.common import FLOAT64, Fit, Sampler
from streampca.execution.scan import Folded, Part, Scan
from streampca.sources.base import Request

_TRIAL_SHARE, _MOST_TRIAL_FEATURES = 16, 512


class Gathered(NamedTuple):
    moments: Moments
    sample: Sample

    def merge(self, other: Self) -> Self:
        return type(self)(self.moments.merge(other.moments), self.sample.merge(other.sample))


def fit(scan: Scan, recipe: Recipe) -> Fit:
    footprint = scan.plan.footprint

    def attempt(dtype: np.dtype) -> Fit:
        folded = gather(scan, dtype, last=not scan.rereadable)
        moments, sample = folded.value
        common.check_enough(moments.count, folded.tally, recipe)
        model = Model.solved(recipe, moments, lambda n: scan.reserve(footprint.solving(n)))
        return Fit(model, folded.tally, folded.lengths, sample)

    first = first_precision(footprint.dtype, footprint.n_features, recipe.pca)
    is_narrow = first != FLOAT64 and scan.rereadable and not retried(_foretells_refit, scan, recipe)
    fitted = common.precisely(attempt, first if is_narrow else FLOAT64)
    model, sample = fitted.model, fitted.sample
    assert sample is not None
    # Rows that are selected or dropped may leave the sample far smaller than was meant.
    if 2 * sample.count < min(sample.size or math.inf, model.margins.count) and scan.rereadable:
        return fitted._replace(model=common.with_limits_from_pass(scan, model))
    return fitted._replace(model=with_limits(model, sample))


def _foretells_refit(scan: Scan, recipe: Recipe) -> bool:
    """Whether the first block already fails the check that all the rows will have to pass.

    That spares a pass. The answer depends on the input alone, so results still repeat.
    """
    plan, m = scan.plan, scan.plan.footprint.n_features
    [span, *_] = plan.tasks[0].spans or [None]
    # It is worth its time only beside a long pass, and a small solve.
    if (
        not span
        or plan.source.slow
        or plan.rows < _TRIAL_SHARE * span.rows
        or m > _MOST_TRIAL_FEATURES
    ):
        return False
    workspace, imputes = Workspace(), scan.request.reading.missing == "mean"
    accumulator = Accumulator(m, np.float32, workspace, imputes)
    try:
        batches = scan.reader.batches(span, workspace, Counter(), fitting=True, with_keys=False)
        with closing(batches), one_blas_thread():
            accumulator.add(next(batches).batch)
            moments = accumulator.moments()
        if moments.count >= 4 * m:
            Model.solved(recipe, moments)
    except Imprecise:
        return True
    except Unreachable:
        raise
    except (Error, BadRow, StopIteration):  # The pass itself will say what is wrong, if anything.
        pass
    return False


def gather(scan: Scan, dtype: np.dtype, last: bool, earlier_rows: int = 0) -> Folded[Gathered]:
    """Summarize all rows, taking their products in `dtype`.

    In the `last` pass over them, a sample is kept however wide they are.
    """
    footprint, (demand, room) = scan.plan.footprint, demand_and_room(scan, dtype)
    size = footprint.sample_size
    if last and scan.request.job.monitor.limits != "theory":
        size = max(size, FEWEST_ROWS)
    empty = Sample.expecting(size, None if last and _may_drop(scan.request) else footprint.rows)
    title = "Fitting" if dtype == footprint.dtype else "Fitting in float64"
    work = partial(gather_part, dtype, room, empty, earlier_rows)
    return scan.fold(work, partial(_merged, room), title, demand)


def demand_and_room(scan: Scan, dtype: np.dtype) -> tuple[Demand, float]:
    """The memory that a pass takes, and what each task may spend on its groups' means."""
    footprint = scan.plan.footprint
    demand = footprint.summing(dtype)
    if not scan.request.center_by:
        return demand, math.inf
    gaps = 16 * footprint.n_features**2 * (scan.request.reading.missing == "mean")
    return demand, GROUP_BYTES + gaps + scan.plan.budget.spare(demand, copies=8)


def with_limits(model: Model, sample: Sample) -> Model:
    """Set the limits that the model's settings ask for, as far as the sample allows."""
    if not (sample.count and calibration.needs_rows(model)):
        return model
    dtype = result_dtype(*{batch.rows.dtype for batch in sample.batches()})
    meter = Meter.of(model, dtype, model.recipe.reading.missing, training=True)
    workspace = Workspace()
    measured = (
        meter.measure(batch, workspace) for batch in sample.at_most(meter.most_rows).batches()
    )
    with one_blas_thread():
        return calibration.with_limits(model, measured, training=True)


def gather_part(dtype: np.dtype, room: float, empty: Sample, earlier: int, part: Part) -> Gathered:
    reader = part.reader
    imputes, m = reader.request.reading.missing == "mean", len(reader.source.schema.features)
    accumulator = Accumulator(m, dtype, part.workspace, imputes)
    if (rows := part.rows_in_all) and empty.cut == 1 and not _may_drop(reader.request):
        empty = Sample.expecting(empty.size, rows)
    sampler = Sampler(empty, earlier + part.task.number)

    def add(batch: Batch) -> None:
        accumulator.add(batch)
        common.check_room(accumulator.group_bytes, room)
        sampler.add(batch)

    part.feed(add)
    return Gathered(accumulator.moments(), sampler.sample)


def _may_drop(request: Request) -> bool:
    """Whether far fewer rows may be fitted than are read."""
    return bool(
        request.reading.missing == "drop" or request.job.input.select or request.row_weights
    )


def _merged(room: float, a: Gathered, b: Gathered) -> Gathered:
    merged = a.merge(b)
    common.check_room(merged.moments.means.nbytes, room)
    return merged
