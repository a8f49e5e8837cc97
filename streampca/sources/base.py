"""What every source offers: a schema, partitions, and their rows as a stream of blocks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

import numpy as np

from streampca.core.schema import Features
from streampca.core.workspace import Array, Workspace
from streampca.errors import Error, reading

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Schema:
    features: Features
    dtype: np.dtype  # of results: float32 or float64
    keys: "pa.Schema | None" = None  # columns that are copied to the output
    sample_dim: str = "sample"
    left_out: tuple[str, ...] = ()  # columns that are neither features nor keys
    model_ids: frozenset[str] = frozenset()  # the models behind data that streampca wrote

    @property
    def key_names(self) -> list[str]:
        return list(self.keys.names) if self.keys else []


@dataclass(frozen=True)
class Partition:
    """One file or array of the input."""

    path: Path
    rows: int
    fingerprint: str | None  # changes when the rows do; None where the format cannot tell

    def check_unchanged(self) -> None:
        """Refuse to mix rows from before and after a rewrite."""
        if self.fingerprint and self.fingerprint != fingerprint(self.path):
            raise Error(f"{self.path} changed during the run. Run again once it is complete.")


def fingerprint(file: Path) -> str:
    with reading(file):
        status = file.stat()
    return f"{status.st_size}:{status.st_mtime_ns}"


class Span(NamedTuple):
    """Rows `start` to `stop` of a partition, which can be read without the others."""

    partition: Partition
    start: int
    stop: int


@dataclass(frozen=True)
class Block:
    """Consecutive rows. Their memory may be reused once the next block is asked for."""

    rows: Array  # (n_samples, n_features) in the stored type and memory order; gaps are NaN
    start: int  # the position of the first row in its partition
    keys: "pa.RecordBatch | None" = None
    tally: Mapping[str, int] = field(default_factory=dict)  # oddities met, for the summary

    def split(self, most: int) -> Iterator[Self]:
        """Yield near-equal views of at most `most` rows."""
        n = len(self.rows)
        parts = -(-n // most)
        for part in range(parts):
            low, high = n * part // parts, n * (part + 1) // parts
            yield replace(
                self,
                rows=self.rows[low:high],
                start=self.start + low,
                keys=None if self.keys is None else self.keys.slice(low, high - low),
                tally={} if part else self.tally,
            )


class Source(Protocol):
    """A samples-by-features matrix that workers can read piecemeal. It pickles without data."""

    @property
    def schema(self) -> Schema: ...

    @property
    def partitions(self) -> Sequence[Partition]: ...

    @property
    def read_bytes(self) -> int:
        """The most memory that one `read` holds at a time."""

    def frugal(self) -> Self:
        """A source of the very same blocks that gives up speed to hold less, if it can."""

    def spans(self, rows: int) -> Iterator[Span]:
        """Cut all partitions, in order, into spans as near to `rows` long as storage allows."""

    def read(self, span: Span, workspace: Workspace, with_keys: bool) -> Iterator[Block]:
        """Yield a span's rows in order; repeated calls give the same blocks."""


def regular_spans(partition: Partition, step: int) -> Iterator[Span]:
    for start in range(0, partition.rows, step):
        yield Span(partition, start, min(start + step, partition.rows))
