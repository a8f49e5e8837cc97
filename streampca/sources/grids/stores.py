"""What a format of labelled arrays must offer."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar, cast

import numpy as np

from streampca.core import clock
from streampca.core.coordinates import Attributes
from streampca.core.workspace import Array, Workspace

T = TypeVar("T")
Index = tuple[int, ...]
Region = tuple[slice, ...]

_READ_BYTES = 4 << 20
JOINED_BYTES = 5 << 20  # of small bands that are read together


class Stored:
    """One array, with its cells as they are stored."""

    dims: tuple[str, ...]  # empty where they have no names
    shape: Index
    dtype: np.dtype  # that `read` gives
    attributes: Mapping[str, Any]
    chunks: Index  # the parts to read whole, and one at a time
    decode_bytes: int = 0  # what `read` holds beside its result
    stream_bytes: int = 0  # what `stream` holds; 0 if it has none
    is_compressed: bool = False
    is_sliceable: bool = False  # any region costs only its own size, so `chunks` are advice

    def values(self, region: Region = ()) -> Array:
        raise NotImplementedError

    def read(self, region: Region, out: Array, workspace: Workspace) -> bool:
        """Copy a region that lies within one chunk. Return whether that chunk was stored."""
        out[...] = self.values(region)
        return True

    def read_each(self, wanted: Iterable[tuple[Region, Array]], workspace: Workspace) -> int:
        """`read` several regions, and return how many of their chunks were not stored."""
        return sum(not self.read(region, out, workspace) for region, out in wanted)

    def stream(self, start: int, blocks: Iterable[Array]) -> Iterator[tuple[Array, bool]]:
        """Fill and yield each block, from one chunk's rows, with whether that chunk was stored."""
        raise NotImplementedError

    def read_run(self, start: int, out: Array, workspace: Workspace) -> bool:
        """Copy whole chunks that follow each other down the first axis, if it has a quick way."""
        return False

    def fingerprint(self, axis: int, start: int, stop: int) -> str:
        """A text that changes with these steps, for a format whose files hold only some."""
        raise NotImplementedError

    def labels(self, region: Region = ()) -> tuple[Array, Attributes]:
        """Read a coordinate as numbers or text, with the attributes that say what they mean."""
        from streampca.sources.grids.packing import Packing, plain_attributes

        values, attributes = np.asarray(self.values(region)), plain_attributes(self.attributes)
        kind = values.dtype.kind
        if kind == "M" or (kind == "O" and values.size and hasattr(values.flat[0], "calendar")):
            values, own = clock.encoded(values)
            return values, attributes | own
        if kind == "m":
            return values.astype("m8[ns]").view(np.int64), attributes | {"units": "nanoseconds"}
        if kind in "OSTU":
            texts = [
                v.decode(errors="replace") if isinstance(v, bytes) else str(v)
                for v in values.ravel().tolist()
            ]
            return np.array(texts, str).reshape(values.shape), attributes
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
        packing = Packing.of(self.attributes, values.dtype)
        # An integer label stays one, though its writer gave it a fill value.
        if packing.is_scaled or (kind == "f" and packing.fills):
            values = packing.unpacked(values)
        return values, attributes


class Group(NamedTuple):
    attributes: Mapping[str, Any]
    members: Iterable[str]


class Store:
    """An open file or group."""

    names: Sequence[str]
    attributes: Mapping[str, Any]
    is_group: bool = True  # a bare array has no labels
    default_fill: float | None = None  # what a float that was never written holds

    def array(self, name: str) -> Stored | None:
        raise NotImplementedError

    def group(self, name: str) -> Group | None:
        return None


@dataclass(frozen=True)
class File:
    """The way to a store, which pickles without its data."""

    path: Path
    fingerprint: str | None
    open: Callable[[], AbstractContextManager[Store]]
    library: str = "hdf5"

    @classmethod
    def held(cls, path: Path, store: Store) -> Self:
        """For a store that need not be opened again."""
        return cls(path, None, already_open(store), "zarr")


def already_open(thing: T) -> Callable[[], AbstractContextManager[T]]:
    return cast(Callable[[], AbstractContextManager[T]], partial(nullcontext, thing))


def grown(chunks: Index, shape: Index, itemsize: int) -> Index:
    """Join small chunks, last axis first, for a library that reads several in one call."""
    sizes = list(chunks)
    for axis in reversed(range(len(sizes))):
        times = max(_READ_BYTES // (math.prod(sizes) * itemsize), 1)
        sizes[axis] *= min(times, max(-(-shape[axis] // sizes[axis]), 1))
    return tuple(sizes)


def within(region: Region, chunks: Index) -> tuple[Index, Region]:
    """The chunk that holds a region, and the region's place in it."""
    index = tuple(part.start // size for part, size in zip(region, chunks, strict=True))
    starts = (number * size for number, size in zip(index, chunks, strict=True))
    return index, tuple(
        slice(p.start - at, p.stop - at) for p, at in zip(region, starts, strict=True)
    )
