"""The covariance route: one pass sums the scatter, and keeps a sample for the limits."""

import math
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from streampca.core import calibration
from streampca.core.accumulate import Accumulator
from streampca.core.batch import Batch
from streampca.core.calibration import Meter
from streampca.core.model import Model, Recipe
from streampca.core.moments import Moments
from streampca.core.native import one_blas_thread
from streampca.core.precision import first_precision
from streampca.core.sample import FEWEST_ROWS, Sample
from streampca.core.schema import result_dtype
from streampca.core.workspace import Workspace
from streampca.execution.budget import Demand
from streampca.execution.memory import GROUP_BYTES
from streampca.execution.routes import common
from streampca.execution.routes.common import FLOAT64, Fit, Sampler
from streampca.execution.scan import Folded, Part, Scan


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
    fitted = common.precisely(attempt, first if scan.rereadable else FLOAT64)
    model, sample = fitted.model, fitted.sample
    assert sample is not None
    # Rows that are selected or dropped may leave the sample far smaller than was meant.
    if 2 * sample.count < min(sample.size or math.inf, model.margins.count) and scan.rereadable:
        return fitted._replace(model=common.with_limits_from_pass(scan, model))
    return fitted._replace(model=with_limits(model, sample))


def gather(scan: Scan, dtype: np.dtype, last: bool, earlier_rows: int = 0) -> Folded[Gathered]:
    """Summarize all rows, taking their products in `dtype`.

    In the `last` pass over them, a sample is kept however wide they are.
    """
    footprint, (demand, room) = scan.plan.footprint, demand_and_room(scan, dtype)
    size = footprint.sample_size
    if last and scan.request.job.monitor.limits != "theory":
        size = max(size, FEWEST_ROWS)
    empty = Sample.expecting(size, None if last else footprint.rows)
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
    meter, workspace = (
        Meter.of(model, dtype, model.recipe.reading.missing, training=True),
        Workspace(),
    )
    measured = (
        meter.measure(batch, workspace) for batch in sample.at_most(meter.most_rows).batches()
    )
    with one_blas_thread():
        return calibration.with_limits(model, measured, training=True)


def gather_part(dtype: np.dtype, room: float, empty: Sample, earlier: int, part: Part) -> Gathered:
    reader = part.reader
    imputes, m = reader.request.reading.missing == "mean", len(reader.source.schema.features)
    accumulator = Accumulator(m, dtype, part.workspace, imputes)
    sampler = Sampler(empty, earlier + part.task.number)

    def add(batch: Batch) -> None:
        accumulator.add(batch)
        common.check_room(accumulator.group_bytes, room)
        sampler.add(batch)

    part.feed(add)
    return Gathered(accumulator.moments(), sampler.sample)


def _merged(room: float, a: Gathered, b: Gathered) -> Gathered:
    merged = a.merge(b)
    common.check_room(merged.moments.means.nbytes, room)
    return merged
