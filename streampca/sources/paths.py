"""From files, folders and globs to the data sets that they hold."""

import glob
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from natsort import natsorted

from streampca.errors import Error, listing, reading, suggestion

_SUFFIXES = {".parquet": "parquet", ".parq": "parquet", ".pq": "parquet", ".npy": "npy"}
_MAGIC = {b"PAR1": "parquet", b"\x93NUM": "npy"}
_ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")
_READABLE = "streampca reads Parquet, Zarr and .npy"


class Found(NamedTuple):
    path: Path  # absolute, since workers may have another working directory
    format: str | None
    hive: dict[str, str]  # from the key=value folders above it


@dataclass(frozen=True)
class Inputs:
    """Data sets of one format, in reading order."""

    format: str
    files: list[Found]
    skipped: list[Path]  # other files that lay among them
    places: list[str | Path]  # where a new file would become input


def find_inputs(locations: Sequence[str]) -> Inputs:
    """Expand each location in natural order (part-9 before part-10)."""
    if not locations:
        raise Error("No input is named. Set input.path, or give a path as an argument.")
    found = [each for location in locations for each in _expand(location)]
    files = [each for each in found if each.format]
    examples = {str(each.format): each.path for each in files}
    if len(examples) > 1:
        raise Error(
            f"The input mixes formats: {listing(examples.values())}. "
            "Narrow input.path to one of them, for example with a glob."
        )
    [(path, times)] = Counter(os.path.realpath(each.path) for each in files).most_common(1)
    if times > 1:
        raise Error(f"input.path reaches {path} {times} times. Name each file only once.")
    skipped = [each.path for each in found if not each.format]
    return Inputs(next(iter(examples)), files, skipped, [*locations, *(f.path for f in files)])


def _expand(location: str) -> list[Found]:
    path = root = Path(os.path.abspath(location))
    with reading(location):
        if path.exists():
            matches = [path]
        else:
            # The folders down to the first wildcard are taken as they are.
            root = next(parent for parent in path.parents if parent.exists())
            pattern = str(path.relative_to(root))
            names = glob.glob(pattern, root_dir=root, recursive=True)
            shown = [name for name in names if not _hides(Path(name).parts, Path(pattern).parts)]
            matches = [root / name for name in shown]
            if not matches:
                raise Error(_absent(location, root, Path(pattern).parts[0]))
        paths = natsorted({each for match in matches for each in _walk(match)}, key=_parts)
        found = [Found(each, _format(each), _hive(each, root)) for each in paths]
    if not any(each.format for each in found):
        held = f"only {listing(each.path.name for each in found)}" if found else "no files"
        problem = "is in no known format" if path.is_file() else f"holds {held}"
        raise Error(f"{location} {problem}; {_READABLE}. Check input.path.")
    return found


def _absent(location: str, folder: Path, name: str) -> str:
    problem = (
        f"No file matches {location}" if glob.has_magic(location) else f"{location} does not exist"
    )
    near = [n for n in os.listdir(folder) if not _is_hidden(n)] if folder.is_dir() else []
    return f"{problem}. Check input.path. {suggestion(name, near) if near else ''}".strip()


def _parts(path: Path) -> tuple[str, ...]:
    return path.parts


def _is_hidden(name: str) -> bool:
    """Writers' markers and unfinished work: .crc files, _SUCCESS, _temporary/."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _hides(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether a wildcard matched a hidden name that the pattern does not ask for."""
    return any(map(_is_hidden, parts)) and not any(map(_is_hidden, pattern))


def _is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in _ZARR_METADATA)


def _walk(path: Path) -> Iterator[Path]:
    if not path.is_dir() or _is_zarr(path):
        yield path
        return
    for child in path.iterdir():
        if not _is_hidden(child.name):
            yield from _walk(child)


def _format(path: Path) -> str | None:
    if path.is_dir():
        return "zarr"
    if known := _SUFFIXES.get(path.suffix.lower()):
        return known
    with path.open("rb") as file:  # Hive and Athena write Parquet without a suffix.
        return _MAGIC.get(file.read(4))


def _hive(path: Path, root: Path) -> dict[str, str]:
    """Naming one partition's folder or file gives the same keys as naming the whole table."""
    top = root.parent if root == path else root
    while "=" in top.name:
        top = top.parent
    pairs = (name.partition("=") for name in path.parent.relative_to(top).parts)
    return {unquote(key): unquote(value) for key, equals, value in pairs if key and equals}
