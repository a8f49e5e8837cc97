"""The scoring pass of a job, with its causes, its gates and its report's digest."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from streampca.core.digest import Digest, Ruler
from streampca.core.model import Model
from streampca.core.scoring import Scorer
from streampca.execution.findings import Watch
from streampca.execution.scan import Scan
from streampca.job import gates, stages, summary
from streampca.job.layouts import score_variables
from streampca.job.results import PendingOutput
from streampca.job.summary import Summary


class Outcome(NamedTuple):
    tally: Counter[str]
    summary: Summary
    digest: Digest | None


def score_rows(
    scan: Scan, model: Model, output: PendingOutput | None, lengths: tuple[int, ...] = ()
) -> Outcome:
    job, source = scan.request.job, scan.plan.source
    scorer = Scorer.of(model, source.schema.dtype, scan.request.reading.missing)
    causes = job.monitor.contributions if output else 0
    watch = Watch(scorer, model.recipe.features, job.monitor.has_gates, rows=scan.plan.rows)
    watch = replace(watch, ruler=Ruler.of(model) if job.report else None, causes=causes)
    variables = score_variables(model.n_components, source.schema.dtype, job.output.vector)
    done = stages.write_rows(
        scan, scorer.score, output, variables, model, "Scoring", lengths, watch
    )
    tripped = list(gates.tripped(job, source, done.value.partitions)) if watch.gates else []
    return Outcome(
        done.tally, summary.of_scoring(done.tally) | {"gates": tripped}, done.value.digest
    )
