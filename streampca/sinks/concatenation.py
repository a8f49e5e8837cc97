"""One file from many workers, where they cannot each write at their own offset."""

import shutil
from pathlib import Path

from streampca.storage.locations import open_file


def parts_folder(path: Path) -> Path:
    return path.with_name(f"{path.name}.parts")


def concatenate(path: Path, header: bytes, n_parts: int, trailer: bytes = b"") -> None:
    """Join the files 0, 1, 2, … of the parts folder into `path`."""
    parts = [parts_folder(path) / str(number) for number in range(n_parts)]
    with open_file(path, "wb", sum(part.stat().st_size for part in parts)) as file:
        file.write(header)
        for part in parts:
            with open_file(part) as content:
                shutil.copyfileobj(content, file, 8 << 20)
        file.write(trailer)
