"""How much memory a Parquet reader takes for each column that it has open.

It holds a page and a dictionary. Most writers cap both near 1 MB, but some make a row group's
whole column one page, and only the page's own header says so.
"""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow.parquet as pq

from streampca.sources.parquet import thrift
from streampca.storage.locations import is_remote

_USUAL_PAGE = 1 << 20
_LEAST_CELL = 32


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


def row_bytes(group: pq.RowGroupMetaData, names: Collection[str]) -> int:
    """Estimate the decoded size of these columns in one row. Dictionaries hide some of it."""
    stored = sum(chunk.total_uncompressed_size for chunk in _chunks(group, names))
    return int(stored // max(group.num_rows, 1)) + _LEAST_CELL * len(names)


def _chunks(group: pq.RowGroupMetaData, names: Collection[str]) -> Iterator[pq.ColumnChunkMetaData]:
    for chunk in map(group.column, range(group.num_columns)):
        if chunk.path_in_schema in names or chunk.path_in_schema.partition(".")[0] in names:
            yield chunk


def _page_size(file: IO[bytes], position: int) -> int:
    """It comes early in the page's header, so the rest may be cut off."""
    file.seek(position)
    header, found = np.frombuffer(bytearray(file.read(24)), np.uint8), np.zeros((1, 1), np.int64)
    thrift.fill(header, 0, len(header), 0, np.array([thrift.path(2)]), found)
    return max(int(found[0, 0]), 0)
