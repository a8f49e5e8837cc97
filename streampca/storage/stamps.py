"""The marks by which streampca knows its own outputs, and the model behind them."""

import io
import re
from pathlib import Path

import numpy as np

STAMP = "streampca"  # the key of a Zarr attribute
MODEL_ID = "model_id"  # the key in Parquet's metadata

_NPY_STAMP = re.compile(rb"streampca model_id ([0-9a-f]{16})")


def npy_trailer(model_id: str) -> bytes:
    """A .npy header has no room for metadata, so a second, tiny array follows the first."""
    trailer = io.BytesIO()
    np.save(trailer, np.array(f"streampca model_id {model_id}".encode()))
    return trailer.getvalue()


def npy_stamp(path: Path) -> str | None:
    """The model id at the end of a .npy file, if it has one."""
    with path.open("rb") as file:
        file.seek(max(file.seek(0, 2) - 35, 0))
        match = _NPY_STAMP.fullmatch(file.read())
    return match[1].decode() if match else None
