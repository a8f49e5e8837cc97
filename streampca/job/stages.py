"""The steps that every front shares: opening an input, fitting it, and writing its rows."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from streampca.core.model import Model, Recipe
from streampca.core.precision import Imprecise, first_precision
from streampca.core.schema import Features
from streampca.errors import Error, listing
from streampca.execution.passes import Gathered, Passes, Transform
from streampca.execution.plan import Plan
from streampca.job.summary import missing_cells
from streampca.sinks import sink_type
from streampca.sinks.base import Layout, Sink, Variable
from streampca.sources.base import Request, Schema
from streampca.sources.paths import Inputs, find_inputs
from streampca.storage.publish import Staged, staged

log = logging.getLogger("streampca")

FLOAT64 = np.dtype(np.float64)


def selected_inputs(request: Request) -> Inputs:
    """Find the job's files, less the hive partitions that its selection rules out."""
    settings = request.job.input
    inputs = find_inputs(settings.path)
    if not (settings.select and inputs.files[0].hive):
        return inputs
    from streampca.sources.hive import within

    files = within(inputs.files, settings.select)
    return replace(inputs, files=files, unselected=len(inputs.files) - len(files))


def announce(schema: Schema) -> None:
    """Say what was taken for what, before the long part of the job."""
    log.info(f"Features ({len(schema.features):,}): {schema.features}")
    log.info(f"Keys: {listing(schema.keys) or 'none'}")
    if schema.left_out:
        log.info(f"Left out: {listing(schema.left_out)}")


def recipe_for(features: Features, request: Request) -> Recipe:
    return Recipe(features, request.reading, request.job.pca, request.job.monitor)


def fit_model(
    recipe: Recipe, dtype: np.dtype, gather: Callable[[np.dtype, str], Gathered]
) -> tuple[Model, Gathered]:
    """Fit in the input's precision, and again in float64 if that proves too coarse."""
    gathered = gather(first_precision(dtype, len(recipe.features), recipe.pca), "Fitting")
    try:
        return solved(recipe, gathered), gathered
    except Imprecise:
        del gathered
    log.info("Float32 products are too coarse for this data; pca.precision=float64 skips them.")
    gathered = gather(FLOAT64, "Fitting in float64")
    return solved(recipe, gathered), gathered


def solved(recipe: Recipe, gathered: Gathered) -> Model:
    if gathered.moments.count < 2:
        check_rows_remain(gathered.tally, recipe.features)
    return Model.solved(recipe, gathered.moments)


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


@dataclass(frozen=True)
class PendingOutput:
    """An output whose place is claimed before the work that fills it."""

    staged: Staged
    format: type[Sink]
    plan: Plan
    request: Request

    @property
    def must_count(self) -> bool:
        """Whether the format needs row counts that only reading can give."""
        known = self.plan.source.counted and not self.request.job.input.select
        return self.format.needs_counts and not known

    def sink(
        self, variables: tuple[Variable, ...], model_id: str, lengths: tuple[int, ...] = ()
    ) -> Sink:
        """Raises if the format cannot hold these variables beside the keys."""
        schema = self.plan.source.schema
        layout = Layout(
            variables,
            schema.of_labels(schema.keys) if self.format.holds_keys else None,
            schema.sample_dim,
            (0, *accumulate(lengths or (task.rows for task in self.plan.tasks))),
            model_id,
            nullable=self.request.reading.missing == "drop",
        )
        sink = self.format(self.staged.path, self.staged.target, layout)
        sink.check()
        return sink


@contextmanager
def pending_output(plan: Plan, request: Request) -> Iterator[PendingOutput | None]:
    """Claim the job's output, if it names one."""
    output = request.job.output
    if output.vector and not (output.path or "").rstrip("/").lower().endswith(".parquet"):
        raise Error("output.vector makes a list column, so output.path must end in .parquet.")
    if not output.path:
        yield None
        return
    format = sink_type(output.path)
    with staged(output.path, format.is_ours) as result:
        yield PendingOutput(result, format, plan, request)


def write_rows(
    passes: Passes,
    transform: Transform,
    output: PendingOutput | None,
    variables: tuple[Variable, ...],
    model: Model,
    title: str,
    lengths: tuple[int, ...] = (),
) -> Counter[str]:
    """Transform every row into the staged output. `lengths` spare a pass to count them."""
    if output and output.must_count and not lengths:
        lengths = passes.lengths()
    sink = output.sink(variables, model.id, lengths) if output else None
    tally = passes.apply(transform, sink, title)
    if not tally["rows"]:
        check_rows_remain(tally, passes.plan.source.schema.features)
        raise Error("The input has no rows. Check input.path.")
    return tally
