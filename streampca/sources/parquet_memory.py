"""How much memory it takes to stream a Parquet file.

The reader holds a page and a dictionary for each column. Most writers cap both near 1 MB, but
some make a row group's whole column one page, and only the page's own header says so.
"""

from collections.abc import Collection, Iterator
from pathlib import Path

import pyarrow.parquet as pq

BUFFER_BYTES = 1 << 16
_USUAL_PAGE = 1 << 20
_PARSED_FOOTER = 12  # bytes in memory for each byte stored


def streaming_bytes(path: Path, metadata: pq.FileMetaData, columns: Collection[str]) -> int:
    """Estimate the reader's buffers for the file's largest row group."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    group = max(groups, key=lambda each: each.total_byte_size)
    total = _PARSED_FOOTER * int(metadata.serialized_size)
    with path.open("rb", buffering=0) as file:
        for chunk in map(group.column, range(group.num_columns)):
            name = chunk.path_in_schema
            if name not in columns and name.partition(".")[0] not in columns:
                continue
            page, dictionary = chunk.total_uncompressed_size, 0
            if page > _USUAL_PAGE:
                file.seek(chunk.data_page_offset)
                page = max(_page_size(file.read(24)), _USUAL_PAGE)
                if chunk.has_dictionary_page:
                    file.seek(chunk.dictionary_page_offset)
                    dictionary = _page_size(file.read(24))
            # Stored and decompressed; a dictionary is also kept decoded.
            total += 2 * max(page, dictionary) + dictionary + BUFFER_BYTES
    return total


def _page_size(header: bytes) -> int:
    """A page header opens with its type and its uncompressed size, each a tag and a number."""
    numbers = list(_varints(header))
    return numbers[3] >> 1 if len(numbers) > 3 else 0


def _varints(data: bytes) -> Iterator[int]:
    number = shift = 0
    for byte in data:
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            yield number
            number = shift = 0
