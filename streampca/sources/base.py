"""What every source offers: a schema, partitions, and their rows as a stream of blocks."""

import json
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from streampca.core.coordinates import Attributes, Coordinate
from streampca.core.model import Recipe
from streampca.core.schema import Features
from streampca.core.workspace import Array, Workspace
from streampca.errors import Error, reading
from streampca.settings import Job, Reading, overlaid
from streampca.storage import locations

if TYPE_CHECKING:
    import pyarrow as pa


ATTRIBUTES = b"streampca.attributes"  # in the metadata of a label's field

Scratch = Callable[[], str | None]  # gives a folder, which it may first have to make


class AbsentFeatures(Error):
    """A table lacks columns that a model needs. `lists` are the list columns that it has."""

    def __init__(self, message: str, lists: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.lists = lists


@dataclass(frozen=True)
class Request:
    """What a source is asked for: a job's input, or else the features of a fitted model."""

    job: Job
    fitted: Recipe | None = None
    fitting: bool = False  # with `fitted`: the rows are to be added to that model

    @cached_property
    def reading(self) -> Reading:
        """The model's settings, except where the job has its own."""
        return overlaid(self.fitted.reading if self.fitted else Reading(), self.job.input)

    @property
    def center_by(self) -> str | None:
        return (self.fitted.pca if self.fitted else self.job.pca).center_by

    @property
    def row_weights(self) -> str | None:
        return self.job.input.row_weights if self.fitting or not self.fitted else None

    def steering(self, names: Sequence[str], selects: bool = True) -> dict[str, str]:
        """The columns that select, weigh or group rows, by the setting that names each."""
        used = dict.fromkeys(self.job.input.select if selects else (), "input.select")
        if self.row_weights:
            used[self.row_weights] = "input.row_weights"
        if self.center_by:
            used[group_column(self.center_by, names)] = "pca.center_by"
        return used


def group_column(center_by: str, names: Sequence[str]) -> str:
    """`time.month` is a part of the column `time`, unless a column has that very name."""
    return center_by if center_by in names else center_by.rpartition(".")[0] or center_by


@dataclass(frozen=True)
class Samples:
    """The dimensions that the rows lie along. Only the first grows with the input."""

    dims: tuple[str, ...] = ("sample",)
    inner: tuple[int, ...] = ()  # the sizes of the others
    coordinates: Mapping[str, Coordinate] = field(default_factory=dict)  # along those alone
    spanning: tuple[str, ...] = ()  # the labels that lie along the first and others


def attributes_of(label: "pa.Field") -> Attributes:
    """What a coordinate's numbers mean: its units, and for times its calendar."""
    attributes: Attributes = json.loads((label.metadata or {}).get(ATTRIBUTES, "{}"))
    return attributes


@dataclass(frozen=True)
class Schema:
    features: Features
    dtype: np.dtype  # of results: float32 or float64
    labels: "pa.Schema | None" = None  # columns that can be read beside the features
    keys: tuple[str, ...] = ()  # the labels that are copied to the output
    samples: Samples = Samples()
    left_out: tuple[str, ...] = ()  # columns that are neither features nor labels
    model_ids: frozenset[str] = frozenset()  # the models behind data that streampca wrote
    unselected: int = 0  # rows that the source itself leaves out
    repeats: tuple[tuple[Path, Path], ...] = ()  # files that begin at the same time
    empty: tuple[Path, ...] = ()  # files without rows that are no partitions

    @property
    def label_names(self) -> list[str]:
        return list(self.labels.names) if self.labels else []

    def stored_names(self, labels: Sequence[str]) -> list[str]:
        """The table's columns that hold the features and these labels."""
        return list(dict.fromkeys([*(str(c.name) for c in self.features.columns), *labels]))

    def of_labels(self, names: Sequence[str]) -> "pa.Schema | None":
        if not names or not self.labels:
            return None
        if list(names) == self.labels.names:
            return self.labels
        import pyarrow as pa

        return pa.schema(map(self.labels.field, names))


@dataclass(frozen=True)
class Partition:
    """One file or array of the input."""

    path: Path
    rows: int  # an estimate, unless the source is `counted`
    fingerprint: str | None  # changes when the rows do; None where the format cannot tell
    value: Any = field(default=None, kw_only=True)  # of the SQL column that partitions

    @property
    def name(self) -> str:
        return str(self.path)

    @property
    def gate_name(self) -> str:
        """To the gates, the files in a key=value folder are one, and any other file is its own."""
        folder = self.path.parent
        return str(folder) if "=" in folder.name else self.name

    @property
    def kind(self) -> Hashable:
        """Only partitions of one kind are joined."""
        return locations.is_remote(self.path)

    def check_unchanged(self) -> None:
        check_unchanged(self.path, self.fingerprint)


def check_unchanged(file: Path, earlier: str | None) -> None:
    """Refuse to mix rows from before and after a rewrite."""
    if earlier and earlier != fingerprint(file):
        raise Error(f"{file} changed during the run. Run again once it is complete.")


def fingerprint(file: Path) -> str:
    with reading(file):
        return locations.fingerprint(file)


class Span(NamedTuple):
    """A stretch of a partition that can be read without the rest."""

    partition: Partition
    start: int  # in rows, or in bytes for text
    stop: int
    rows: int  # an estimate, unless the source is `counted`


@dataclass(frozen=True)
class Block:
    """Consecutive rows. Their memory may be reused once the next block is asked for."""

    rows: Any  # `Sparse`, or an array in the stored type and memory order; gaps are NaN
    labels: "pa.RecordBatch | None" = None
    tally: Mapping[str, int] = field(default_factory=dict)  # oddities met, for the summary

    def split(self, most: int) -> Iterator[Self]:
        """Yield near-equal views of at most `most` rows."""
        n = len(self.rows)
        if (parts := -(-n // most)) == 1:
            yield self
            return
        for part in range(parts):
            low, high = n * part // parts, n * (part + 1) // parts
            yield replace(
                self,
                rows=self.rows[low:high],
                labels=None if self.labels is None else self.labels.slice(low, high - low),
            )


@dataclass(frozen=True)
class Source:
    """A samples-by-features matrix that workers can read piecemeal."""

    schema: Schema
    partitions: Sequence[Partition]

    counted: ClassVar[bool] = True  # its lengths are known without reading it
    portable: ClassVar[bool] = True  # it pickles without its data, for other processes
    slow: ClassVar[bool] = False  # a second pass should use `spooling`
    selects: ClassVar[bool] = False  # it has applied `input.select`, and counts what is left
    plain_labels: ClassVar[bool] = False  # it makes its labels without loading pandas

    @property
    def libraries(self) -> set[str]:
        """Which of the libraries that not every job needs it loads."""
        return set()

    @property
    def converts(self) -> bool:
        """Whether its blocks may have another type than the schema's."""
        return True

    @property
    def row_cells(self) -> int:
        """The cells stored for each row: fewer than the features only if its blocks are sparse."""
        return len(self.schema.features)

    @property
    def rows(self) -> int:
        """An estimate, unless the source is `counted`."""
        return sum(partition.rows for partition in self.partitions)

    @property
    def read_bytes(self) -> int:
        """The most memory that one `read` holds at a time."""
        raise NotImplementedError

    @property
    def joined_rows(self) -> int:
        """If `read` takes `Joined` partitions, the most rows that one may have."""
        return 0

    @property
    def reads_together(self) -> bool:
        """Whether it reads joined files in compiled code, and not one by one."""
        return False

    def spans(self, rows: int) -> Iterator[Span]:
        """Cut all partitions, in order, into spans as near to `rows` long as storage allows."""
        for partition in self.partitions:
            yield from regular_spans(partition, rows)

    def read(self, span: Span, workspace: Workspace, labels: Sequence[str]) -> Iterator[Block]:
        """Yield a span's rows in order; repeated calls give the same blocks.

        A `BadRow` raised here counts from the first row of the block that it interrupts.
        """
        raise NotImplementedError

    def place(self, span: Span, row: int) -> str:
        """Say where a user can find a span's row."""
        return f"row {span.start + row:,} (counting from 0) of {span.partition.path}"

    def unmasked_span(self) -> Span | None:
        """Its first rows, if it has yet to drop the features that are always missing."""
        return None

    def keeping(self, seen: Array) -> Self:
        """A source of only the features that were `seen`."""
        raise NotImplementedError

    def files(self) -> dict[Path, str | None] | None:
        """The files and folders that hold its rows, with any fingerprints. None if it has none."""
        return {each.path: each.fingerprint for each in self.partitions} if self.portable else None

    def prepared(self, often: bool, scratch: Scratch) -> Self:
        """Do what must come before any read, such as transposing. The rows may be read `often`."""
        return self

    def in_periods(self, request: Request) -> Self:
        """The same rows, in partitions whose fingerprints show which are new."""
        return self

    def close(self) -> None:
        """Let go of a database."""

    def frugal(self) -> Self:
        """A source of the very same blocks that gives up speed to hold less, if it can."""
        return self

    def spooling(self, folder: Path) -> Self:
        """A source of the very same blocks that keeps them in `folder` once they are parsed."""
        raise NotImplementedError


def regular_spans(partition: Partition, step: int) -> Iterator[Span]:
    for start in range(0, partition.rows, step):
        rows = min(step, partition.rows - start)
        yield Span(partition, start, start + rows, rows)
