"""Fitting one share of an input in each job of an array, and joining the shares."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import reduce
from itertools import accumulate, islice

from streampca import __version__
from streampca.core.model import Model, Recipe
from streampca.core.native import one_blas_thread
from streampca.errors import Error, listing
from streampca.execution.passes import scanning
from streampca.execution.plan import Plan, plan_fit
from streampca.execution.routes import covariance
from streampca.execution.routes.common import FLOAT64, check_enough
from streampca.execution.runtime import resumable
from streampca.execution.tasks import Task
from streampca.job import stages, summary
from streampca.job.incremental import basis_of
from streampca.job.summary import Summary, reported
from streampca.settings import Job
from streampca.sources.base import Request, Schema, Source
from streampca.sources.signature import signature
from streampca.storage import model_file, shard_file
from streampca.storage.locations import locate
from streampca.storage.publish import staged
from streampca.storage.shard_file import Shard, Share
from streampca.storage.state import Stored, digest


@reported
def fit(job: Job, share: Share) -> Summary:
    """Summarize one share of the rows, and publish that in the model's place."""
    target, request = _checked_target(job), Request(job)
    inputs = stages.inputs_apart(request, [target])
    with (
        resumable(request, [target], share) as runtime,
        staged(target, shard_file.is_shard) as saved,
        closing(stages.opened(inputs, request, runtime)) as source,
    ):
        stages.announce(schema := source.schema)
        basis = basis_of(request, schema.features) | {"the input": _identity(source)}
        plan = _share_of(plan_fit(source, request, source.rows, stored_for="--shard"), share)
        with scanning(plan, request, runtime=runtime) as scan:
            folded = covariance.gather(scan, FLOAT64, last=True)
        tally = Counter(folded.tally)
        del tally["rows_restored"]
        recipe, stored = stages.recipe_for(schema.features, request), Stored(*folded.value, tally)
        before = summary.account(Counter(), schema, inputs)
        shard_file.write(Shard(share, basis, recipe, before, stored), saved)
        saved.publish()
    own = {"shard": str(share), "model": target, "rows": stored.moments.count}
    unknown = dict.fromkeys(["model_id", "n_components", "explained_variance"])
    return summary.of_input(inputs, plan, folded.tally) | own | unknown | {"solver": "covariance"}


def joined(locations: Sequence[str], adjust: Callable[[Recipe, str], Recipe]) -> Model:
    """The model of a whole set of shards. `adjust` settles, or refuses, each one's settings."""
    # They are read twice, so that only one need be in memory beside the total.
    first, places = shard_file.load(locations[0]), dict[int, str]()
    for place, location in enumerate(locations):
        shard = shard_file.load(location) if place else first
        _check_alike(first, shard, locations[0], location)
        recipe = adjust(shard.recipe, location)
        if (number := shard.share.number) in places:
            raise Error(
                f"{places[number]} and {location} are both shard {shard.share}. Give it once."
            )
        places[number] = location
    if count := first.share.of - len(places):
        absent = islice((n for n in range(first.share.of) if n not in places), 8)
        raise Error(
            f"{count:,} of the {first.share.of:,} shards {'is' if count == 1 else 'are'} missing: "
            f"{listing(absent)}{', …' * (count > 8)}. Run those again, and give merge all of them."
        )
    with one_blas_thread():
        total = reduce(Stored.merge, (shard_file.load(places[n]).stored for n in sorted(places)))
    check_enough(total.moments.count, total.tally, recipe)
    account = summary.account(total.tally, Schema(recipe.features, FLOAT64)).merge(first.account)
    model = covariance.with_limits(Model.solved(recipe, total.moments), total.sample.evened())
    return replace(model, account=account)


def _checked_target(job: Job) -> str:
    if not job.model:
        raise Error("--shard has nowhere to write. Give -m with a path of this shard's own.")
    if model_file.is_model(locate(job.model)):
        raise Error(
            f"{job.model} is a model, which a shard may not replace. Give -m with a path of this "
            "shard's own."
        )
    if job.state.is_used:
        raise Error("--shard cannot be used with state. Leave out one of them.")
    return job.model


def _identity(source: Source) -> str:
    """A database that shows no signs of change is known only by its partitions."""
    names = [(each.name, each.fingerprint) for each in source.partitions]
    return digest(__version__, signature(source, math.inf) or names)


def _share_of(plan: Plan, share: Share) -> Plan:
    """Consecutive tasks with about an equal part of the rows. They keep their numbers."""
    total = max(plan.rows, 1)
    starts = accumulate((task.rows for task in plan.tasks), initial=0)
    own = [
        task
        for task, start in zip(plan.tasks, starts, strict=False)
        if min((start + task.rows // 2) * share.of // total, share.of - 1) == share.number
    ]
    return replace(plan, tasks=tuple(own) or (Task(0, ()),))


def _check_alike(a: Shard, b: Shard, name_a: str, name_b: str) -> None:
    if a.share.of != b.share.of:
        raise Error(
            f"{name_a} is shard {a.share}, but {name_b} is shard {b.share}. Merge the shards of "
            "one array."
        )
    if changed := [name for name in a.basis if a.basis[name] != b.basis.get(name)]:
        raise Error(
            f"{name_a} and {name_b} differ in {listing(changed)}. Fit all the shards with one job "
            "and one version of streampca, while the input stays as it is."
        )
