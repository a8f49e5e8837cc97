"""The marks by which streampca knows its own outputs, and the model behind them."""

import hashlib
import io
import json
import re
from pathlib import Path

import numpy as np

from streampca.storage.locations import open_file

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
    with open_file(path) as file:
        file.seek(max(file.seek(0, 2) - 35, 0))
        match = _NPY_STAMP.fullmatch(file.read())
    return match[1].decode() if match else None


def csv_stamp(path: Path) -> str | None:
    """The model id noted beside a CSV file, if that note is about this very file."""
    note = _csv_note(path)
    return note.get(_digest(path)) if note and path.is_file() else None


def stamp_csv(staged: Path, target: Path, model_id: str) -> None:
    """Note the new file and the one that it is to replace: a kill may leave either in place."""
    note = {_digest(staged): model_id}
    if earlier := csv_stamp(target):
        note.setdefault(_digest(target), earlier)
    draft = staged.with_name("note")
    draft.write_text(json.dumps(note))
    draft.rename(_note_path(target))


def _note_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.{STAMP}")


def _csv_note(path: Path) -> dict[str, str]:
    try:
        return dict(json.loads(_note_path(path).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _digest(path: Path) -> str:
    """Of the size and both ends, which an edit in a spreadsheet is sure to change."""
    with open_file(path) as file:
        head, size = file.read(1 << 16), file.seek(0, 2)
        file.seek(max(size - (1 << 16), 0))
        return f"{size}:{hashlib.sha256(head + file.read()).hexdigest()[:32]}"
