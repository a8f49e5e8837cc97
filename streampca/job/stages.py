"""The steps that every front shares: opening an input, fitting it, and writing its rows."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from streampca.core.grid import Grid
from streampca.core.model import Model, Recipe
from streampca.core.schema import Features
from streampca.errors import Error, listing
from streampca.execution import passes
from streampca.execution.findings import Findings, Watch
from streampca.execution.masks import masked
from streampca.execution.passes import Transform, scanning
from streampca.execution.plan import applying
from streampca.execution.routes.common import check_rows_remain
from streampca.execution.runtime import Runtime
from streampca.execution.scan import Folded, Scan
from streampca.job.periods import hive_value
from streampca.job.results import PendingOutput
from streampca.settings import Job, Limiting, overlaid
from streampca.sinks.base import Variable
from streampca.sources import open_source
from streampca.sources.base import Request, Schema, Source
from streampca.sources.paths import Inputs, find_inputs
from streampca.storage import model_file
from streampca.storage.publish import check_apart

log = logging.getLogger("streampca")


def selected_inputs(request: Request) -> Inputs:
    """Find the job's files, less the hive partitions that its selection rules out."""
    settings = request.job.input
    if settings.sql:
        return Inputs("sql", [], [], list(filter(None, [settings.sql.file])))
    inputs = find_inputs(settings.path)
    hive_value(inputs.files[0], settings.partition_by)  # Raises for a key that is none.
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


def opened(inputs: Inputs, request: Request, runtime: Runtime | None) -> Source:
    """Open an input, less the cells of a grid that are always missing.

    Without a `runtime`, it reads no more than a sample to find them.
    """
    survey = partial(scanning, request=request, runtime=runtime) if runtime else None
    return masked(open_source(inputs, request), request, survey)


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
    if output and output.must_count(scan.plan.source) and not lengths:
        lengths = passes.lengths(scan)
    causes, features = watch.causes if watch else 0, model.recipe.features
    # First, since it may move the output to the parts that an earlier run wrote.
    ledger = scan.ledger(title, model.id, stage=output.staged.stage if output else None)
    sink = (
        output.sink(scan.plan, variables, model.id, lengths, causes, features) if output else None
    )
    plan = scan.plan
    demand = applying(plan.footprint, model) if plan.choice else plan.stages[0]
    done = passes.apply(scan, transform, sink, title, demand, ledger, watch)
    gated = watch and scan.request.job.monitor.max_missing_rate is not None
    if not done.tally["rows"]:
        check_rows_remain(done.tally, plan.source.schema.features)
        if not gated:  # The gate will say so.
            raise Error("The input has no rows. Check input.path.")
    return done
