"""The commands that need only stored models."""

import time
from collections.abc import Sequence
from dataclasses import replace

from streampca.core.calibration import needs_rows
from streampca.core.model import Model, Recipe
from streampca.core.native import one_blas_thread
from streampca.errors import Error
from streampca.job import shards, summary
from streampca.job.summary import Summary, reported
from streampca.report import is_report, write_report
from streampca.settings import Job, Pca, overlaid, validated
from streampca.storage import model_file, shard_file
from streampca.storage.locations import locate
from streampca.storage.publish import check_apart, staged

_MOST_DISCARDED = 20


def inspect(location: str) -> Summary:
    """Describe a stored model. Its warnings are part of that, so they are not logged."""
    began, model = time.perf_counter(), model_file.load(location)
    discarded = model.known_spectrum[model.n_components :]
    return summary.of_stored_model(model) | {
        "model": location,
        "leading_features": [model.leading(k) for k in range(model.n_components)],
        "discarded_variances": [float(each) for each in discarded[:_MOST_DISCARDED]],
        "total_variance": model.total,
        "status": 0,
        "seconds": round(time.perf_counter() - began, 3),
    }


@reported
def report(location: str, target: str) -> Summary:
    """Write the report of a stored model alone."""
    check_apart([target], [location])
    model = model_file.load(location)
    described = summary.of_stored_model(model) | {"model": location, "report": target}
    with staged(target, is_report) as page:
        write_report(page, model, described, None)
        page.publish()
    return described


@reported
def merge(locations: Sequence[str], job: Job) -> Summary:
    """Publish the model of all the given models' rows together, reading no data."""
    if not job.model:
        raise Error("merge has nowhere to write. Give -m with the new model's path.")
    check_apart([job.model], locations)
    kinds = {shard_file.is_shard(locate(location)): location for location in locations}
    if len(kinds) > 1:
        model_file.load(kinds[False])  # It may be absent or damaged.
        raise Error(
            f"{kinds[True]} is a shard, but {kinds[False]} is a model. Merge the shards first."
        )
    settings = _Settings(job)
    if True in kinds:
        merged, warnings = shards.joined(locations, settings.adjusted), list[str]()
    else:
        merged, warnings = _joined(locations, settings)
    model_file.save(merged, job.model)
    described = summary.of_stored_model(merged) if True in kinds else summary.of_model(merged)
    return described | {"model": job.model, "warnings": warnings + described["warnings"]}


class _Settings:
    """The merged model's: those that all its parts share, and the job's own."""

    def __init__(self, job: Job) -> None:
        self._job, self._first = job, list[tuple[Recipe, str]]()

    def adjusted(self, recipe: Recipe, name: str) -> Recipe:
        job = self._job
        pca, monitor = overlaid(recipe.pca, job.pca), overlaid(recipe.monitor, job.monitor)
        if pca.center_by != recipe.pca.center_by:
            raise Error("pca.center_by cannot change without reading the rows. Fit a new model.")
        recipe = replace(recipe, pca=validated(Pca, pca.model_dump()), monitor=monitor)
        self._first = self._first or [(recipe, name)]
        [(first, first_name)] = self._first
        if pca.center_by != first.pca.center_by:
            raise Error(f"{name} and {first_name} differ in pca.center_by. Fit them alike.")
        _check_same_settings(first, recipe, first_name, name)
        return first


def _joined(locations: Sequence[str], settings: _Settings) -> tuple[Model, list[str]]:
    """The model of several models' rows, and any warnings."""
    first = model_file.load(locations[0])
    recipe = settings.adjusted(first.recipe, locations[0])
    moments = first.stored_moments("merge", locations[0])
    seen, warnings, account = {first.id}, [], first.account
    for location in locations[1:]:
        model = model_file.load(location)
        order = recipe.features.order_in(model.recipe.features, location)
        settings.adjusted(model.recipe, location)
        if model.id in seen:
            warnings.append(f"{location} repeats an earlier model, so its rows count again.")
        seen.add(model.id)
        account = account.merge(model.account)
        with one_blas_thread():
            moments = moments.merge(model.stored_moments("merge", location).reordered(order))
    merged = replace(Model.solved(recipe, moments), account=account)
    if len(locations) == 1 and _scores_alike(first, merged):
        merged = replace(merged, limits=first.limits)
    elif needs_rows(merged):
        warnings.append(
            "A model holds no rows, so these limits come from Gaussian theory. "
            "Set them from normal rows with streampca calibrate."
        )
    return merged, warnings


def _scores_alike(a: Model, b: Model) -> bool:
    """Whether two solves of the same moments give the same `q` and `t2`, to be judged alike."""
    facts = (
        (
            m.n_components,
            m.recipe.pca.center,
            m.recipe.pca.standardize,
            m.recipe.monitor.confidence,
            m.recipe.monitor.limits,
        )
        for m in (a, b)
    )
    return len(set(facts)) == 1


def _check_same_settings(a: Recipe, b: Recipe, name_a: str, name_b: str) -> None:
    for section in ("pca", "monitor"):
        ours, theirs = getattr(a, section).model_dump(), getattr(b, section).model_dump()
        for key in ours.keys() - {"solver", "precision"}:
            if ours[key] != theirs[key]:
                raise Error(
                    f"{section}.{key} is {ours[key]} in {name_a}, but {theirs[key]} in {name_b}. "
                    f"Choose one for the merged model with --set {section}.{key}=VALUE."
                )
