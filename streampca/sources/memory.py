"""Arrays that a program already holds, read a block at a time and never copied whole."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from streampca.core.workspace import Workspace
from streampca.sources.arrays import Shape, array_schema, refuse_table_settings
from streampca.sources.base import Block, Partition, Request, Source, Span, regular_spans

NAME = Path("X")


@dataclass(frozen=True)
class ArraySource(Source):
    """Anything that gives a NumPy array when sliced by rows."""

    array: Any
    height: int  # of the chunks that slicing decodes; 0 where a slice is a mere view

    portable = False

    @property
    def read_bytes(self) -> int:
        return 3 * self.height * len(self.schema.features) * self.schema.dtype.itemsize

    def spans(self, rows: int) -> Iterator[Span]:
        step = max(rows // self.height, 1) * self.height if self.height else rows
        return regular_spans(self.partitions[0], step)

    def read(self, span: Span, workspace: Workspace, labels: Sequence[str]) -> Iterator[Block]:
        rows = np.asarray(self.array[span.start : span.stop])
        yield Block(rows.reshape(len(rows), -1))


def array_source(array: Any, request: Request) -> ArraySource:
    refuse_table_settings(request, "an array")
    schema = array_schema([Shape(NAME, array.shape[1:], array.dtype)])
    height = (getattr(array, "chunks", None) or (0,))[0]
    return ArraySource(schema, [Partition(NAME, array.shape[0], None)], array, height)
