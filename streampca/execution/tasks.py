"""Cutting a source into tasks. The cut depends on the input alone, so results repeat."""

from collections.abc import Mapping
from typing import NamedTuple

from streampca.core.sizes import task_rows
from streampca.sources.base import Source, Span

# Beyond this many, tasks grow instead: the graph stays small however large the input.
_MOST_TASKS = 8192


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

    No task joins partitions that `apart` puts in different groups.
    """
    target = max(
        task_rows(width, source.schema.dtype.itemsize), fewest, -(-source.rows // _MOST_TASKS)
    )
    runs: list[list[Span]] = [[]]
    rows = 0
    for span in source.spans(target):
        # Close a run at whichever edge is nearer to the target.
        is_other = (
            apart and runs[-1] and apart[span.partition.name] != apart[runs[-1][0].partition.name]
        )
        if is_other or (rows and rows + span.rows / 2 >= target):
            runs.append([])
            rows = 0
        runs[-1].append(span)
        rows += span.rows
    return tuple(Task(number, tuple(run)) for number, run in enumerate(runs))
