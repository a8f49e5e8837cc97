"""Snappy, and Parquet's runs of small numbers, decoded without the GIL into a caller's buffer.

Nothing in the input is trusted. Every buffer has `SLACK` spare bytes, for eight-byte moves.
"""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from streampca.core.native import compiled
from streampca.core.workspace import Array
from streampca.sources.parquet.thrift import varint, wide

SLACK = 32
_U = np.uint64  # Unsigned indexes spare the checks that stop vectorizing.


@compiled()
def words(data: Array) -> Array:
    """The eight bytes that begin at each byte."""
    return as_strided(data[:8].view(np.uint64), (len(data) - 7,), (1,))


@compiled()
def copy(source: Array, target: Array) -> None:
    for i in range(len(target)):
        target[_U(i)] = source[_U(i)]


@compiled()
def unsnap(data: Array, at: int, end: int, out: Array, done: int, last: int) -> bool:
    """Decompress data[at:end], and return whether that filled exactly out[done:last]."""
    size, at = varint(data, at, end)
    if size != last - done:
        return False
    given, made, first = words(data), words(out), done
    while at < end:
        word = wide(given[_U(at)])
        kind, size, offset = word & 3, (word >> 2 & 63) + 1, 0
        extra = max(size - 60, 0) if kind == 0 else 1 << (kind - 1)
        number = word >> 8 & ((1 << 8 * extra) - 1)
        at += 1 + extra
        if kind == 0:
            size = number + 1 if extra else size
        elif kind == 1:
            size, offset = (word >> 2 & 7) + 4, (word & 0xE0) << 3 | number
        else:
            offset = number
        if done + size > last or (at + size > end if kind == 0 else not 0 < offset <= done - first):
            return False
        if kind == 0:
            if size <= 16:
                made[_U(done)], made[_U(done + 8)] = given[_U(at)], given[_U(at + 8)]
            else:
                copy(data[at : at + size], out[done : done + size])
            at += size
        elif offset >= 8:
            for i in range(done, done + size, 8):
                made[_U(i)] = made[_U(i - offset)]
        else:
            for i in range(done, done + size):
                out[_U(i)] = out[_U(i - offset)]
        done += size
    return at == end and done == last


@compiled()
def unpack(data: Array, at: int, end: int, bits: int, out: Array) -> bool:
    """Fill `out` from runs that either repeat one number or pack many, in so many `bits` each."""
    given, mask, done = words(data), _U((1 << bits) - 1), 0
    while done < len(out):
        head, at = varint(data, at, end)
        if not 1 < head < 1 << 32:
            return False
        n = min(8 * (head >> 1) if head & 1 else head >> 1, len(out) - done)
        run = out[done : done + n]
        if at + ((n if head & 1 else 1) * bits + 7) // 8 > end:
            return False
        if not head & 1:
            run[:] = given[at] & mask
            at += (bits + 7) // 8
        else:
            if bits == 16:
                copy(data[at : at + 2 * n].view(np.uint16), run)
            else:
                for i in range(n):
                    bit = _U(8 * at + i * bits)
                    run[_U(i)] = given[bit >> _U(3)] >> (bit & _U(7)) & mask
            at += (head >> 1) * bits
        done += n
    return True
