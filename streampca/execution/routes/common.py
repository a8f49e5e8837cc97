"""What the routes share: their result, their checks, and sampling rows for the limits."""

import logging
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from streampca.core import calibration
from streampca.core.batch import Batch
from streampca.core.calibration import Meter
from streampca.core.model import Model, Recipe
from streampca.core.precision import Imprecise
from streampca.core.sample import Sample, bytes_for
from streampca.core.schema import Features
from streampca.core.spectrum import check_size
from streampca.errors import Error, listing, size_text
from streampca.execution.plan import applying
from streampca.execution.scan import Folded, Part, Scan
from streampca.sources.preparation import missing_cells

log = logging.getLogger("streampca")

FLOAT64 = np.dtype(np.float64)
T = TypeVar("T")


class Fit(NamedTuple):
    model: Model
    tally: Counter[str]  # of the first pass
    lengths: tuple[int, ...]
    sample: Sample | None = None  # of the rows, where the route keeps one


def precisely(attempt: Callable[[np.dtype], T], first: np.dtype) -> T:
    """Try products in the input's precision, and again in float64 if that proves too coarse."""
    if first != FLOAT64:
        try:
            return attempt(first)
        except Imprecise:
            log.info("Float32 is too coarse for this data; pca.precision=float64 skips that pass.")
    return attempt(FLOAT64)


def check_rows_remain(tally: Counter[str], features: Features) -> None:
    """Blame the setting that left too few rows, if one did."""
    gaps = listing(missing_cells(tally, features), 4)
    causes = {
        "rows_dropped": f"input.missing=drop, for gaps in {gaps}. Exclude those, or use mean",
        "rows_unselected": "input.select. Widen it",
        "rows_weightless": "input.row_weights, for a weight of zero. Check that column",
    }
    if tally[worst := max(causes, key=tally.__getitem__)]:
        raise Error(
            f"Too few rows remain: of {tally['rows_read']:,}, {tally[worst]:,} were left out "
            f"by {causes[worst]}."
        )


def check_enough(count: int, tally: Counter[str], recipe: Recipe) -> None:
    if count < 2:
        check_rows_remain(tally, recipe.features)
    check_size(count, len(recipe.features), recipe.pca)


def check_room(needed: int, room: float) -> None:
    """How many groups there are shows only in the pass, so they get what the rest leaves."""
    if needed > room:
        raise Error(
            f"pca.center_by makes so many groups that their means pass the {size_text(room)} "
            "that each task has for them. Raise compute.memory, or use fewer groups."
        )


class Sampler:
    """Collects one task's share of a sample. `stream` tells its positions from other tasks'."""

    def __init__(self, empty: Sample, stream: int) -> None:
        self.sample, self._stream, self._position = empty, stream, 0

    def add(self, batch: Batch, measure: Callable[[Batch], Batch] = lambda batch: batch) -> None:
        which, hashes = self.sample.chosen(self._stream, self._position, len(batch.rows))
        self._position += len(batch.rows)
        if len(which):
            self.sample = self.sample.with_rows(hashes, measure(batch.take(which)))


def with_limits_from_pass(scan: Scan, model: Model) -> Model:
    """Where no sample of the training rows was kept, read them again."""
    if not calibration.needs_rows(model):
        return model
    measured = _measure_all(scan, model, training=True).value
    return calibration.with_limits(model, measured.batches(), training=True)


def calibrated(scan: Scan, model: Model) -> tuple[Model, Counter[str]]:
    """Set a model's limits from rows that it was not fitted on."""
    folded, confidence = _measure_all(scan, model, training=False), model.recipe.monitor.confidence
    if not (weight := sum(batch.row_weights.sum() for batch in folded.value.batches())):
        check_rows_remain(folded.tally, model.recipe.features)
    if weight * (1 - confidence) < 1 - 1e-9:
        raise Error(
            f"Limits at a confidence of {confidence:g} need at least {1 / (1 - confidence):,.0f} "
            f"rows, and are steady from {20 / (1 - confidence):,.0f}, but there are {weight:,.0f}. "
            "Give more rows, or lower monitor.confidence."
        )
    return calibration.with_limits(model, folded.value.batches(), training=False), folded.tally


def _measure_all(scan: Scan, model: Model, training: bool) -> Folded[Sample]:
    footprint = scan.plan.footprint
    meter = Meter.of(model, footprint.dtype, scan.request.reading.missing, training)
    empty = Sample.expecting(meter.most_rows, model.margins.count if training else None)
    demand = applying(footprint, model)._replace(
        result=0 if training else bytes_for(empty.size, 16)
    )
    work, ledger = partial(_measure, meter, empty, training), scan.ledger("limits", model.id)
    return scan.fold(work, Sample.merge, "Setting limits", demand, ledger)


def _measure(meter: Meter, empty: Sample, training: bool, part: Part) -> Sample:
    sampler = Sampler(empty, part.task.number)

    def add(batch: Batch) -> None:
        if not training:  # The fit has checked its own rows.
            meter.scorer.check(batch)
        sampler.add(batch, partial(meter.measure, workspace=part.workspace))

    part.feed(add)
    return sampler.sample
