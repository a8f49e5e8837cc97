"""The commands that read rows. Each takes a job and returns its summary."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, replace

from streampca.core.model import Model, Recipe
from streampca.core.schema import Features
from streampca.core.scoring import Restorer, Scorer
from streampca.core.spectrum import check_size
from streampca.errors import Error, listing
from streampca.execution.passes import passes_over
from streampca.execution.plan import Needs, Plan, make_plan
from streampca.job import summary
from streampca.job.layouts import row_variables, score_columns, score_variables
from streampca.job.stages import announce, fit_model, pending_output
from streampca.job.summary import Summary, reported
from streampca.settings import Job, Output, Reading
from streampca.sources import open_source
from streampca.sources.paths import Inputs, find_inputs
from streampca.storage import model_file
from streampca.storage.publish import check_apart, staged


@dataclass(frozen=True)
class _Opened:
    """An input that has been checked and planned, but not yet read."""

    inputs: Inputs
    plan: Plan

    def summary(self, model: Model, tally: Counter[str], job: Job, *warnings: str) -> Summary:
        of_model = summary.of_model(model)
        notes = [*summary.input_warnings(self.inputs, tally), *warnings, *of_model["warnings"]]
        results = {"model": job.model, "output": job.output.path, "warnings": notes}
        return of_model | summary.of_input(self.plan) | results


@reported
def run(job: Job) -> Summary:
    """Fit, score, then publish the output and the model."""
    opened = _open_to_fit(job)
    schema, results = opened.plan.source.schema, {}
    announce(schema)
    with ExitStack() as stack:
        saved = job.model and stack.enter_context(staged(job.model, model_file.is_model))
        output = job.output.path and stack.enter_context(
            pending_output(job.output.path, opened.plan)
        )
        if output:  # Find colliding keys now, rather than after the fit.
            known = job.pca.n_components if isinstance(job.pca.n_components, int) else 1
            output.destination(score_variables(known, schema.dtype), "")

        with passes_over(opened.plan, job.compute) as passes:
            model, tally = fit_model(passes, job)
            if saved:
                model_file.write(model, saved)
            if output:
                to = output.destination(score_variables(model.n_components, schema.dtype), model.id)
                scored = passes.apply(Scorer.of(model, schema.dtype).score, to, "Scoring")
                results["outliers"] = scored["outliers"]
        if output:
            output.staged.publish()
        if saved:
            saved.publish()
    return opened.summary(model, tally, job) | {"rows_read": opened.plan.rows} | results


def fit(job: Job) -> Summary:
    """Fit, and publish the model."""
    return run(job.model_copy(update={"output": Output()}))


@reported
def plan(job: Job) -> Summary:
    """Describe what `run` would do, reading only metadata and a sample."""
    opened = _open_to_fit(job)
    may_refit = opened.plan.source.schema.dtype.itemsize == 4 and job.pca.precision == "auto"
    return summary.of_input(opened.plan) | {
        "model_id": None,
        "rows_read": 0,
        "n_components": job.pca.n_components,
        "explained_variance": None,
        "solver": "covariance",
        "precision": "float32" if may_refit else "float64",
        "passes": 2 if job.output.path else 1,
        "warnings": summary.input_warnings(opened.inputs, Counter()),
    }


@reported
def score(job: Job) -> Summary:
    """Score rows with a stored model."""
    model = _stored_model(job, "score")
    opened = _open_to_apply(job, model, model.recipe)
    schema = opened.plan.source.schema
    model.recipe.features.order_in(schema.features, "The input")
    announce(schema)
    with ExitStack() as stack:
        output = to = None
        if job.output.path:
            output = stack.enter_context(pending_output(job.output.path, opened.plan))
            to = output.destination(score_variables(model.n_components, schema.dtype), model.id)
        with passes_over(opened.plan, job.compute) as passes:
            tally = passes.apply(Scorer.of(model, schema.dtype).score, to, "Scoring")
        if output:
            output.staged.publish()
    return opened.summary(model, tally, job, *_unused(job, model)) | {"outliers": tally["outliers"]}


@reported
def reconstruct(job: Job) -> Summary:
    """Turn scores back into rows, in the original units and with the original labels."""
    model = _stored_model(job, "reconstruct")
    if not job.output.path:
        raise Error("reconstruct has nowhere to write. Set output.path, or give -o.")
    features, d = model.recipe.features, model.n_components
    # The scores' own table has the keys that the model's input had.
    keys = Reading(keys=model.recipe.reading.keys)
    scores = replace(model.recipe, features=Features(score_columns(d)), reading=keys)
    opened = _open_to_apply(job, model, scores)
    schema = opened.plan.source.schema
    if others := schema.model_ids - {model.id}:
        raise Error(
            f"The scores were made by model {listing(sorted(others))}, but {job.model} is "
            f"{model.id}. Use the model that made them, or score the rows again."
        )
    if len(schema.features) != d:
        raise Error(
            f"The input has {len(schema.features):,} values in each row, but the model has {d:,} "
            "components. reconstruct reads scores: give it the output of run or score."
        )
    with pending_output(job.output.path, opened.plan) as output:
        to = output.destination(row_variables(features, schema.dtype), model.id)
        with passes_over(opened.plan, job.compute) as passes:
            tally = passes.apply(Restorer.of(model).restore, to, "Reconstructing")
        output.staged.publish()
    return opened.summary(model, tally, job) | {"features": len(features)}


def _open_to_fit(job: Job) -> _Opened:
    found = find_inputs(job.input.path)
    check_apart([job.output.path, job.model], found.places)
    source = open_source(found, job)
    m, wanted = len(source.schema.features), job.pca.n_components
    check_size(sum(partition.rows for partition in source.partitions), m, job.pca)
    most = 0 if not job.output.path else wanted if isinstance(wanted, int) else m
    return _Opened(found, make_plan(source, Needs(m, True, most), job.compute))


def _open_to_apply(job: Job, model: Model, expected: Recipe) -> _Opened:
    found = find_inputs(job.input.path)
    check_apart([job.output.path], [*found.places, str(job.model)])
    source = open_source(found, job, expected)
    if not any(partition.rows for partition in source.partitions):
        raise Error("The input has no rows. Check input.path.")
    needs = Needs(len(model.recipe.features), False, model.n_components)
    return _Opened(found, make_plan(source, needs, job.compute))


def _stored_model(job: Job, command: str) -> Model:
    if not job.model:
        raise Error(f"{command} needs a model. Set model in the job, or give -m.")
    return model_file.load(job.model)


def _unused(job: Job, model: Model) -> list[str]:
    """Describe the job's settings that the stored model overrules."""
    pairs = ("pca", job.pca, model.recipe.pca), ("monitor", job.monitor, model.recipe.monitor)
    return [
        f"{name}.{key} is {getattr(given, key)} in the job, but scoring uses the model's "
        f"{getattr(stored, key)}. To change a model without reading data, use streampca merge."
        for name, given, stored in pairs
        for key in sorted(given.model_fields_set)
        if getattr(given, key) != getattr(stored, key)
    ]
