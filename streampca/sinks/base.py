"""What every sink offers: workers write their own rows into a staged result."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from streampca.core.causes import Causes
from streampca.core.coordinates import Attributes, Coordinate
from streampca.core.schema import Column
from streampca.core.workspace import Array, Workspace
from streampca.errors import Error
from streampca.sources.base import Samples
from streampca.storage.locations import created

if TYPE_CHECKING:
    import pyarrow as pa

    from streampca.sinks.causes import CauseColumns


@dataclass(frozen=True)
class Variable:
    """One result for each row: a number, or an array of them."""

    name: str
    dtype: np.dtype
    columns: tuple[Column, ...]  # how a table shows it
    dims: tuple[str, ...] = ()  # how an array shows it, with the fields below
    shape: tuple[int, ...] = ()
    coordinates: tuple[Coordinate, ...] = ()
    attributes: Attributes = field(default_factory=dict)

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Layout:
    """Everything about an output except its values."""

    variables: tuple[Variable, ...]  # the main one first
    keys: "pa.Schema | None"
    samples: Samples
    edges: tuple[int, ...]  # the first row of each part, and then the number of rows;
    # estimates, unless the sink `needs_counts`
    model_id: str
    nullable: bool = False  # a row of NaN stands for one that was not scored
    causes: "CauseColumns | None" = None  # they follow the variables
    partition_by: str | None = None  # partitions are replaced singly, so each row names its model

    @property
    def rows(self) -> int:
        return self.edges[-1]

    @property
    def longest_part(self) -> int:
        return max((stop - start for start, stop in pairwise(self.edges)), default=0)


class Results(NamedTuple):
    """Consecutive output rows. Their memory may be reused once the next are asked for."""

    values: Sequence[Array]  # one for each variable
    keys: "pa.RecordBatch | None"
    causes: Causes | None = None


@dataclass(frozen=True)
class Sink:
    """A format. Its methods are called in the order in which they stand here.

    Parts may be written at once, from different machines, and more than once. A resumed run
    skips `prepare` and repeats what follows, so that must destroy no part. What is left beside
    `path` is cleared away afterwards.
    """

    path: Path  # where to write
    target: Path  # where that will be published
    layout: Layout
    holds_keys: ClassVar[bool] = True
    holds_grids: ClassVar[bool] = False
    needs_counts: ClassVar[bool] = False

    @staticmethod
    def is_ours(path: Path) -> bool:
        """Whether all that is at `path` was written by this sink."""
        raise NotImplementedError

    def created(
        self, path: Path, opener: Callable[..., Any] = open
    ) -> AbstractContextManager[IO[bytes]]:
        """Write one of a part's files, which appears only once it is whole."""
        return created(path, self.path.parent, opener=opener)

    def check(self) -> None:
        """Refuse a layout that the format cannot hold."""

    def prepare(self) -> None:
        raise NotImplementedError

    def write(self, part: int, results: Iterable[Results], workspace: Workspace) -> None:
        raise NotImplementedError

    def joins(self) -> Sequence[Callable[[], None]]:
        """Work for the workers that had to wait until every part was written."""
        return ()

    def finish(self) -> None:
        raise NotImplementedError


def refuse_collisions(keys: Iterable[str], taken: Iterable[str | None]) -> None:
    if shared := sorted(set(keys).intersection(taken)):
        raise Error(
            f"The key {shared[0]!r} collides with an output column of that name. "
            "Rename it, or leave it out with input.exclude or input.keys."
        )
