"""One Parquet file: its row groups, and opening it with Arrow."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streampca.core.workspace import Array
from streampca.errors import reading
from streampca.sources.base import Partition
from streampca.sources.parquet.footer import Footer
from streampca.sources.parquet.leaves import Layout
from streampca.sources.parquet.memory import buffer_bytes
from streampca.storage.locations import is_remote, open_file, read_range

DAMAGE = pa.ArrowException, UnicodeDecodeError
REQUEST_BYTES = 8 << 20
_FOOTER_GROWTH = 12  # bytes that Arrow holds for each byte stored


class Run(NamedTuple):
    """Row groups that are decoded together, and the rows wanted of them."""

    groups: list[int]
    rows: int
    start: int
    stop: int


@dataclass(frozen=True)
class ParquetFile(Partition):
    edges: tuple[int, ...]  # the first row of each row group, and then the number of rows
    hive: dict[str, pa.Scalar]
    layout: Layout | None  # if it can be decoded directly
    size: int
    footer_size: int
    places: tuple[int, ...]  # of the row groups in the footer

    def footer(self) -> Footer:
        return Footer(read_range(self.path, self.size - self.footer_size, self.footer_size))

    def fetch(self, start: int, out: Array) -> None:
        """Fill `out` with the bytes from `start` on."""
        with reading(self.path):
            for low in range(0, len(out), REQUEST_BYTES):
                own = out[low : low + REQUEST_BYTES]
                own[:] = np.frombuffer(read_range(self.path, start + low, len(own)), np.uint8)

    def cuts(self, start: int, stop: int, rows: int) -> Iterator[tuple[int, int]]:
        """Split whole row groups into the shortest runs of at least `rows`, and what is left."""
        while start < stop:
            end = self.edges[bisect_left(self.edges, min(start + rows, stop))]
            yield start, end
            start = end

    def runs(self, start: int, stop: int, rows: int) -> Iterator[Run]:
        edges = self.edges
        first, last = edges[bisect_right(edges, start) - 1], edges[bisect_left(edges, stop)]
        for low, high in self.cuts(first, last, rows):
            groups = self.filled_groups(low, high)
            yield Run(groups, high - low, max(start - low, 0), min(stop, high) - low)

    def filled_groups(self, low: int, high: int) -> list[int]:
        """The row groups between two of the edges, less the empty ones."""
        edges = self.edges
        every = range(bisect_left(edges, low), bisect_left(edges, high))
        return [group for group in every if edges[group] < edges[group + 1]]

    def footer_bytes(self, rows: int) -> int:
        """Held for the footer, and for the part of it that describes a run of so many rows."""
        n = len(self.edges) - 1
        others = (
            max(1 - rows / self.rows - 1 / n, 0) * (self.places[-1] - self.places[0])
            if self.rows
            else 0
        )
        return int(2 * self.footer_size + _FOOTER_GROWTH * (self.footer_size - others))


@contextmanager
def opened(
    path: Path, footer: pq.FileMetaData | None = None, n_columns: int = 1, ahead: bool = False
) -> Iterator[pq.ParquetFile]:
    # Only both buffer settings together keep a large row group from being loaded whole.
    with (
        reading(path, *DAMAGE),
        open_file(path, ahead=ahead) if is_remote(path) else pa.OSFile(str(path)) as file,
        pq.ParquetFile(
            file,
            metadata=footer,
            pre_buffer=False,
            buffer_size=0 if ahead and is_remote(path) else buffer_bytes(path, n_columns),
            page_checksum_verification=True,
        ) as parquet,
    ):
        yield parquet
