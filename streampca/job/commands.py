"""The commands that read rows. Each takes a job and returns its summary."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from streampca.core.grid import Grid
from streampca.core.model import Model
from streampca.core.precision import first_precision
from streampca.execution.passes import scanning
from streampca.execution.plan import Plan, plan_apply
from streampca.execution.routes.common import calibrated
from streampca.execution.runtime import Runtime, resumable
from streampca.job import results, running, stages, summary
from streampca.job.catalogue import Catalogue
from streampca.job.scoring import score_rows
from streampca.job.summary import Summary, reported
from streampca.settings import Job, Output, overlaid
from streampca.sources import open_source
from streampca.sources.base import Request
from streampca.sources.paths import Inputs
from streampca.storage import model_file
from streampca.storage.publish import staged


@reported
def run(job: Job) -> Summary:
    """Fit, score, then publish the output, the report and the model."""
    return running.run(job, job.report)


@reported
def fit(job: Job) -> Summary:
    """Fit, and publish the model. A report describes the model alone."""
    unused = {"contributions": 0, "max_outlier_rate": None, "max_missing_rate": None}
    changes = {"output": Output(), "report": None, "monitor": job.monitor.model_copy(update=unused)}
    return running.run(job.model_copy(update=changes), job.report)


@reported
def plan(job: Job) -> Summary:
    """Describe what `run` would do, reading only metadata and a sample."""
    inputs, planned, partitions = running.planned(job)
    schema, choice = planned.source.schema, planned.choice
    assert choice
    return (
        summary.of_input(inputs, planned, Counter())
        | partitions
        | {
            "model_id": None,
            "rows": planned.rows,
            "rows_exact": results.is_counted(planned.source, Request(job)),
            "n_components": job.pca.n_components,
            "explained_variance": None,
            "solver": choice.solver,
            "solver_reason": choice.reason,
            "precision": "float64"
            if job.state.path
            else first_precision(schema.dtype, len(schema.features), job.pca).name,
            "masked_cells": schema.features.masked if isinstance(schema.features, Grid) else 0,
            "passes": None if choice.solver == "krylov" else 1 + job.scores,
        }
    )


@reported
def score(job: Job) -> Summary:
    """Score rows with a stored model."""
    model = stages.stored_model(job, "score")
    request = Request(job, model.recipe)
    inputs = stages.inputs_apart(request, [job.output.path, job.report], [job.model])
    with results.claimed(request, inputs.hive_keys, job.report) as claims:
        with _plan_apply(inputs, request, model, claims.runtime) as plan:
            twice = bool(claims.output and claims.output.must_count(plan.source))
            with scanning(plan, request, twice, claims.runtime) as scan:
                tally, scored, digest = score_rows(scan, model, claims.output)
        described = summary.of_job(job, model, inputs, plan, tally) | scored
        warnings = _overruled(job, model) + described["warnings"]
        described |= {"rows": tally["rows"], "rows_read": 0, "warnings": warnings}
        claims.publish(model, described, digest)
    return described


@reported
def calibrate(job: Job, target: str | None = None) -> Summary:
    """Set a stored model's limits from other, normal rows, in its place or at `target`."""
    model, target = stages.stored_model(job, "calibrate"), target or str(job.model)
    recipe = replace(model.recipe, monitor=overlaid(model.recipe.monitor, job.monitor))
    request = Request(job, recipe, fitting=bool(job.input.row_weights))
    inputs = stages.inputs_apart(request, [target])
    with resumable(request, [target]) as runtime, staged(target, model_file.is_model) as saved:
        with (
            _plan_apply(inputs, request, model, runtime) as plan,
            scanning(plan, request, runtime=runtime) as scan,
        ):
            model, tally = calibrated(scan, replace(model, recipe=recipe))
        model_file.write(model, saved)
        saved.publish()
    counts = {
        "rows": tally["rows"],
        "rows_read": 0,
        "model": target,
        "output": None,
        "report": None,
    }
    return summary.of_job(job, model, inputs, plan, tally) | counts


@contextmanager
def _plan_apply(inputs: Inputs, request: Request, model: Model, runtime: Runtime) -> Iterator[Plan]:
    with ExitStack() as stack:
        if request.job.state.is_ordered:
            catalogue = stack.enter_context(closing(Catalogue(inputs, request, runtime)))
            source = catalogue.source(catalogue.scored)
        else:
            source = stack.enter_context(closing(open_source(inputs, request)))
        model.recipe.features.order_in(source.schema.features, "The input")
        stages.announce(source.schema)
        yield plan_apply(source, request, model)


def _overruled(job: Job, model: Model) -> list[str]:
    """Describe the job's settings that the stored model overrules."""
    pairs = ("pca", job.pca, model.recipe.pca), ("monitor", job.monitor, model.recipe.monitor)
    return [
        f"{name}.{key} is {getattr(given, key)} in the job, but scoring uses the model's "
        f"{getattr(stored, key)}. To change a model without reading data, use streampca merge."
        for name, given, stored in pairs
        for key in sorted(given.model_fields_set & type(stored).model_fields.keys())
        if getattr(given, key) != getattr(stored, key)
    ]
