"""The columns that key=value folders add to the files below them."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date

import pyarrow as pa

from streampca.errors import Error, listing
from streampca.sources.paths import Found

_NULL = "__HIVE_DEFAULT_PARTITION__"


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


def _typed(texts: list[str]) -> pa.Array:
    present = [text for text in texts if text != _NULL]
    for parse in (int, date.fromisoformat):
        with suppress(ValueError, OverflowError):
            values = {text: parse(text) for text in present}
            # Only where nothing is lost: a store called 007 stays text.
            if values and all(str(value) == text for text, value in values.items()):
                return pa.array([values.get(text) for text in texts])
    return pa.array([None if text == _NULL else text for text in texts], pa.string())
