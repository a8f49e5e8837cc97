"""Snappy, and Parquet's runs of small numbers, decoded without the GIL into a caller's buffer.

Nothing in the input is trusted.
"""

from streampca.core.native import compiled
from streampca.core.simd import unpack_eight
from streampca.core.workspace import Array
from streampca.sources.binary import copy, unsigned, wide, words
from streampca.sources.parquet.thrift import varint


@compiled(allocates=False)
def unsnap(data: Array, at: int, end: int, out: Array, done: int, last: int) -> bool:
    """Decompress data[at:end], and return whether that filled exactly out[done:last]."""
    size, at = varint(data, at, end)
    if size != last - done:
        return False
    given, made, first = words(data), words(out), done
    while at < end:
        word = wide(given[unsigned(at)])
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
                made[unsigned(done)], made[unsigned(done + 8)] = (
                    given[unsigned(at)],
                    given[unsigned(at + 8)],
                )
            else:
                copy(data[at : at + size], out[done : done + size])
            at += size
        elif offset >= 8:
            for i in range(done, done + size, 8):
                made[unsigned(i)] = made[unsigned(i - offset)]
        else:
            for i in range(done, done + size):
                out[unsigned(i)] = out[unsigned(i - offset)]
        done += size
    return at == end and done == last


@compiled(allocates=False)
def unpack(data: Array, at: int, end: int, bits: int, out: Array) -> bool:
    """Fill `out` from runs that either repeat one number or pack many, in so many `bits` each."""
    given, mask, done = words(data), unsigned((1 << bits) - 1), 0
    while done < len(out):
        head, at = varint(data, at, end)
        if not 1 < head < 1 << 32:
            return False
        n = min(8 * (head >> 1) if head & 1 else head >> 1, len(out) - done)
        run = out[done : done + n]
        if at + ((n if head & 1 else 1) * bits + 7) // 8 > end:
            return False
        if not head & 1:
            value = given[at] & mask
            for i in range(n):
                run[i] = value
            at += (bits + 7) // 8
        else:
            quick = n & -8 if bits <= 28 else 0
            for i in range(0, quick, 8):  # Eight numbers take `bits` bytes.
                unpack_eight(data, at + (i >> 3) * bits, bits, run, i)
            for i in range(quick, n):
                bit = unsigned(8 * at + i * bits)
                run[unsigned(i)] = given[bit >> unsigned(3)] >> (bit & unsigned(7)) & mask
            at += (head >> 1) * bits
        done += n
    return True
