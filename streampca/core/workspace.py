"""Reused buffers: a fresh large allocation costs as much as the arithmetic done in it."""

import math
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
T = TypeVar("T")

_CACHE_LINE = 64


class Workspace:
    """Named scratch arrays for one task at a time."""

    def __init__(self) -> None:
        self._buffers: dict[str, Array] = {}
        self._latest: dict[Hashable, object] = {}

    def array(
        self, name: str, shape: tuple[int, ...], dtype: DTypeLike, by_column: bool = False
    ) -> Array:
        """Return an uninitialized array, valid until the next request for the same name."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if name not in self._buffers or len(self._buffers[name]) < size:
            self._buffers.pop(name, None)
            spare = np.empty(size + _CACHE_LINE, np.uint8)
            # Aligned loads are faster, and make BLAS round alike in every workspace.
            self._buffers[name] = spare[-spare.ctypes.data % _CACHE_LINE :][:size]
        flat = self._buffers[name][:size].view(dtype)
        return flat.reshape(shape, order="F" if by_column else "C")

    def remembered(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return what `make` gave for this key. Only the latest is kept."""
        if key not in self._latest:
            self._latest.clear()
            self._latest[key] = make()
        return cast(T, self._latest[key])
