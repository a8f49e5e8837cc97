"""Splitting regular rows and reading their plain numbers in one sweep, in half of Arrow's time.

It gives up on a whole piece at the first thing that is unusual, and then Arrow reads that.
"""

import math
from collections.abc import Collection
from fractions import Fraction
from functools import cache

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from streampca.core.native import compiled
from streampca.core.simd import fused, trailing_zeros
from streampca.core.workspace import Array
from streampca.sources.binary import SLACK, copy, count_of, unsigned, wide, words
from streampca.sources.csv.dialect import Dialect
from streampca.sources.csv.pieces import Text

_FEED, _RETURN, _SPACE, _MINUS, _PLUS, _E = b"\n\r -+e"
_MOST_DIGITS, _MOST_EXPONENT = 19, 250
_TENS = np.array([10**n for n in range(_MOST_DIGITS + 1)], np.uint64)
_LONGEST_MARKER = 7


def split(
    piece: Text, dialect: Dialect, markers: Collection[str], numbers: Collection[str]
) -> pa.RecordBatch | None:
    """Return the columns called `numbers` as floats, with NaN for a marker; the others as text."""
    signs = f"{dialect.delimiter}{dialect.numbers.decimal}{dialect.quote or dialect.delimiter}"
    if len(signs.encode()) != 3 or dialect.delimiter == dialect.numbers.decimal:
        return None
    data = _pooled((len(piece) + 1 + SLACK,), np.uint8)
    data[: len(piece)], data[len(piece)], data[-SLACK:] = np.frombuffer(piece, np.uint8), _FEED, 0
    is_number = np.array([name in numbers for name in dialect.names])
    most, count = count_of(data, _FEED), int(is_number.sum())
    if not count or most * len(is_number) > 4 * len(data):
        return None
    values = _pooled((count, most), np.float64)
    spans = _pooled((len(is_number) - count, most, 2), np.int32)
    delimiter, point, quote = signs.encode()
    tables = is_number, _packed(frozenset(markers)), _powers()
    if (n := _split(data, delimiter, point, quote, *tables, values, spans)) <= 0:
        return None
    floats = (_array(pa.float64(), n, column) for column in values)
    texts = (_array(pa.string(), n, *_gathered(data, column[:n])) for column in spans)
    columns = [next(floats if each else texts) for each in is_number.tolist()]
    return pa.record_batch(columns, names=list(dialect.names))


def _pooled(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Arrow's allocator keeps freed pages for the next piece."""
    return np.ndarray(shape, dtype, pa.allocate_buffer(math.prod(shape) * np.dtype(dtype).itemsize))


def _array(kind: pa.DataType, n: int, *parts: Array) -> pa.Array:
    return pa.Array.from_buffers(kind, n, [None, *map(pa.py_buffer, parts)])


@cache
def _packed(markers: frozenset[str]) -> Array:
    """Each short marker's bytes, and a one above them."""
    short = (each for each in map(str.encode, markers) if len(each) <= _LONGEST_MARKER)
    return np.array([int.from_bytes(each + b"\1", "little") for each in short], np.int64)


@cache
def _powers() -> Array:
    """Those of ten, each as a high and a low word."""
    exact = (Fraction(10) ** n for n in range(-_MOST_EXPONENT, _MOST_EXPONENT + 1))
    return np.array([(high := float(each), float(each - Fraction(high))) for each in exact])


@compiled(allocates=False)
def _split(
    data: Array,
    delimiter: int,
    point: int,
    quote: int,
    is_number: Array,
    markers: Array,
    powers: Array,
    values: Array,
    spans: Array,
) -> int:
    """Return the number of rows, or -1."""
    eights, at, row = words(data), 0, 0
    while at < len(data) - SLACK:
        if data[at] in (_FEED, _RETURN):
            at += 1
            continue
        if row == values.shape[1]:
            return -1
        n_numbers, has_number = 0, False
        for column in range(len(is_number)):
            start = at
            if is_number[column]:
                value, at = _number(eights, at, point, powers)
                has_number |= value == value
                if value != value:
                    at = _cell_end(data, start, delimiter, delimiter)
                    if not _is_marker(wide(eights[start]), at - start, markers):
                        return -1
                values[unsigned(n_numbers), unsigned(row)], n_numbers = value, n_numbers + 1
            else:
                is_quoted = data[at] == quote != delimiter
                end = _cell_end(data, at + is_quoted, quote if is_quoted else delimiter, quote)
                if is_quoted and data[end] != quote:
                    return -1
                spans[column - n_numbers, row, 0] = start + is_quoted
                spans[column - n_numbers, row, 1], at = end, end + is_quoted
            after, at = data[unsigned(at)], at + 1
            if not (
                after == delimiter if column + 1 < len(is_number) else after in (_FEED, _RETURN)
            ):
                return -1
        if not has_number:  # It may be a blank row.
            return -1
        row += 1
    return row


@compiled(allocates=False)
def _cell_end(data: Array, at: int, one: int, other: int) -> int:
    while data[unsigned(at)] not in (one, other, wide(_FEED), wide(_RETURN)):
        at += 1
    return at


@compiled(allocates=False)
def _is_marker(word: int, length: int, markers: Array) -> bool:
    top, found = 1 << 8 * min(length, _LONGEST_MARKER), False
    for marker in markers:
        found |= marker == (word & (top - 1) | top)
    return found and length <= _LONGEST_MARKER


@compiled(allocates=False, inline=True)
def _number(eights: Array, at: int, point: int, powers: Array) -> tuple[float, int]:
    """Return the nearest float and where its text ends. NaN if there is none, or it is in doubt."""
    while wide(eights[unsigned(at)]) & 0xFF == _SPACE:
        at += 1
    is_negative = wide(eights[unsigned(at)]) & 0xFF == _MINUS
    start, exponent = at + is_negative, 0
    digits, at = _digits(eights, start, unsigned(0))
    has_digits = at > start
    if wide(eights[unsigned(at)]) & 0xFF == point:
        start = at + 1
        digits, at = _digits(eights, start, digits)
        has_digits, exponent = has_digits or at > start, start - at
    word = wide(eights[unsigned(at)])
    if word & 0xFF | 0x20 == _E:
        sign = word >> 8 & 0xFF
        start = at + 1 + (sign in (_MINUS, _PLUS))
        size, at = _digits(eights, start, unsigned(0))
        has_digits &= 0 < at - start < 5
        exponent += -wide(size) if sign == _MINUS else wide(size)
    if not has_digits or digits >= _TENS[_MOST_DIGITS] or abs(exponent) > _MOST_EXPONENT:
        return np.nan, at
    power = unsigned(exponent + _MOST_EXPONENT)
    return _scaled(digits, powers[power, 0], powers[power, 1]) * (1 - 2 * is_negative), at


@compiled(allocates=False, inline=True)
def _digits(eights: Array, at: int, value: np.uint64) -> tuple[np.uint64, int]:
    """Append a run of digits to a value, eight at a time. Too many leave it at 10¹⁹."""
    while True:
        word = eights[unsigned(at)] ^ unsigned(0x3030303030303030)
        others = (word | (word + unsigned(0x7676767676767676))) & unsigned(0x8080808080808080)
        n = wide(trailing_zeros(others)) >> 3
        # Pairs of digits join, then fours, then all eight.
        word = word << unsigned(32 - 4 * n) << unsigned(32 - 4 * n)
        word = (word * unsigned(10) + (word >> unsigned(8))) & unsigned(0x00FF00FF00FF00FF)
        word = (word * unsigned(100) + (word >> unsigned(16))) & unsigned(0x0000FFFF0000FFFF)
        word = (word * unsigned(10_000) + (word >> unsigned(32))) & unsigned(0xFFFFFFFF)
        fits = value < _TENS[unsigned(_MOST_DIGITS - n)]
        value, at = value * _TENS[unsigned(n)] + word if fits else _TENS[_MOST_DIGITS], at + n
        if n < 8:
            return value, at


@compiled(allocates=False, inline=True)
def _scaled(digits: np.uint64, high: float, low: float) -> float:
    """Round digits·(high + low), which is known to 100 bits. NaN if that is too near a tie."""
    top, bottom = wide(digits >> unsigned(11)) * 2048.0, wide(digits & unsigned(2047)) * 1.0
    first = top + bottom
    second = (top - first) + bottom
    product = first * high
    rest = fused(first, high, -product) + (first * low + second * high)
    below, above = product + (rest - product * 2.0**-90), product + (rest + product * 2.0**-90)
    return below if below == above else np.nan


@compiled()
def _gathered(data: Array, spans: Array) -> tuple[Array, Array]:
    """Return some cells as Arrow's offsets and bytes."""
    offsets = np.zeros(len(spans) + 1, np.int32)
    for i in range(len(spans)):
        offsets[i + 1] = offsets[i] + spans[i, 1] - spans[i, 0]
    letters = np.empty(offsets[-1], np.uint8)
    for i in range(len(spans)):
        copy(data[spans[i, 0] :], letters[offsets[i] : offsets[i + 1]])
    return offsets, letters
