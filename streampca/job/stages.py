"""The steps that every front shares: fitting a source, and writing its rows."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from streampca.core.model import Model, Recipe
from streampca.core.precision import Imprecise
from streampca.errors import listing
from streampca.execution.passes import Destination, Passes
from streampca.execution.plan import Plan
from streampca.execution.tasks import edges
from streampca.settings import Job, Reading, overlaid
from streampca.sinks import sink_type
from streampca.sinks.base import Layout, Sink, Variable
from streampca.sources.base import Schema
from streampca.storage.publish import Staged, staged

log = logging.getLogger("streampca")


def announce(schema: Schema) -> None:
    """Say what was taken for what, before the long part of the job."""
    log.info(f"Features ({len(schema.features):,}): {schema.features}")
    log.info(f"Keys: {listing(schema.key_names) or 'none'}")
    if schema.left_out:
        log.info(f"Left out: {listing(schema.left_out)}")


def fit_model(passes: Passes, job: Job) -> tuple[Model, Counter[str]]:
    """Fit in the input's precision, and again in float64 if that proves too coarse."""
    schema = passes.plan.source.schema
    recipe = Recipe(schema.features, overlaid(Reading(), job.input), job.pca, job.monitor)
    wide = np.dtype(np.float64)
    moments, tally = passes.gather(schema.dtype if job.pca.precision == "auto" else wide)
    try:
        return Model.solved(recipe, moments), tally
    except Imprecise:
        del moments
    log.info("Float32 products are too coarse for this data; pca.precision=float64 skips them.")
    return Model.solved(recipe, passes.gather(wide, "Fitting in float64").moments), tally


@dataclass(frozen=True)
class PendingOutput:
    """An output whose place is claimed before the work that fills it."""

    staged: Staged
    sink: type[Sink]
    plan: Plan

    def destination(self, variables: tuple[Variable, ...], model_id: str) -> Destination:
        """Raises if the format cannot hold these variables beside the keys."""
        schema = self.plan.source.schema
        keys = schema.keys if self.sink.holds_keys else None
        layout = Layout(variables, keys, schema.sample_dim, edges(self.plan.tasks), model_id)
        sink = self.sink(self.staged.path, layout)
        sink.check()
        return Destination(sink, self.staged.target)


@contextmanager
def pending_output(location: str, plan: Plan) -> Iterator[PendingOutput]:
    sink = sink_type(location)
    with staged(location, sink.is_ours) as result:
        yield PendingOutput(result, sink, plan)
