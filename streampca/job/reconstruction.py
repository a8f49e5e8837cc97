"""Turning an output's scores back into rows."""

from contextlib import closing
from dataclasses import replace
from functools import partial

from streampca.core.grid import Grid
from streampca.core.model import Model
from streampca.core.schema import Column, Features
from streampca.core.scoring import Restorer
from streampca.errors import Error, listing
from streampca.execution.passes import Transform, scanning
from streampca.execution.plan import plan_apply
from streampca.job import results, stages, summary
from streampca.job.layouts import (
    STATISTICS,
    field_variables,
    restore_fields,
    row_variables,
    score_columns,
)
from streampca.job.results import PendingOutput
from streampca.job.summary import Summary, reported
from streampca.settings import Job, Reading
from streampca.sources import open_source
from streampca.sources.base import AbsentFeatures, Request, Samples, Source
from streampca.sources.paths import Inputs

_READING = Reading(keys=("*",), exclude=(*STATISTICS, "cause[0-9]*", "model_id"), missing="drop")


@reported
def reconstruct(job: Job) -> Summary:
    """Turn scores back into rows, in the original units and with the original labels."""
    model = stages.stored_model(job, "reconstruct")
    if not job.output.name:
        raise Error("reconstruct has nowhere to write. Set output.path, or give -o.")
    restorer, features = Restorer.of(model), model.recipe.features
    inputs = stages.inputs_apart(Request(job), [job.output.path], [job.model])
    with results.claimed(
        Request(job, replace(model.recipe, reading=_READING)), inputs.hive_keys
    ) as claims:
        assert claims.output
        request, source = _open_scores(inputs, job, model)
        with closing(source):
            restore: Transform = restorer.restore
            if isinstance(features, Grid) and _gets_maps(features, claims.output):
                source = _along_sample_dim(source, features)
                variables = field_variables(features, source.schema.dtype)
                restore = partial(restore_fields, restorer, features)
            else:
                variables = row_variables(features, source.schema.dtype)
            plan = plan_apply(source, request, model, restores=True)
            with scanning(plan, request, claims.output.must_count(source), claims.runtime) as scan:
                tally = stages.write_rows(
                    scan, restore, claims.output, variables, model, "Reconstructing"
                ).tally
        claims.output.staged.publish()
    counts = {"rows": tally["rows"], "rows_read": 0, "features": len(features)}
    return summary.of_job(job, model, inputs, plan, tally) | counts


def _open_scores(inputs: Inputs, job: Job, model: Model) -> tuple[Request, Source]:
    """Open an output of `score`, in which all that is no result is a key."""
    d = model.n_components
    recipe = replace(model.recipe, features=Features(score_columns(d)), reading=_READING)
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


def _gets_maps(grid: Grid, output: PendingOutput) -> bool:
    """A .npy file, which holds no keys, has room for one."""
    return output.format.holds_grids or (len(grid.fields) == 1 and not output.format.holds_keys)


def _along_sample_dim(source: Source, grid: Grid) -> Source:
    """Scores in a table have lost their dimension's name, but a key still bears it."""
    schema = source.schema
    if schema.features.named and grid.sample_dims[0] in schema.keys and not grid.sample_dims[1:]:
        return replace(source, schema=replace(schema, samples=Samples(grid.sample_dims)))
    return source
