"""The whole job: fit, compare with the previous model, score, and publish."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from streampca.core.continuity import following
from streampca.core.model import Model
from streampca.core.spectrum import check_size
from streampca.errors import Error
from streampca.execution import routes
from streampca.execution.passes import scanning
from streampca.execution.plan import Plan, plan_apply, plan_fit
from streampca.execution.runtime import Runtime
from streampca.execution.scan import Scan
from streampca.job import gates, results, stages, summary
from streampca.job.catalogue import Catalogue
from streampca.job.incremental import Incremental
from streampca.job.layouts import score_variables
from streampca.job.periods import Period
from streampca.job.results import PendingOutput
from streampca.job.scoring import Outcome, score_rows
from streampca.job.summary import Summary
from streampca.settings import Job
from streampca.sources.base import Request
from streampca.sources.paths import Inputs
from streampca.storage import model_file, state
from streampca.storage.locations import locate
from streampca.storage.state import StateFolder


class Rows:
    """A job's open input: what it fits, and what it scores. Without `state`, both are all of it."""

    def __init__(
        self,
        stack: ExitStack,
        inputs: Inputs,
        request: Request,
        folder: StateFolder | None,
        runtime: Runtime | None,
    ) -> None:
        self._stack, self._request, job = stack, request, request.job
        self._runtime = runtime
        self.catalogue = self.incremental = None
        self._scan: Scan | None = None
        self._lengths: tuple[int, ...] = ()
        self.scored: Sequence[Period] = ()
        if job.state.is_used:
            self.catalogue = stack.enter_context(closing(Catalogue(inputs, request, runtime)))
        if self.catalogue and folder:
            self.incremental = Incremental(folder, self.catalogue, request)
            self.plan = self.incremental.plan()
            return
        if self.catalogue:
            source = self.catalogue.source(self.catalogue.fitted)
        else:
            source = stack.enter_context(closing(stages.opened(inputs, request, runtime)))
        check_size(source.rows if source.counted else None, len(source.schema.features), job.pca)
        self.plan = plan_fit(source, request, source.rows)

    def fit(self) -> tuple[Model, Counter[str]]:
        request = self._request
        assert self._runtime
        if self.incremental:
            return self.incremental.fit(self.plan, self._runtime)
        with ExitStack() as stack:
            scan = stack.enter_context(
                scanning(
                    self.plan, request, request.job.scores and not self.catalogue, self._runtime
                )
            )
            recipe = stages.recipe_for(self.plan.source.schema.features, request)
            model, tally, self._lengths = routes.fit_or_restore(scan, recipe)[:3]
            if not self.catalogue:  # The same workers and the same spool go on to score.
                self._scan = scan
                self._stack.push(stack.pop_all())
        return model, tally

    def score(self, model: Model, output: PendingOutput | None) -> Outcome | None:
        """None if the output already holds every partition."""
        if self._scan:
            return score_rows(self._scan, model, output, self._lengths)
        assert self.catalogue
        request, self.scored = self._request, self.catalogue.scored
        if self.incremental and output and output.partition_by and not request.job.state.holdout:
            self.scored = self.incremental.unscored(request.job.output.name or "", output.has_rows)
        if not self.scored:
            return None
        plan = plan_apply(source := self.catalogue.source(self.scored), request, model)
        twice = bool(output and output.must_count(source))
        with scanning(plan, request, twice, self._runtime) as scan:
            return score_rows(scan, model, output)

    def described(self) -> Summary:
        if not self.catalogue:
            return {}
        fitted = self.catalogue.fitted
        return {
            "partitions": len(fitted),
            "partitions_read": [
                period.name for period in (self.incremental.read if self.incremental else fitted)
            ],
            "partitions_scored": [period.name for period in self.scored],
            "first_partition": fitted[0].name if fitted else None,
            "last_partition": fitted[-1].name if fitted else None,
        }


def run(job: Job, report: str | None) -> Summary:
    request = Request(job)
    inputs = stages.inputs_apart(request, [job.output.path, job.model, report, job.state.path])
    with (
        results.claimed(request, inputs.hive_keys, report, job.model) as claims,
        _state(job) as folder,
    ):
        with ExitStack() as stack:  # Ends first, since the output may go into the input's file.
            rows = Rows(stack, inputs, request, folder, claims.runtime)
            stages.announce(schema := rows.plan.source.schema)
            if claims.output:  # Find colliding keys now, rather than after the fit.
                known = job.pca.n_components if isinstance(job.pca.n_components, int) else 1
                variables = score_variables(known, schema.dtype, job.output.vector)
                claims.output.sink(rows.plan, variables, "", causes=job.monitor.contributions)
            model, tally = rows.fit()
            model, drift = _continued(
                replace(model, account=summary.account(tally, schema, inputs)), job
            )
            outcome = (
                rows.score(model, claims.output) if job.scores and not drift["gates"] else None
            )

        described = summary.of_job(job, model, inputs, rows.plan, tally) | drift
        described["report"] = report
        described |= rows.described() | (outcome.summary if outcome else {})
        described["warnings"] += rows.incremental.warnings if rows.incremental else []
        if drift["gates"]:
            model_file.save(model, rejected := f"{job.model}.rejected")
            return described | {"model": rejected, "output": None, "report": None}
        if job.scores and not outcome:
            described |= summary.of_scoring(Counter())
        if job.scores and rows.catalogue:
            described["gates"] += gates.of_absence(job, rows.catalogue.absent)
        claims.publish(model, described, outcome and outcome.digest, scored=bool(outcome))
        if job.model and model_file.is_model(stale := locate(f"{job.model}.rejected")):
            stale.unlink()
        if rows.incremental and claims.output and claims.output.partition_by:
            # A partition that tripped a gate is scored again, so that a retry fails too.
            rows.incremental.mark_scored(
                job.output.name or "", rows.scored if described["gates"] else ()
            )
    return described


def planned(job: Job) -> tuple[Inputs, Plan, Summary]:
    request = Request(job)
    inputs = stages.inputs_apart(request, [job.output.path, job.model, job.report, job.state.path])
    with ExitStack() as stack:
        folder = StateFolder(locate(job.state.path)) if job.state.path else None
        rows = Rows(stack, inputs, request, folder, runtime=None)
        return inputs, rows.plan, rows.described()


@contextmanager
def _state(job: Job) -> Iterator[StateFolder | None]:
    with ExitStack() as stack:
        yield stack.enter_context(state.claimed(job.state.path)) if job.state.path else None


def _continued(model: Model, job: Job) -> tuple[Model, Summary]:
    """Follow the model that is about to be replaced, if there is one and it can be compared."""
    if not (job.model and locate(job.model).is_file()):
        return model, {"drift": None, "gates": []}
    try:
        previous = model_file.load(job.model)
        model, drift = following(model, previous)
    except Error as error:
        return model, {"drift": None, "gates": gates.of_drift(job, None, str(error))}
    described = {"previous_model_id": previous.id, "angle": drift.angles[0], **drift._asdict()}
    return model, {"drift": described, "gates": gates.of_drift(job, drift.angles[0])}
