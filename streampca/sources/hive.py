"""The columns that key=value folders add to the files below them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from itertools import compress

import numpy as np
import pyarrow as pa

from streampca.errors import Error, listing
from streampca.sources.paths import HIVE_NULL, Found
from streampca.values import Select


def hive_table(files: Sequence[Found]) -> dict[str, pa.Array]:
    """Return each key's values, one for each file, as integers or dates where all are."""
    first = files[0]
    for file in files:
        if file.hive.keys() != first.hive.keys():
            ours, theirs = (listing(each.hive) or "nothing" for each in (first, file))
            raise Error(
                f"The files disagree: {first.path} is partitioned by {ours}, but {file.path} "
                f"by {theirs}. Narrow input.path to one layout."
            )
    return {key: _typed([file.hive[key] for file in files]) for key in first.hive}


def hive_row(hive: Mapping[str, pa.Array], file: int) -> dict[str, pa.Scalar]:
    return {key: values[file] for key, values in hive.items()}


def with_hive(
    batch: pa.RecordBatch, hive: Mapping[str, pa.Scalar], names: Sequence[str]
) -> pa.RecordBatch:
    """Add those of `names` that a file's folders supply, unless the file stores them too."""
    for name in hive:
        if name in names and name not in batch.schema.names:
            batch = batch.append_column(name, pa.repeat(hive[name], len(batch)))
    return batch


def within(files: list[Found], select: Select) -> list[Found]:
    """Drop the files whose folders put all their rows outside a selection."""
    hive = hive_table(files)
    if not (ranges := {key: ends for key, ends in select.items() if key in hive}):
        return files
    from streampca.sources.labels import selected

    kept = list(compress(files, selected(pa.record_batch(hive), ranges)))
    if not kept:
        raise Error(f"No partition matches input.select on {listing(ranges)}. Widen it.")
    return kept


def _typed(texts: list[str]) -> pa.Array:
    present, array = [text for text in texts if text != HIVE_NULL], _strings(texts)
    for parse, kind in ((int, pa.int64()), (date.fromisoformat, pa.date32())):
        with suppress(ValueError):
            # Only where nothing is lost: a store called 007 stays text.
            if present and all(str(parse(text)) == text for text in present):
                return array.cast(kind)
    return array


def _strings(texts: list[str]) -> pa.Array:
    """`pa.array` would import pandas, which takes as long as adding a day to stored state."""
    encoded = [text.encode() for text in texts]
    valid = np.packbits([text != HIVE_NULL for text in texts], bitorder="little")
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [pa.py_buffer(each) for each in (valid, offsets, b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers)
