"""Batches that are slow to get, kept on scratch disk for a second pass."""

import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa

from streampca.errors import writing_scratch
from streampca.sources.base import Span
from streampca.storage.locations import created

# A batch, and how many blank rows were skipped for it.
Counted = tuple[pa.RecordBatch, int]


def spooled(folder: Path, span: Span, read: Callable[[], Iterator[Counted]]) -> Iterator[Counted]:
    """Read a span on the first pass, keeping its batches; read those on any later one."""
    name = hashlib.sha256(
        f"{span.partition.name}:{span.start}".encode(errors="replace")
    ).hexdigest()
    if (folder / name).exists():
        with pa.OSFile(str(folder / name)) as kept:
            if kept.size():
                for batch, note in pa.ipc.open_stream(kept).iter_batches_with_custom_metadata():
                    yield batch, int(note[b"blank"])
        return
    writer = None
    with (
        writing_scratch(str(folder.parent)),
        created(folder / name, folder, opener=pa.OSFile) as kept,
    ):
        for batch, blank in read():
            writer = writer or pa.ipc.new_stream(kept, batch.schema)
            writer.write_batch(batch, {"blank": str(blank)})
            yield batch, blank
