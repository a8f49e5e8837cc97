"""Compiled code's view of bytes. Every buffer has `SLACK` spare ones, for eight-byte moves."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided

from streampca.core.native import compiled
from streampca.core.workspace import Array

SLACK = 32
wide = cast(Callable[[Any], int], np.int64)  # Compiled, `int` would leave a byte a byte.
unsigned = np.uint64  # As an index, it spares the checks that stop vectorizing.


@compiled()
def words(data: Array) -> Array:
    """The eight bytes that begin at each byte."""
    return as_strided(data[:8].view(np.uint64), (len(data) - 7,), (1,))


@compiled(allocates=False)
def copy(source: Array, target: Array) -> None:
    for i in range(len(target)):
        target[unsigned(i)] = source[unsigned(i)]


@compiled(allocates=False)
def count_of(data: Array, byte: int) -> int:
    count, wanted = np.int32(0), np.uint8(byte)
    for i in range(len(data)):
        count = np.int32(count + np.int32(data[unsigned(i)] == wanted))
    return int(count)
