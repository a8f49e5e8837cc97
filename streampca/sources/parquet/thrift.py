"""Picking numbers out of Thrift's compact encoding, in which Parquet describes itself."""

import numpy as np

from streampca.core.native import compiled
from streampca.core.workspace import Array
from streampca.sources.binary import wide

ABSENT = np.iinfo(np.int64).min
END = -1  # As the last of the wanted fields, it gives the place where their struct ends.
_TRUE, _FALSE, _BYTE, _LONG, _DOUBLE, _BINARY, _LIST, _SET, _STRUCT = 1, 2, 3, 6, 7, 8, 9, 10, 12
_DEEPEST, _BASE = 12, 32


def path(*ids: int) -> int:
    """Name a field by its id and those of the structs around it. Lists add nothing."""
    return sum(each * _BASE**depth for depth, each in enumerate(reversed(ids)))


def list_header(count: int, long: bool = False) -> bytes:
    """What begins a list of so many structs."""
    if count < 15 and not long:
        return bytes([count << 4 | _STRUCT])
    shifts = range(0, max(count.bit_length(), 1), 7)
    return bytes(
        [0xF0 | _STRUCT, *(count >> s & 0x7F | 0x80 * (count >> s > 0x7F) for s in shifts)]
    )


@compiled(allocates=False, inline=True)
def varint(data: Array, at: int, end: int) -> tuple[int, int]:
    """Return an unsigned number and where it ends: beyond `end` if it is cut short."""
    value = 0
    for shift in range(0, 64, 7):
        if at >= end:
            break
        byte, at = wide(data[at]), at + 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    return 0, end + 1


@compiled()
def fill(data: Array, at: int, end: int, each: int, wanted: Array, table: Array) -> tuple[int, int]:
    """Walk one struct, and give each struct at the path `each` a row of its `wanted` fields.

    A field that is no number gives the place where it begins. Returns the number of rows, which
    may be more than the table holds, and where the struct ends; or -1 for both.
    """
    # For each open struct or list: its path, its last field or its items left, and their kind.
    stack = np.empty((_DEEPEST, 3), np.int64)
    depth, rows, name, kind = -1, 0, 0, _STRUCT
    while at <= end and depth < _DEEPEST - 1:
        value = at
        if kind == _STRUCT:
            depth += 1
            stack[depth, 0], stack[depth, 1], stack[depth, 2] = name, 0, 0
            if name == each:
                rows += 1
                if rows <= len(table):
                    for column in range(len(wanted)):
                        table[rows - 1, column] = ABSENT
        elif kind in (_LIST, _SET) and at < end:
            head, at = wide(data[at]), at + 1
            count, at = varint(data, at, end) if head >> 4 == 15 else (head >> 4, at)
            depth += 1
            # In a list, a truth value takes a byte.
            kind = max(head & 15, _BYTE)
            stack[depth, 0], stack[depth, 1], stack[depth, 2] = name, count, kind
        elif kind <= _FALSE:
            value = int(kind == _TRUE)
        elif kind in (_BYTE, _DOUBLE):
            at += 1 if kind == _BYTE else 8
        elif kind <= _LONG:
            value, at = varint(data, at, end)
            value = (value >> 1) ^ -(value & 1)
        elif kind == _BINARY:
            size, at = varint(data, at, end)
            at += size if 0 <= size <= end else end + 1
        else:
            break
        if 0 < rows <= len(table):
            for column in range(len(wanted)):
                if wanted[column] == name and table[rows - 1, column] == ABSENT:
                    table[rows - 1, column] = value

        kind = 0
        while not kind and depth >= 0 and at < end:
            if stack[depth, 2] and stack[depth, 1] > 0:
                name, kind = stack[depth, 0], stack[depth, 2]
                stack[depth, 1] -= 1
            elif stack[depth, 2] or not data[at]:
                if not stack[depth, 2]:
                    at += 1
                    if stack[depth, 0] == each and wanted[-1] == END and rows <= len(table):
                        table[rows - 1, -1] = at
                depth -= 1
            else:
                head, at = wide(data[at]), at + 1
                field, kind = stack[depth, 1] + (head >> 4), head & 15
                if head < 16:
                    field, at = varint(data, at, end)
                    field >>= 1
                stack[depth, 1] = field
                name = stack[depth, 0] * _BASE + (field if 0 < field < _BASE else _BASE - 1)
        if depth < 0:
            return rows, at
        if not kind:
            break
    return -1, -1
