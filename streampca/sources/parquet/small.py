"""Many small files, decoded together as if they were the row groups of one."""

from collections.abc import Sequence
from itertools import accumulate
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streampca.core.workspace import Array, Workspace
from streampca.sources.base import Block, Partition, Schema
from streampca.sources.binary import SLACK
from streampca.sources.joining import Joined
from streampca.sources.parquet.direct import Decoder
from streampca.sources.parquet.file import DAMAGE, ParquetFile
from streampca.sources.parquet.footer import Footer
from streampca.sources.tables import labels_of
from streampca.storage.locations import each_file, is_remote
from streampca.storage.system_calls import read_all

# Of a block: the most that its files may take, and that with the tables of their pages.
_MOST_STORED, COPIES = 2, 5


def read(
    joined: Joined, schema: Schema, block_bytes: int, workspace: Workspace, labels: Sequence[str]
) -> Block | None:
    """None if the files are unlike, unusual or damaged. Then each must be read by itself."""
    files = cast(Sequence[ParquetFile], joined.members)
    ends, layout = [0, *accumulate(file.size for file in files)], files[0].layout
    if not layout or ends[-1] > _MOST_STORED * block_bytes or len({f.layout for f in files}) > 1:
        return None
    content = workspace.array("files", (ends[-1] + SLACK,), np.uint8)
    if not _loaded(files, ends, content):
        return None
    list(each_file(Partition.check_unchanged, files, joined.path))
    try:
        footer, extents = _footer(files, ends, content)
        band = range(0, joined.rows, joined.rows)
        decoder = Decoder(layout, footer, band, joined.rows, workspace, content, extents)
        if (cells := next(decoder.features(schema.dtype), None)) is None:
            return None
        if not labels:
            return Block(cells)
        columns = _labels(decoder, files, ends, layout.stored(labels))
        for name in set(labels) - columns.keys():
            columns[name] = pa.concat_arrays([pa.repeat(f.hive[name], f.rows) for f in files])
        return Block(cells, labels_of(pa.record_batch(columns), schema, labels))
    except (OSError, *DAMAGE):
        return None


def _loaded(files: Sequence[ParquetFile], ends: Sequence[int], content: Array) -> bool:
    """Put the files end to end, and return whether that worked."""
    if not is_remote(files[0].path):
        return read_all([str(file.path) for file in files], content) == ends[-1]

    def load(number: int) -> None:
        files[number].fetch(0, content[ends[number] : ends[number + 1]])

    list(each_file(load, range(len(files)), files[0].path))
    return True


def _footer(
    files: Sequence[ParquetFile], ends: Sequence[int], content: Array
) -> tuple[Footer, Array]:
    """One footer for all the row groups, and where each one's file lies."""
    cells, groups, extents = content.data, [], []
    for file, start, end in zip(files, ends, ends[1:], strict=False):
        at, places = end - file.footer_size, file.places
        for group in file.filled_groups(0, file.rows):
            groups.append(cells[at + places[group] : at + places[group + 1]].tobytes())
            extents.append((start, end))
    first = Footer(cells[ends[1] - files[0].footer_size : ends[1]].tobytes())
    return first.holding(groups, files[0].places), np.array(extents)


def _labels(
    decoder: Decoder, files: Sequence[ParquetFile], ends: Sequence[int], names: Sequence[str]
) -> dict[str, pa.Array]:
    if not names:
        return {}
    if (batch := next(decoder.labels(names), None)) is not None:
        return {name: batch[name] for name in names}
    whole = pa.py_buffer(decoder.content)
    readers = (
        pq.ParquetFile(
            pa.BufferReader(whole.slice(start, file.size)), page_checksum_verification=True
        )
        for file, start in zip(files, ends, strict=False)
    )
    table = pa.concat_tables(reader.read(names, use_threads=False) for reader in readers)
    return {name: table[name].combine_chunks() for name in names}
