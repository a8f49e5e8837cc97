"""A job's results: claimed before the work that makes them, and published after it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import TYPE_CHECKING

from streampca.core.digest import Digest
from streampca.core.model import Model
from streampca.core.schema import Features
from streampca.errors import Error
from streampca.execution.plan import Plan
from streampca.execution.runtime import Runtime, resumable
from streampca.job.periods import CALENDAR_KEYS
from streampca.job.summary import Summary
from streampca.report import is_report, write_report
from streampca.settings import Job
from streampca.sinks import sink_type
from streampca.sinks.base import Layout, Sink, Variable
from streampca.sources.base import Request, Source
from streampca.storage import model_file
from streampca.storage.publish import Staged, staged

if TYPE_CHECKING:
    from streampca.sinks.sql import StagedTable


@dataclass(frozen=True)
class PendingOutput:
    staged: "Staged | StagedTable"
    format: type[Sink]
    request: Request
    partition_by: str | None  # under `output.mode: partitions`
    has_rows: bool  # from an earlier run

    def must_count(self, source: Source) -> bool:
        """Whether the format needs row counts that only reading can give."""
        return self.format.needs_counts and not is_counted(source, self.request)

    def sink(
        self,
        plan: Plan,
        variables: tuple[Variable, ...],
        model_id: str,
        lengths: tuple[int, ...] = (),
        causes: int = 0,
        features: Features | None = None,
    ) -> Sink:
        """Raises if the format cannot hold these variables beside the keys."""
        schema = plan.source.schema
        if self.partition_by and self.partition_by not in schema.keys:
            raise Error(
                f"output.mode is partitions, so {self.partition_by!r} must be a key. Add it to "
                "input.keys."
            )
        layout = Layout(
            variables,
            schema.of_labels(schema.keys) if self.format.holds_keys else None,
            schema.samples,
            (0, *accumulate(lengths or (task.rows for task in plan.tasks))),
            model_id,
            nullable=self.request.reading.missing == "drop",
            partition_by=self.partition_by,
        )
        if causes:
            from streampca.sinks.causes import CauseColumns

            layout = replace(
                layout, causes=CauseColumns(causes, schema.dtype, features or schema.features)
            )
        sink = self.format(self.staged.path, self.staged.target, layout)
        sink.check()
        return sink


@dataclass(frozen=True)
class Claims:
    runtime: Runtime
    output: PendingOutput | None
    report: Staged | None
    model: Staged | None

    def publish(
        self, model: Model, summary: Summary, digest: Digest | None, scored: bool = True
    ) -> None:
        """The model goes last, so a rerun after any failure still compares with the earlier one."""
        if self.model:
            model_file.write(model, self.model)
        if self.report:
            write_report(self.report, model, summary, digest)
        if self.output and scored:
            self.output.staged.publish()
        for result in filter(None, (self.report, self.model)):
            result.publish()


@contextmanager
def claimed(
    request: Request, hive_keys: list[str], report: str | None = None, model: str | None = None
) -> Iterator[Claims]:
    with ExitStack() as stack:
        runtime = stack.enter_context(resumable(request, [request.job.output.path, model, report]))
        saved = stack.enter_context(staged(model, model_file.is_model)) if model else None
        page = stack.enter_context(staged(report, is_report)) if report else None
        output = _output(stack, runtime, request, hive_keys)
        with runtime.journal.guarding():
            yield Claims(runtime, output, page, saved)


def is_counted(source: Source, request: Request) -> bool:
    """Whether the number of rows that will be put out is known without reading them."""
    return source.counted and (source.selects or not request.job.input.select)


def _output(
    stack: ExitStack, runtime: Runtime, request: Request, hive_keys: list[str]
) -> PendingOutput | None:
    job, output = request.job, request.job.output
    is_parquet = (output.path or "").rstrip("/").lower().endswith(".parquet")
    if output.vector and not is_parquet:
        raise Error("output.vector makes a list column, so output.path must end in .parquet.")
    if not output.name:
        return None
    by = _partition_key(job, hive_keys, is_parquet)
    if (output.sql or by) and not (request.fitted or isinstance(job.pca.n_components, int)):
        raise Error(
            "SQL output and output.mode=partitions keep their columns from run to run, so "
            "pca.n_components must be a count."
        )
    if output.sql:
        from streampca.sinks.sql import SqlSink, StagedTable
        from streampca.storage.databases import within_budget

        table = StagedTable(
            within_budget(output.sql, job.compute),
            stack.enter_context(runtime.scratch("rows", shared=True)),
            by,
        )
        return PendingOutput(table, SqlSink, request, by, table.check_replaceable(job.input.sql))
    format = sink_type(output.name)
    if by:
        from streampca.sinks.partitioned import PartitionedSink

        format = PartitionedSink
    result = stack.enter_context(staged(output.name, format.is_ours))
    return PendingOutput(result, format, request, by, bool(by and format.is_ours(result.target)))


def _partition_key(job: Job, hive_keys: list[str], is_parquet: bool) -> str | None:
    if job.output.mode != "partitions":
        return None
    if not (job.output.sql or is_parquet):
        raise Error("output.mode is partitions, so the output must be SQL or end in .parquet.")
    by = job.input.partition_by or (hive_keys[0] if len(hive_keys) == 1 else None)
    if not by:
        raise Error("output.mode is partitions, so input.partition_by must name their column.")
    if by in CALENDAR_KEYS and set(hive_keys) & set(CALENDAR_KEYS[: CALENDAR_KEYS.index(by)]):
        raise Error(
            f"output.mode is partitions, but {by} alone does not tell one apart. Partition by a "
            "whole date."
        )
    return by
