"""Cutting a source into tasks. The cut depends on the input alone, so results repeat."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from streampca.core.sizes import task_rows
from streampca.sources.base import Source, Span

# Beyond the first count, tasks grow instead, up to a size that still takes only seconds.
# Beyond the second they grow again, since an output's parts have five digits.
_MANY_TASKS, _LARGE_TASK_BYTES, _MOST_TASKS = 8192, 1 << 30, 50_000
_MANY_IN_A_GROUP = 256


class Task(NamedTuple):
    """A fixed run of rows, summed in place and written as one part of the output."""

    number: int
    spans: tuple[Span, ...]

    @property
    def rows(self) -> int:
        return sum(span.rows for span in self.spans)


def cut(
    source: Source, width: int, fewest: int = 1, apart: Mapping[str, str] | None = None
) -> tuple[Task, ...]:
    """Cut rows of `width` cells into tasks. There is always one, even for no rows.

    Each group that `apart` puts the partitions in is cut as if it were alone.
    """
    if apart:
        groups = groupby(source.partitions, lambda partition: apart[partition.name])
        parts = (replace(source, partitions=list(own)) for _, own in groups)
        runs = [run for part in parts for run in _runs(part, width, fewest, _MANY_IN_A_GROUP)]
    else:
        runs = _runs(source, width, fewest, _MANY_TASKS)
    return tuple(Task(number, tuple(run)) for number, run in enumerate(runs or [[]]))


def _runs(source: Source, width: int, fewest: int, many: int) -> list[list[Span]]:
    size, total = source.schema.dtype.itemsize, source.rows
    grown = min(-(-total // many), _LARGE_TASK_BYTES // (width * size))
    target = max(task_rows(width, size), fewest, grown, -(-total // _MOST_TASKS))
    runs: list[list[Span]] = []
    rows = 0
    for span in source.spans(target):
        # Close a run at whichever edge is nearer to the target.
        if not runs or (rows and rows + span.rows / 2 >= target):
            runs.append([])
            rows = 0
        runs[-1].append(span)
        rows += span.rows
    return runs
