"""The commands that read rows. Each takes a job and returns its summary."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from streampca.core.grid import Grid
from streampca.core.model import Model
from streampca.core.precision import first_precision
from streampca.core.schema import Column, Features
from streampca.core.scoring import Restorer, Scorer
from streampca.core.spectrum import check_size
from streampca.errors import Error, listing
from streampca.execution import routes
from streampca.execution.masks import masked
from streampca.execution.passes import Transform, scanning
from streampca.execution.plan import Plan, plan_apply, plan_fit
from streampca.job import stages, summary
from streampca.job.layouts import (
    STATISTICS,
    field_variables,
    restore_fields,
    row_variables,
    score_columns,
    score_variables,
)
from streampca.job.summary import Summary, reported
from streampca.settings import Job, Output, Reading
from streampca.sinks import sink_type
from streampca.sinks.base import Variable
from streampca.sources import open_source
from streampca.sources.base import AbsentFeatures, Request, Samples, Source
from streampca.sources.paths import Inputs
from streampca.storage import model_file
from streampca.storage.publish import check_apart, staged


@reported
def run(job: Job) -> Summary:
    """Fit, score, then publish the output and the model."""
    request = Request(job)
    inputs, plan = _plan_fit(request)
    schema, scored = plan.source.schema, {}
    stages.announce(schema)
    with ExitStack() as stack:
        saved = job.model and stack.enter_context(staged(job.model, model_file.is_model))
        if output := stack.enter_context(stages.pending_output(plan, request)):
            # Find colliding keys now, rather than after the fit.
            known = job.pca.n_components if isinstance(job.pca.n_components, int) else 1
            output.sink(score_variables(known, schema.dtype, job.output.vector), "")

        with scanning(plan, request, twice=job.scores) as scan:
            recipe = stages.recipe_for(schema.features, request)
            model, tally, lengths = routes.fit(scan, recipe)[:3]
            if saved:
                model_file.write(model, saved)
            if output:
                score, variables = _scoring(model, plan, request)
                counts = stages.write_rows(
                    scan, score, output, variables, model, "Scoring", lengths
                )
                scored = summary.of_scoring(counts)
        if output:
            output.staged.publish()
        if saved:
            saved.publish()
    return summary.of_job(job, model, inputs, plan, tally) | scored


def fit(job: Job) -> Summary:
    """Fit, and publish the model."""
    return run(job.model_copy(update={"output": Output()}))


@reported
def plan(job: Job) -> Summary:
    """Describe what `run` would do, reading only metadata and a sample."""
    inputs, planned = _plan_fit(Request(job), may_read_all=False)
    schema, choice = planned.source.schema, planned.choice
    assert choice
    return summary.of_input(inputs, planned, Counter()) | {
        "model_id": None,
        "rows": planned.rows,
        "rows_exact": stages.is_counted(planned.source, Request(job)),
        "n_components": job.pca.n_components,
        "explained_variance": None,
        "solver": choice.solver,
        "solver_reason": choice.reason,
        "precision": first_precision(schema.dtype, len(schema.features), job.pca).name,
        "masked_cells": schema.features.masked if isinstance(schema.features, Grid) else 0,
        "passes": None if choice.solver == "krylov" else 1 + job.scores,
    }


@reported
def score(job: Job) -> Summary:
    """Score rows with a stored model."""
    model = _stored_model(job, "score")
    request = Request(job, model.recipe)
    inputs = _inputs(request)
    source = open_source(inputs, request)
    model.recipe.features.order_in(source.schema.features, "The input")
    stages.announce(source.schema)
    plan = plan_apply(source, request, model)
    tally = _apply(plan, request, *_scoring(model, plan, request), model, "Scoring")
    described = summary.of_job(job, model, inputs, plan, tally) | summary.of_scoring(tally)
    warnings = _overruled(job, model) + described["warnings"]
    return described | {"rows": tally["rows"], "rows_read": 0, "warnings": warnings}


@reported
def reconstruct(job: Job) -> Summary:
    """Turn scores back into rows, in the original units and with the original labels."""
    model = _stored_model(job, "reconstruct")
    if not job.output.path:
        raise Error("reconstruct has nowhere to write. Set output.path, or give -o.")
    restorer, features = Restorer.of(model), model.recipe.features
    inputs = _inputs(Request(job))
    request, source = _open_scores(inputs, job, model)
    restore: Transform = restorer.restore
    if isinstance(features, Grid) and _gets_maps(features, job.output.path):
        source = _along_sample_dim(source, features)
        variables = field_variables(features, source.schema.dtype)
        restore = partial(restore_fields, restorer, features)
    else:
        variables = row_variables(features, source.schema.dtype)
    plan = plan_apply(source, request, model, restores=True)
    tally = _apply(plan, request, restore, variables, model, "Reconstructing")
    counts = {"rows": tally["rows"], "rows_read": 0, "features": len(features)}
    return summary.of_job(job, model, inputs, plan, tally) | counts


def _inputs(request: Request, fits: bool = False) -> Inputs:
    job, inputs = request.job, stages.selected_inputs(request)
    if fits:
        check_apart([job.output.path, job.model], inputs.places)
    else:
        check_apart([job.output.path], [*inputs.places, str(job.model)])
    return inputs


def _plan_fit(request: Request, may_read_all: bool = True) -> tuple[Inputs, Plan]:
    job, inputs = request.job, _inputs(request, fits=True)
    survey = partial(scanning, request=request, twice=False) if may_read_all else None
    source = masked(open_source(inputs, request), request, survey)
    check_size(source.rows if source.counted else None, len(source.schema.features), job.pca)
    return inputs, plan_fit(source, request, source.rows)


def _scoring(model: Model, plan: Plan, request: Request) -> tuple[Transform, tuple[Variable, ...]]:
    dtype = plan.source.schema.dtype
    variables = score_variables(model.n_components, dtype, request.job.output.vector)
    return Scorer.of(model, dtype, request.reading.missing).score, variables


def _apply(
    plan: Plan,
    request: Request,
    transform: Transform,
    variables: tuple[Variable, ...],
    model: Model,
    title: str,
) -> Counter[str]:
    with stages.pending_output(plan, request) as output:
        with scanning(plan, request, twice=bool(output and output.must_count)) as scan:
            tally = stages.write_rows(scan, transform, output, variables, model, title)
        if output:
            output.staged.publish()
    return tally


def _open_scores(inputs: Inputs, job: Job, model: Model) -> tuple[Request, Source]:
    """Open an output of `score`, in which all that is no result is a key."""
    d = model.n_components
    reading = Reading(keys=("*",), exclude=STATISTICS, missing="drop")
    recipe = replace(model.recipe, features=Features(score_columns(d)), reading=reading)
    try:
        source = open_source(inputs, request := Request(job, recipe))
    except AbsentFeatures as absent:
        if len(absent.lists) != 1:
            raise Error(f"{absent} reconstruct reads scores: give it the output of run.") from None
        recipe = replace(recipe, features=Features((Column(absent.lists[0], (d,)),)))
        source = open_source(inputs, request := Request(job, recipe))
    grid = model.recipe.features
    if (
        isinstance(grid, Grid)
        and grid.calendar
        and request.center_by
        and source.schema.features.named
    ):
        raise Error(
            f"A table cannot hold times in the {grid.calendar} calendar, which pca.center_by "
            "needs. Write the scores to .zarr or .nc, and reconstruct from those."
        )
    if others := source.schema.model_ids - {model.id}:
        raise Error(
            f"The scores were made by model {listing(sorted(others))}, but {job.model} is "
            f"{model.id}. Use the model that made them, or score the rows again."
        )
    if (width := len(source.schema.features)) != d:
        raise Error(
            f"The input has {width:,} values in each row, but the model has {d:,} components. "
            "reconstruct reads scores: give it the output of run."
        )
    return request, source


def _gets_maps(grid: Grid, output: str) -> bool:
    return sink_type(output).holds_grids or (len(grid.fields) == 1 and output.endswith(".npy"))


def _along_sample_dim(source: Source, grid: Grid) -> Source:
    """Scores in a table have lost their dimension's name, but a key still bears it."""
    schema = source.schema
    if schema.features.named and grid.sample_dims[0] in schema.keys and not grid.sample_dims[1:]:
        return replace(source, schema=replace(schema, samples=Samples(grid.sample_dims)))
    return source


def _stored_model(job: Job, command: str) -> Model:
    if not job.model:
        raise Error(f"{command} needs a model. Set model in the job, or give -m.")
    return model_file.load(job.model)


def _overruled(job: Job, model: Model) -> list[str]:
    """Describe the job's settings that the stored model overrules."""
    pairs = ("pca", job.pca, model.recipe.pca), ("monitor", job.monitor, model.recipe.monitor)
    return [
        f"{name}.{key} is {getattr(given, key)} in the job, but scoring uses the model's "
        f"{getattr(stored, key)}. To change a model without reading data, use streampca merge."
        for name, given, stored in pairs
        for key in sorted(given.model_fields_set)
        if getattr(given, key) != getattr(stored, key)
    ]
