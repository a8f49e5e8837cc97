"""Kernels that find a file's pages, and decode plain numbers from them.

They answer False to whatever is unusual or damaged, and then Arrow has the last word.
"""

from typing import NamedTuple, Self

import numpy as np

from streampca.core.native import compiled
from streampca.core.workspace import Array
from streampca.sources.binary import SLACK, copy, count_of, unsigned, wide
from streampca.sources.parquet import thrift
from streampca.sources.parquet.codecs import unpack, unsnap
from streampca.sources.parquet.thrift import ABSENT, path
from streampca.storage.system_calls import pread

# The columns of a table of column chunks. FIRST and COUNT count values, from a run's first row.
START, STORED, FIRST, COUNT, CODEC, COLUMN, TYPE, DEFINED, WIDTH = range(9)
# A table of pages has those, and these. The first LEVELS bytes of a page are never compressed.
# INFLATED is where the rest of one in zstd has been decompressed.
SIZE, CHUNK, ENCODING, CHECKSUM, LEVELS, REPEATS, INFLATED = range(9, 16)
FIELDS = 16

UNCOMPRESSED, SNAPPY, ZSTD = 0, 1, 6
INT32, INT64, FLOAT, DOUBLE = 1, 2, 4, 5
PLAIN, RUNS, INDEXED, SPLIT, DICTIONARY = 0, 3, 8, 9, -1  # The last marks the dictionary itself.
_OLD_INDEXED, _DATA, _DICTIONARY, _DATA_V2 = 2, 0, 2, 3
_HEADER = np.array(
    [
        *(path(field) for field in (1, 2, 3, 4)),
        *(path(5, field) for field in (1, 2, 3, 4)),
        *(path(7, field) for field in (1, 2)),
        *(path(8, field) for field in (1, 4, 5, 6, 7)),
    ]
)
_LONGEST_HEADER, WINDOW, _LARGEST_PAGE = 512, 1 << 15, 1 << 28
_STRETCH = 64  # of values: most have no null


class Bytes(NamedTuple):
    """What the kernels read from."""

    file: int
    buffer: Array
    window: Array  # the stretch of the file that the buffer holds, so that small pages share a read

    @classmethod
    def held(cls, content: Array) -> Self:
        """Bytes that are all in memory, before `SLACK` spare ones."""
        return cls(-1, content, np.array([0, len(content) - SLACK]))


@compiled(allocates=False)
def _fetch(file: int, buffer: Array, window: Array, start: int, size: int, ahead: int) -> int:
    """Have some bytes of a file in the buffer, and return where; or -1 if the file lacks them."""
    if not window[0] <= start <= window[1] - size:
        count = pread(np.intc(file), buffer.ctypes, max(size, ahead), start)
        window[0], window[1] = start, start + count
    return start - window[0] if start + size <= window[1] else -1


def find(given: Bytes, chunks: Array) -> Array:
    """Return the table of these chunks' pages, or an empty one."""
    count = 3 * len(chunks) + int(chunks[:, STORED].sum() >> 15) + 64
    while True:
        pages, header = np.empty((count, FIELDS), np.int64), np.empty((1, len(_HEADER)), np.int64)
        if (count := _find(*given, chunks, pages, _HEADER, header)) <= len(pages):
            return pages[:count]


@compiled(allocates=False)
def _find(
    file: int,
    buffer: Array,
    window: Array,
    chunks: Array,
    pages: Array,
    wanted: Array,
    header: Array,
) -> int:
    """Return the number of pages, which may be more than the table holds."""
    count = 0
    for number in range(len(chunks)):
        chunk = chunks[number]
        place, end, done = chunk[START], chunk[START] + chunk[STORED], 0
        while done < chunk[COUNT]:
            size = min(_LONGEST_HEADER, end - place)
            at = _fetch(file, buffer, window, place, size, WINDOW * (chunk[STORED] < WINDOW))
            if size <= 0 or at < 0:
                return 0
            after = thrift.fill(buffer, at, at + size, wide(0), wanted, header)[1]
            page = pages[min(count, len(pages) - 1)]
            copy(chunk, page[:SIZE])
            page[START], page[FIRST], page[CHUNK] = place + after - at, chunk[FIRST] + done, number
            if after < 0 or not _describe(header[0], page) or page[START] + page[STORED] > end:
                return 0
            done += page[COUNT] * (page[ENCODING] != DICTIONARY)
            place, count = page[START] + page[STORED], count + 1
        if done != chunk[COUNT]:
            return 0
    return count


@compiled(allocates=False)
def _describe(header: Array, page: Array) -> bool:
    page[SIZE], page[STORED], page[CHECKSUM] = header[1], header[2], header[3]
    page[LEVELS], page[REPEATS], is_usual = 0, ABSENT, True
    if header[0] == _DATA:
        page[COUNT], page[ENCODING] = header[4], header[5]
        is_usual = (header[6] == RUNS or not page[DEFINED]) and (
            header[7] == RUNS or not page[WIDTH]
        )
    elif header[0] == _DICTIONARY:
        page[COUNT], page[ENCODING] = header[8], DICTIONARY
        is_usual = header[9] in (PLAIN, _OLD_INDEXED)
    elif (
        header[0] == _DATA_V2
        and 0 <= min(header[12], header[13]) <= max(header[12], header[13]) <= header[1]
    ):
        page[COUNT], page[ENCODING] = header[10], header[11]
        page[LEVELS], page[REPEATS] = header[12] + header[13], header[13]
        page[CODEC] *= header[14] != 0
    else:
        return False
    if page[ENCODING] == _OLD_INDEXED:
        page[ENCODING] = INDEXED
    return bool(
        is_usual
        and (page[ENCODING] in (PLAIN, INDEXED, SPLIT) or header[0] == _DICTIONARY)
        and page[LEVELS] <= min(page[SIZE], page[STORED])
        and 0 <= page[COUNT] < _LARGEST_PAGE
        and max(page[SIZE], page[STORED]) < _LARGEST_PAGE
        and (page[CODEC] != UNCOMPRESSED or page[SIZE] == page[STORED])
    )


@compiled(allocates=False)
def select(pages: Array, low: int, high: int, out: Array) -> int:
    """Copy the pages that hold these values, and their dictionaries. Return how many they are."""
    count, dictionary = 0, -1
    for number in range(len(pages)):
        page = pages[number]
        if page[ENCODING] == DICTIONARY:
            dictionary = number
        elif low - page[COUNT] < page[FIRST] < high:
            if page[ENCODING] == INDEXED and dictionary >= 0:
                copy(pages[dictionary], out[count])
                count, dictionary = count + 1, -1
            copy(page, out[count])
            count += 1
    return count


@compiled(allocates=False)
def gather(file: int, stored: Array, window: Array, pages: Array, out: Array) -> bool:
    """Put pages end to end as they are stored, and note their new places."""
    done = 0
    for number in range(len(pages)):
        start, size = pages[number, START], pages[number, STORED]
        if size < WINDOW or file < 0:
            at = _fetch(file, stored, window, start, size, wide(WINDOW))
            if at < 0:
                return False
            copy(stored[at:], out[done : done + size])
        elif pread(np.intc(file), out[done:].ctypes, size, start) < size:
            return False
        pages[number, START], done = done, done + size
    return True


@compiled(allocates=False)
def read(
    file: int,
    stored: Array,
    window: Array,
    pages: Array,
    content: Array,
    dictionary: Array,
    *rest: Array,
) -> bool:
    """Read, decompress and `_decode` pages. Those in zstd must be inflated already."""
    for number in range(len(pages)):
        page = pages[number]
        at = _fetch(file, stored, window, page[START], page[STORED], wide(WINDOW))
        if at < 0:
            return False
        levels, is_dictionary = page[LEVELS], page[ENCODING] == DICTIONARY
        plain = dictionary if is_dictionary else content
        body = page[INFLATED] if page[CODEC] == ZSTD else at + levels
        copy(stored[at:], plain[:levels])
        if page[CODEC] == SNAPPY:
            if not unsnap(stored, body, at + page[STORED], plain, levels, page[SIZE]):
                return False
        elif is_dictionary or (levels and page[CODEC] == ZSTD):
            copy(stored[body:], plain[levels : page[SIZE]])
        else:
            plain = stored[body - levels :]
        if not _decode(page, plain, dictionary, *rest):
            return False
    return True


@compiled(allocates=False)
def _decode(
    page: Array,
    content: Array,
    dictionary: Array,
    shape: Array,
    levels: Array,
    indexes: Array,
    values: Array,
    band: Array,
) -> bool:
    """Put a page's values in a band of blocks, each of which is stored by column.

    `shape` holds the band's first value, a block's values in one column, the number of columns,
    the chunk and the length of the dictionary, and the size of a float in `values` and `band`.
    Those two are bytes, so that one compilation serves both precisions.
    """
    n, size, item = page[COUNT], page[SIZE], 4 if page[TYPE] in (INT32, FLOAT) else 8
    if page[ENCODING] == DICTIONARY:
        shape[3], shape[4] = page[CHUNK], n
        return bool(n * item <= size)
    at, present = _levels(page, content, levels[:n])
    if at < 0:
        return False
    cells, picks = content[at:], indexes[: present * (page[ENCODING] == INDEXED)]
    if len(picks):
        cells, bits = dictionary, wide(content[at])
        if not (
            shape[3] == page[CHUNK] and bits <= 32 and unpack(content, at + 1, size, bits, picks)
        ):
            return False
        largest, are_consecutive = _survey(picks)
        if largest >= shape[4]:
            return False
        if are_consecutive:  # As with floats that are all different.
            cells, picks = dictionary[picks[0] * item :], picks[:0]
    elif at + present * item != size and page[ENCODING] != INDEXED:
        return False
    elif page[ENCODING] == SPLIT:
        cells = indexes.view(np.uint8)
        for byte in range(item):
            for i in range(present):
                cells[unsigned(i * item + byte)] = content[unsigned(at + byte * present + i)]

    step, columns, unit = shape[1], shape[2], shape[5]
    if unit == 4 and page[TYPE] != FLOAT:
        return False
    if present < n:
        _take(page, cells, picks, wide(0), values[: present * unit], unit)
    height, first = len(band) // (columns * unit), page[FIRST] - shape[0]
    row = max(first, 0)
    taken = count_of(levels[: row - first], page[DEFINED]) if present < n else 0
    while row < min(first + n, height):
        top = row // step * step
        rows = min(step, height - top)
        count = min(first + n, top + rows) - row
        out = band[(top * columns + page[COLUMN] * rows + row - top) * unit :][: count * unit]
        given, marks = values[taken * unit :], levels[row - first :]
        if present == n:
            _take(page, cells, picks, row - first, out, unit)
        elif unit == 4:
            taken += _spread(given.view(np.float32), marks, out.view(np.float32))
        else:
            taken += _spread(given.view(np.float64), marks, out.view(np.float64))
        row += count
    return True


@compiled(allocates=False)
def _levels(page: Array, content: Array, levels: Array) -> tuple[int, int]:
    """Return where the values begin, or -1, and how many there are. `levels` says which."""
    n, at, width, defined = len(levels), 0, page[WIDTH], page[DEFINED]
    present = n
    for repeats in (True, False):
        if not (width if repeats else defined):
            continue
        if page[REPEATS] == ABSENT:
            at, end = at + 4, at + 4 + wide(content[at : at + 4].view(np.uint32)[0])
        else:
            end = page[REPEATS] if repeats else page[LEVELS]
        bits = 1 if repeats or defined == 1 else 2
        if end > page[SIZE] or not unpack(content, at, end, bits, levels):
            return -1, 0
        at, present = end, count_of(levels, wide(1) if repeats else defined)
        if repeats:  # Each list must begin where one of the right length would end.
            for start in range(-page[FIRST] % width, n, width):
                present += 1 + n * levels[start]
            if present != n:
                return -1, 0
            present = n
    return (-1 if (width and present < n) or at < page[LEVELS] else at), present


@compiled(allocates=False)
def _spread(values: Array, levels: Array, out: Array) -> int:
    """Put NaN where the level is 0, and values elsewhere. Return how many that took."""
    taken = 0
    for low in range(0, len(out), _STRETCH):
        own, marks = out[low : low + _STRETCH], levels[low : low + _STRETCH]
        if len(own) == count_of(marks, wide(1)) == _STRETCH:
            for i in range(_STRETCH):
                own[i] = values[unsigned(taken + i)]
            taken += _STRETCH
            continue
        for i in range(len(own)):
            own[unsigned(i)] = values[unsigned(taken)] if marks[unsigned(i)] else np.nan
            taken += marks[unsigned(i)]
    return taken


@compiled(allocates=False)
def _survey(indexes: Array) -> tuple[int, bool]:
    """Return the largest, and whether each is one more than the last."""
    largest = astray = np.uint32(0)
    for i in range(len(indexes)):
        largest = max(largest, indexes[unsigned(i)])
        astray = np.uint32(astray | (indexes[unsigned(i)] ^ np.uint32(indexes[0] + i)))
    return int(largest), not astray


@compiled(allocates=False)
def _take(page: Array, cells: Array, indexes: Array, first: int, out: Array, unit: int) -> None:
    """Convert values from the `first` on. With `indexes`, `cells` are the dictionary's."""
    kind, is_indexed, whole = page[TYPE], len(indexes) > 0, cells[: len(cells) & -8]
    if unit == 4:
        _pick(whole.view(np.float32), is_indexed, indexes, first, out.view(np.float32))
        return
    floats = out.view(np.float64)
    if kind == DOUBLE:
        _pick(whole.view(np.float64), is_indexed, indexes, first, floats)
    elif kind == FLOAT:
        _pick(whole.view(np.float32), is_indexed, indexes, first, floats)
    elif kind == INT64:
        _pick(whole.view(np.int64), is_indexed, indexes, first, floats)
    else:
        _pick(whole.view(np.int32), is_indexed, indexes, first, floats)


@compiled(allocates=False)
def _pick(cells: Array, is_indexed: bool, indexes: Array, first: int, out: Array) -> None:
    if is_indexed:
        for i in range(len(out)):
            out[unsigned(i)] = cells[indexes[unsigned(first + i)]]
    else:
        for i in range(len(out)):
            out[unsigned(i)] = cells[unsigned(first + i)]
