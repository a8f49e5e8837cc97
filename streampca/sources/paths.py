"""From files, folders, globs and URLs to the data sets that they hold."""

import glob
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from natsort import natsort_keygen

from streampca.errors import Error, listing, reading, suggestion
from streampca.storage.locations import children, is_remote, locate, open_file, real_names, store_of

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip")
_SUFFIXES = {
    **dict.fromkeys([".parquet", ".parq", ".pq"], "parquet"),
    **dict.fromkeys([".csv", ".tsv"], "csv"),
    **dict.fromkeys([".nc", ".nc3", ".nc4", ".cdf", ".netcdf"], "netcdf"),
    ".npy": "npy",
    ".npz": "npz",
    ".h5ad": "anndata",
}
_MAGIC = {b"PAR1": "parquet", b"\x93NUM": "npy"}
_MAGIC |= dict.fromkeys([b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF"], "netcdf")
_MAYBE_TEXT = (".txt", ".dat", ".data", ".tab", ".psv", "")
_ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")
_READABLE = (
    "streampca reads Parquet, Zarr, NetCDF, AnnData, .npy, sparse .npz "
    "and text tables (.csv, .tsv, .txt, .dat)"
)


class Found(NamedTuple):
    path: Path
    format: str | None
    hive: dict[str, str]  # from the key=value folders above it


@dataclass(frozen=True)
class Inputs:
    """Data sets of one format, in reading order."""

    format: str
    files: list[Found]
    skipped: list[Path]  # other files that lay among them
    places: list[str | Path]  # where a new file would become input
    unselected: int = 0  # files left out by `input.select`

    @property
    def hive_keys(self) -> list[str]:
        return list(self.files[0].hive) if self.files else []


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
    [(path, times)] = Counter(real_names(each.path for each in files)).most_common(1)
    if times > 1:
        raise Error(f"input.path reaches {path} {times} times. Name each file only once.")
    skipped = [each.path for each in found if not each.format]
    return Inputs(next(iter(examples)), files, skipped, [*locations, *(f.path for f in files)])


def _expand(location: str) -> list[Found]:
    path = root = locate(location)
    with reading(location):
        if path.exists():
            matches = [path]
        else:
            # The folders down to the first wildcard are taken as they are.
            root = next((parent for parent in path.parents if parent.exists()), path)
            pattern = path.parts[len(root.parts) :]
            matches = [root.joinpath(*parts) for parts in _glob(root, pattern)]
            if not matches:
                raise Error(_absent(location, root, pattern))
        sets = dict(each for match in matches for each in _walk(match, match.is_dir()))
        rank = cache(natsort_keygen())  # The files share most of their folders.
        paths = sorted(sets, key=lambda each: tuple(map(rank, each.parts)))
        formats = ["zarr" if sets[each] else _format(each) for each in paths]
        if not any(formats):  # Beside other data, a README.txt is no table.
            formats = ["csv" if _suffix(each) in _MAYBE_TEXT else None for each in paths]
    if not any(formats):
        held = f"only {listing(each.name for each in paths)}" if paths else "no files"
        problem = "is in no known format" if paths == [path] else f"holds {held}"
        raise Error(f"{location} {problem}; {_READABLE}. Check input.path.")
    has_keys = any("=" in str(each) for each in paths)
    return [
        Found(each, kind, _hive(each, root) if has_keys else {})
        for each, kind in zip(paths, formats, strict=True)
    ]


def _glob(root: Path, pattern: Sequence[str]) -> Iterator[list[str]]:
    """Wildcards match no hidden name, unless the pattern asks for one."""
    text = "/".join(pattern)
    if not glob.has_magic(text):
        return
    if is_remote(root):
        store, key = store_of(root)
        top = f"{key.rstrip('/')}/"
        names = [name.removeprefix(top) for name in store.glob(top + text) if name.startswith(top)]
    else:
        names = glob.glob(text, root_dir=root, recursive=True)
    for parts in (name.rstrip("/").split("/") for name in names):
        if any(map(_is_hidden, pattern)) or not any(map(_is_hidden, parts)):
            yield parts


def _absent(location: str, folder: Path, pattern: Sequence[str]) -> str:
    wild = glob.has_magic(location)
    problem = f"No file matches {location}" if wild else f"{location} does not exist"
    entries = children(folder) if pattern and folder.is_dir() else []
    near = [name for name, _ in entries if not _is_hidden(name)]
    return f"{problem}. Check input.path. {suggestion(pattern[0], near) if near else ''}".strip()


def _is_hidden(name: str) -> bool:
    """Writers' markers and unfinished work: .crc files, _SUCCESS, _temporary/."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _walk(path: Path, is_folder: bool) -> Iterator[tuple[Path, bool]]:
    """Yield files and whole Zarr stores, each with whether it is a store."""
    if not is_folder or any((path / name).is_file() for name in _ZARR_METADATA):
        yield path, is_folder
        return
    for name, has_children in children(path):
        if not _is_hidden(name):
            yield from _walk(path / name, has_children)


def _suffix(path: Path) -> str:
    inner = Path(path.stem) if path.suffix.lower() in COMPRESSIONS else path
    return inner.suffix.lower()


def _format(path: Path) -> str | None:
    if known := _SUFFIXES.get(_suffix(path)):
        return known
    with open_file(path) as file:  # Hive and Athena write Parquet without a suffix.
        return _MAGIC.get(file.read(4))


def _hive(path: Path, root: Path) -> dict[str, str]:
    """Naming one partition's folder or file gives the same keys as naming the whole table."""
    top = root.parent if root == path else root
    while "=" in top.name:
        top = top.parent
    pairs = (name.partition("=") for name in path.parts[len(top.parts) : -1])
    return {unquote(key): unquote(value) for key, equals, value in pairs if key and equals}
