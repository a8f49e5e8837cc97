"""Reading local files from compiled code. Each call from Python would hand over the GIL twice."""

import os
from collections.abc import Sequence

import numba
import numpy as np

from streampca.core.native import compiled
from streampca.core.workspace import Array

_types, _extern = numba.types, numba.types.ExternalFunction
_open = _extern("open", _types.intc(_types.voidptr, _types.intc))
_close = _extern("close", _types.intc(_types.intc))
pread = _extern("pread", _types.intp(_types.intc, _types.voidptr, _types.intp, _types.int64))


def read_all(paths: Sequence[str], buffer: Array) -> int | None:
    """Put some files end to end, and return their size. None if one is empty, or any fails."""
    names = np.frombuffer(bytearray(os.fsencode("\0".join(paths) + "\0")), np.uint8)
    size = _read_all(names, os.O_RDONLY | os.O_CLOEXEC, buffer)
    return size if 0 < size < len(buffer) else None


@compiled()
def _read_all(names: Array, flags: int, buffer: Array) -> int:
    start = filled = 0
    for end in range(len(names)):
        if names[end]:
            continue
        file, size = _open(names[start:].ctypes, np.intc(flags)), 0
        if file < 0:
            return 0
        while True:
            count = pread(file, buffer[filled:].ctypes, len(buffer) - filled, size)
            if count <= 0:
                break
            size, filled = size + count, filled + count
        _close(file)
        if count < 0 or not size:
            return 0
        start = end + 1
    return filled
