"""Reused buffers: a fresh large allocation costs as much as the arithmetic done in it."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

_CACHE_LINE = 64


class Workspace:
    """Named scratch arrays for one task at a time."""

    def __init__(self) -> None:
        self._buffers: dict[str, Array] = {}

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

    def clear(self) -> None:
        """Give the memory back."""
        self._buffers.clear()
