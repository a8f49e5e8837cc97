"""The steps that every front shares: opening an input, fitting it, and writing its rows."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate

from streampca.core.grid import Grid
from streampca.core.model import Model, Recipe
from streampca.core.schema import Features
from streampca.errors import Error, listing
from streampca.execution import passes
from streampca.execution.findings import Findings, Watch
from streampca.execution.passes import Transform
from streampca.execution.plan import Plan, applying
from streampca.execution.routes.common import check_rows_remain
from streampca.execution.scan import Folded, Scan
from streampca.settings import Job, Limiting, overlaid
from streampca.sinks import sink_type
from streampca.sinks.base import Layout, Sink, Variable
from streampca.sources.base import Request, Schema, Source
from streampca.sources.paths import Inputs, find_inputs
from streampca.storage import model_file
from streampca.storage.publish import Staged, check_apart, staged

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


def inputs_apart(
    request: Request, results: list[str | None], also_read: Sequence[str | None] = ()
) -> Inputs:
    """Find the job's files, and check that its results would touch none of them."""
    inputs = selected_inputs(request)
    check_apart(results, [*inputs.places, *filter(None, also_read)])
    return inputs


def stored_model(job: Job, command: str) -> Model:
    if not job.model:
        raise Error(f"{command} needs a model. Set model in the job, or give -m.")
    return model_file.load(job.model)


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
    return Recipe(
        features, request.reading, request.job.pca, overlaid(Limiting(), request.job.monitor)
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
        known = is_counted(self.plan.source, self.request)
        return self.format.needs_counts and not known

    def sink(
        self,
        variables: tuple[Variable, ...],
        model_id: str,
        lengths: tuple[int, ...] = (),
        causes: int = 0,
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
        if causes:
            from streampca.sinks.causes import cause_schema

            layout = replace(layout, causes=cause_schema(causes, schema.dtype))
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
    watch: Watch | None = None,
) -> Folded[Findings]:
    """Transform every row into the staged output. `lengths` spare a pass to count them."""
    if output and output.must_count and not lengths:
        lengths = passes.lengths(scan)
    sink = (
        output.sink(variables, model.id, lengths, watch.causes if watch else 0) if output else None
    )
    plan = scan.plan
    demand = applying(plan.footprint, model) if plan.choice else plan.stages[0]
    done = passes.apply(scan, transform, sink, title, demand, watch)
    gated = watch and scan.request.job.monitor.max_missing_rate is not None
    if not done.tally["rows"]:
        check_rows_remain(done.tally, plan.source.schema.features)
        if not gated:  # The gate will say so.
            raise Error("The input has no rows. Check input.path.")
    return done
