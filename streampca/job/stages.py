"""The steps that every front shares: opening an input, fitting it, and writing its rows."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate

from streampca.core.grid import Grid
from streampca.core.model import Model, Recipe
from streampca.core.schema import Features
from streampca.errors import Error, listing
from streampca.execution import passes
from streampca.execution.passes import Transform
from streampca.execution.plan import Plan, applying
from streampca.execution.routes.common import check_rows_remain
from streampca.execution.scan import Scan
from streampca.sinks import sink_type
from streampca.sinks.base import Layout, Sink, Variable
from streampca.sources.base import Request, Schema, Source
from streampca.sources.paths import Inputs, find_inputs
from streampca.storage.publish import Staged, staged

log = logging.getLogger("streampca")


def selected_inputs(request: Request) -> Inputs:
    """Find the job's files, less the hive partitions that its selection rules out."""
    settings = request.job.input
    inputs = find_inputs(settings.path)
    if not (settings.select and inputs.files[0].hive):
        return inputs
    from streampca.sources.hive import within

    files = within(inputs.files, settings.select)
    return replace(inputs, files=files, unselected=len(inputs.files) - len(files))


def is_counted(source: Source, request: Request) -> bool:
    """Whether the number of rows that will be put out is known without reading them."""
    return source.counted and (source.selects or not request.job.input.select)


def announce(schema: Schema) -> None:
    """Say what was taken for what, before the long part of the job."""
    log.info(f"Features ({len(schema.features):,}): {schema.features}")
    if isinstance(schema.features, Grid) and schema.features.masked:
        log.info(f"Masked: {schema.features.masked:,} cells that are always missing")
    log.info(f"Keys: {listing(schema.keys) or 'none'}")
    if schema.left_out:
        log.info(f"Left out: {listing(schema.left_out)}")


def recipe_for(features: Features, request: Request) -> Recipe:
    return Recipe(features, request.reading, request.job.pca, request.job.monitor)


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
        known = is_counted(self.plan.source, self.request)
        return self.format.needs_counts and not known

    def sink(
        self, variables: tuple[Variable, ...], model_id: str, lengths: tuple[int, ...] = ()
    ) -> Sink:
        """Raises if the format cannot hold these variables beside the keys."""
        schema = self.plan.source.schema
        layout = Layout(
            variables,
            schema.of_labels(schema.keys) if self.format.holds_keys else None,
            schema.samples,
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
    scan: Scan,
    transform: Transform,
    output: PendingOutput | None,
    variables: tuple[Variable, ...],
    model: Model,
    title: str,
    lengths: tuple[int, ...] = (),
) -> Counter[str]:
    """Transform every row into the staged output. `lengths` spare a pass to count them."""
    if output and output.must_count and not lengths:
        lengths = passes.lengths(scan)
    sink = output.sink(variables, model.id, lengths) if output else None
    plan = scan.plan
    demand = applying(plan.footprint, model) if plan.choice else plan.stages[0]
    tally = passes.apply(scan, transform, sink, title, demand)
    if not tally["rows"]:
        check_rows_remain(tally, scan.plan.source.schema.features)
        raise Error("The input has no rows. Check input.path.")
    return tally
