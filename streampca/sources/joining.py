"""Small files that are read as one block, since each block costs time in Python."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from streampca.core.batch import BadRow
from streampca.core.workspace import Workspace
from streampca.sources.base import Block, Partition, Source, Span

_FEWEST_FILES = 4  # that must fit in a block for joining to pay


@dataclass(frozen=True)
class Joined(Partition):
    """Whole partitions that follow each other. Its path is the first one's.

    Whoever reads it checks that they are unchanged.
    """

    members: Sequence[Partition]

    def located(self, row: int) -> tuple[Span, int]:
        """A row's own span, and its number there."""
        for member in self.members:
            if row < member.rows:
                break
            row -= member.rows
        return whole(member), row


def whole(partition: Partition) -> Span:
    return Span(partition, 0, partition.rows, partition.rows)


def joined(
    spans: Iterable[Span], rows: int, kind: Callable[[Partition], Hashable]
) -> Iterator[Span]:
    """Join small neighbours of one `kind` into spans of at most so many rows."""

    def key(span: Span) -> Hashable:
        is_whole = span.rows == span.partition.rows
        return (kind(span.partition),) if is_whole and _is_small(span.partition, rows) else None

    for shared, alike in groupby(spans, key):
        if not shared:
            yield from alike
            continue
        members, count = list[Partition](), 0
        for span in alike:
            if count + span.rows > rows:
                yield _span_of(members, count)
                members, count = [], 0
            members.append(span.partition)
            count += span.rows
        yield _span_of(members, count)


def most_joined(source: Source) -> int:
    """The most rows that one of a source's joined blocks can have."""
    rows = source.joined_rows
    small = [each.rows for each in source.partitions if _is_small(each, rows)]
    return min(sum(small), rows) if small[1:] else 0


def one_by_one(
    source: Source, files: Joined, dtype: np.dtype, workspace: Workspace, labels: Sequence[str]
) -> Block:
    """Read each file as if it were alone, and copy its rows to their place."""
    features, row, parts = source.schema.features, 0, []
    by_column = features.named and not any(column.shape for column in features.columns)
    rows = workspace.array("joined", (files.rows, len(features)), dtype, by_column)
    try:
        for member in files.members:
            member.check_unchanged()
            for block in source.read(whole(member), workspace, labels):
                rows[row : row + len(block.rows)] = block.rows
                row += len(block.rows)
                parts.append(block.labels)
            member.check_unchanged()
    except BadRow as bad:
        raise BadRow(row + bad.row, bad.problem, bad.remedy, bad.feature) from None
    if not labels:
        return Block(rows)
    import pyarrow as pa

    return Block(rows, pa.concat_batches(parts))


def _is_small(partition: Partition, rows: int) -> bool:
    return _FEWEST_FILES * partition.rows <= rows


def _span_of(members: list[Partition], rows: int) -> Span:
    return whole(Joined(members[0].path, rows, None, members) if members[1:] else members[0])
