"""Reused buffers: a fresh large allocation costs as much as the arithmetic done in it."""

import ctypes
import math
import mmap
import sys
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
T = TypeVar("T")

_CACHE_LINE = 64
_MAPPED_BYTES = 2 << 20


class Workspace:
    """Named scratch arrays for one task at a time."""

    def __init__(self) -> None:
        self._buffers: dict[str, Array] = {}
        self._views: dict[str, tuple[object, Array]] = {}
        self._latest: dict[Hashable, object] = {}
        self.hints: dict[str, float] = {}  # from earlier tasks of a pass, which change no result

    def array(
        self, name: str, shape: tuple[int, ...], dtype: DTypeLike, by_column: bool = False
    ) -> Array:
        """Return an uninitialized array, valid until the next request for the same name."""
        if (last := self._views.get(name)) and last[0] == (shape, dtype, by_column):
            return last[1].view()  # Of its own, since callers change flags.
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if name not in self._buffers or len(self._buffers[name]) < size:
            last = None
            self.release(name)
            self._buffers[name] = allocated(size)
        flat = self._buffers[name][:size].view(dtype)
        shaped = flat.reshape(shape, order="F" if by_column else "C")
        self._views[name] = (shape, dtype, by_column), shaped
        return shaped.view()

    def release(self, name: str) -> None:
        self._buffers.pop(name, None)
        self._views.pop(name, None)

    def remembered(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return what `make` gave for this key. Only the latest is kept."""
        if key not in self._latest:
            self._latest.clear()
            self._latest[key] = make()
        return cast(T, self._latest[key])


def release_freed() -> None:
    """Have glibc give back what is free, so that one stage's memory does not add to the next's."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def allocated(size: int) -> Array:
    """Return uninitialized bytes. Aligned loads are faster, and make BLAS always round alike."""
    if size < _MAPPED_BYTES:
        spare = np.empty(size + _CACHE_LINE, np.uint8)
        return spare[-spare.ctypes.data % _CACHE_LINE :][:size]
    # The C library would keep a freed buffer for its thread, beyond the end of its stage.
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    if sys.platform == "linux":
        with suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8)
