"""What a row is made of: the columns that supply its features."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Self

import numpy as np

from streampca.core.workspace import Array
from streampca.errors import Error, listing


@dataclass(frozen=True)
class Column:
    """A scalar, a list or a sub-array in each row. An array's cells have no column name."""

    name: str | None
    shape: tuple[int, ...] = ()

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        name = "an array" if self.name is None else self.name
        return f"{name} ({' × '.join(map(str, self.shape))})" if self.shape else name


@dataclass(frozen=True)
class Features:
    """The columns of a row, in order. Each cell of each column is one feature."""

    columns: tuple[Column, ...]

    @classmethod
    def unnamed(cls, shape: tuple[int, ...]) -> Self:
        return cls((Column(None, shape),))

    @cached_property
    def starts(self) -> list[int]:
        """Each column's first feature, and then the number of features."""
        return [0, *accumulate(column.width for column in self.columns)]

    @property
    def variable_starts(self) -> list[int]:
        """As `starts`, for the things that `standardize: variable` makes alike."""
        return self.starts

    @property
    def weights(self) -> Array | None:
        return None

    @property
    def named(self) -> bool:
        return self.columns[0].name is not None

    def __len__(self) -> int:
        return self.starts[-1]

    @property
    def parts(self) -> list[str]:
        """The columns, as people read them."""
        return [str(column) for column in self.columns]

    def __str__(self) -> str:
        return listing(self.parts)

    def name(self, feature: int) -> str:
        """Name one feature: `age`, `embedding[7]`, or `x7` in an array."""
        index = bisect_right(self.starts, feature) - 1
        column, cell = self.columns[index], feature - self.starts[index]
        if column.name is None:
            return f"x{cell}"
        return f"{column.name}[{cell}]" if column.shape else column.name

    def names(self) -> list[str]:
        return [self.name(feature) for feature in range(len(self))]

    def order_in(self, other: "Features", subject: str) -> Array:
        """Find each of these features in `other`: by name, or by position if either has none."""
        if self.named and other.named:
            starts = dict(zip(other.columns, other.starts, strict=False))
            absent = [column for column in self.columns if column not in starts]
            if not absent and len(self) == len(other):
                return np.concatenate([starts[c] + np.arange(c.width) for c in self.columns])
            extra = [column for column in other.columns if column not in self.columns]
            difference = f"lacks {listing(absent)}" if absent else f"also has {listing(extra)}"
        else:
            # Two grids of one size but different shapes hold different things.
            grids = {c.shape for c in self.columns + other.columns if len(c.shape) > 1}
            if len(self) == len(other) and len(grids) < 2:
                return np.arange(len(self))
            difference = f"has {len(other):,} features: {other}"
        raise Error(
            f"{subject} {difference}, but the model was fitted on {len(self):,} features: {self}. "
            "Give it the same features, or fit a new model."
        )


def result_dtype(*dtypes: np.dtype) -> np.dtype:
    """Float32 when every feature is float32 or float16, else float64."""
    narrow = all(dtype.kind == "f" and dtype.itemsize <= 4 for dtype in dtypes)
    return np.dtype(np.float32 if narrow else np.float64)
