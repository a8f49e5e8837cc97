"""How much memory a Parquet reader takes for each column that it has open.

It holds a page and a dictionary. Most writers cap both near 1 MB, but some make a row group's
whole column one page, and only the page's own header says so.
"""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

import pyarrow.parquet as pq

from streampca.storage.locations import is_remote

_USUAL_PAGE = 1 << 20
_LEAST_CELL = 32
_NEXT_INTEGER = 0x15  # Thrift's tag


def buffer_bytes(path: Path, n_columns: int) -> int:
    """How much of a column to read at once: more where each read is a request."""
    return max(16 * _USUAL_PAGE // max(n_columns, 2), _USUAL_PAGE) if is_remote(path) else 1 << 16


def column_bytes(
    path: Path, file: IO[bytes], group: pq.RowGroupMetaData, names: Collection[str]
) -> Iterator[int]:
    """Estimate the reader's buffers for each of the named columns."""
    for chunk in _chunks(group, names):
        page, dictionary = chunk.total_uncompressed_size, 0
        if page > _USUAL_PAGE:
            page = max(_page_size(file, chunk.data_page_offset), _USUAL_PAGE)
            if chunk.has_dictionary_page:
                dictionary = _page_size(file, chunk.dictionary_page_offset)
        # Stored and decompressed; a dictionary is also kept decoded.
        yield (
            2 * max(page, dictionary)
            + dictionary
            + min(buffer_bytes(path, len(names)), chunk.total_compressed_size)
        )


def has_checksums(file: IO[bytes], group: pq.RowGroupMetaData) -> bool:
    """In a page's header, a checksum is the field after the two sizes."""
    return _header(file, group.column(0).data_page_offset)[6:7] == [_NEXT_INTEGER]


def row_bytes(group: pq.RowGroupMetaData, names: Collection[str]) -> int:
    """Estimate the decoded size of these columns in one row. Dictionaries hide some of it."""
    stored = sum(chunk.total_uncompressed_size for chunk in _chunks(group, names))
    return int(stored // max(group.num_rows, 1)) + _LEAST_CELL * len(names)


def _chunks(group: pq.RowGroupMetaData, names: Collection[str]) -> Iterator[pq.ColumnChunkMetaData]:
    for chunk in map(group.column, range(group.num_columns)):
        if chunk.path_in_schema in names or chunk.path_in_schema.partition(".")[0] in names:
            yield chunk


def _page_size(file: IO[bytes], position: int) -> int:
    return sum(_header(file, position)[3:4]) >> 1


def _header(file: IO[bytes], position: int) -> list[int]:
    """A page header opens with its type and two sizes, each a tag and a doubled number."""
    file.seek(position)
    return list(_varints(file.read(24)))


def _varints(data: bytes) -> Iterator[int]:
    number = shift = 0
    for byte in data:
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            yield number
            number = shift = 0
