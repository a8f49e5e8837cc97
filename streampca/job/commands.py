"""The commands that read rows. Each takes a job and returns its summary."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from streampca.core.grid import Grid
from streampca.core.model import Model
from streampca.core.precision import first_precision
from streampca.core.spectrum import check_size
from streampca.execution import routes
from streampca.execution.masks import masked
from streampca.execution.passes import scanning
from streampca.execution.plan import Plan, plan_apply, plan_fit
from streampca.execution.routes.common import calibrated
from streampca.job import stages, summary
from streampca.job.layouts import score_variables
from streampca.job.scoring import score_rows
from streampca.job.summary import Summary, reported
from streampca.report import is_report, write_report
from streampca.settings import Job, Output, overlaid
from streampca.sources import open_source
from streampca.sources.base import Request
from streampca.sources.paths import Inputs
from streampca.storage import model_file
from streampca.storage.publish import staged


@reported
def run(job: Job) -> Summary:
    """Fit, score, then publish the output, the report and the model."""
    return _run(job, job.report)


@reported
def fit(job: Job) -> Summary:
    """Fit, and publish the model. A report describes the model alone."""
    unused = {"contributions": 0, "max_outlier_rate": None, "max_missing_rate": None}
    changes = {"output": Output(), "report": None, "monitor": job.monitor.model_copy(update=unused)}
    return _run(job.model_copy(update=changes), job.report)


@reported
def plan(job: Job) -> Summary:
    """Describe what `run` would do, reading only metadata and a sample."""
    inputs, planned = _plan_fit(Request(job), job.report, may_read_all=False)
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
    model = stages.stored_model(job, "score")
    request = Request(job, model.recipe)
    inputs = stages.inputs_apart(request, [job.output.path, job.report], [job.model])
    plan = _plan_apply(inputs, request, model)
    with ExitStack() as stack:
        page = stack.enter_context(staged(job.report, is_report)) if job.report else None
        output = stack.enter_context(stages.pending_output(plan, request))
        with scanning(plan, request, twice=bool(output and output.must_count)) as scan:
            tally, scored, digest = score_rows(scan, model, output)
        described = summary.of_job(job, model, inputs, plan, tally) | scored
        warnings = _overruled(job, model) + described["warnings"]
        described |= {"rows": tally["rows"], "rows_read": 0, "warnings": warnings}
        if page:
            write_report(page, model, described, digest)
        for result in filter(None, (output.staged if output else None, page)):
            result.publish()
    return described


@reported
def calibrate(job: Job, target: str | None = None) -> Summary:
    """Set a stored model's limits from other, normal rows, in its place or at `target`."""
    model, target = stages.stored_model(job, "calibrate"), target or str(job.model)
    recipe = replace(model.recipe, monitor=overlaid(model.recipe.monitor, job.monitor))
    request = Request(job, recipe, fitting=bool(job.input.row_weights))
    inputs = stages.inputs_apart(request, [target])
    plan = _plan_apply(inputs, request, model)
    with staged(target, model_file.is_model) as saved:
        with scanning(plan, request, twice=False) as scan:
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


def _run(job: Job, report: str | None) -> Summary:
    request = Request(job)
    inputs, plan = _plan_fit(request, report)
    schema, scored, digest = plan.source.schema, Summary(), None
    stages.announce(schema)
    with ExitStack() as stack:
        saved = stack.enter_context(staged(job.model, model_file.is_model)) if job.model else None
        page = stack.enter_context(staged(report, is_report)) if report else None
        if output := stack.enter_context(stages.pending_output(plan, request)):
            # Find colliding keys now, rather than after the fit.
            known = job.pca.n_components if isinstance(job.pca.n_components, int) else 1
            variables = score_variables(known, schema.dtype, job.output.vector)
            output.sink(variables, "", causes=job.monitor.contributions)

        with scanning(plan, request, twice=job.scores) as scan:
            model, tally, lengths = routes.fit(scan, stages.recipe_for(schema.features, request))[
                :3
            ]
            model = replace(model, account=summary.account(tally, schema, inputs))
            if saved:
                model_file.write(model, saved)
            if job.scores:
                _, scored, digest = score_rows(scan, model, output, lengths)
        described = summary.of_job(job, model, inputs, plan, tally) | scored | {"report": report}
        if page:
            write_report(page, model, described, digest)
        for result in filter(None, (output.staged if output else None, page, saved)):
            result.publish()
    return described


def _plan_fit(
    request: Request, report: str | None, may_read_all: bool = True
) -> tuple[Inputs, Plan]:
    job = request.job
    inputs = stages.inputs_apart(request, [job.output.path, job.model, report])
    survey = partial(scanning, request=request, twice=False) if may_read_all else None
    source = masked(open_source(inputs, request), request, survey)
    check_size(source.rows if source.counted else None, len(source.schema.features), job.pca)
    return inputs, plan_fit(source, request, source.rows)


def _plan_apply(inputs: Inputs, request: Request, model: Model) -> Plan:
    source = open_source(inputs, request)
    model.recipe.features.order_in(source.schema.features, "The input")
    stages.announce(source.schema)
    return plan_apply(source, request, model)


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
