"""Paths and URLs behind one interface: a URL becomes a `UPath`, which behaves as a `Path`."""

import ctypes
import io
import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import IO, Any, TypeVar, cast
from uuid import uuid4

from streampca.errors import Error, writing_scratch

# An upload has at most 10,000 parts of at least 5 MiB. The default buffer is ten times that.
_LEAST_PART, _MOST_PARTS = 5 << 20, 9_000
REQUESTS = 10  # as many connections as an S3 client keeps

Item = TypeVar("Item")
T = TypeVar("T")


def locate(location: str | Path, follow_links: bool = False) -> Path:
    """Return an absolute path, since workers may have another working directory."""
    text = str(location)
    if not is_remote(text):
        return Path(os.path.realpath(text) if follow_links else os.path.abspath(text))
    from upath import UPath

    try:
        # A cached listing would hide what other processes have written.
        path = UPath(text.rstrip("/"), use_listings_cache=False)
        path.fs  # noqa: B018 (imports the store's client)
    except (ImportError, ValueError) as error:
        raise Error(
            f"Cannot open {text}: {str(error).rstrip('.')}. Check the URL, and install its "
            "store's client: s3fs for s3://, gcsfs for gs://, adlfs for az://."
        ) from error
    return cast(Path, path)


def real_names(locations: Iterable[str | Path]) -> Iterator[str]:
    """With links followed. Each folder is looked at once, since it may hold many of them."""
    real_folder = cache(os.path.realpath)
    for text in map(str, locations):
        folder, name = os.path.split(text)
        if is_remote(text) or name in ("", ".", "..") or os.path.islink(text):
            yield str(locate(text, follow_links=True))
        else:
            yield os.path.join(real_folder(folder), name)


def is_remote(path: object) -> bool:
    return "://" in str(path)


def store_of(path: Path) -> tuple[Any, str]:
    """A remote path's fsspec file system, and its key there."""
    remote: Any = path
    return remote.fs, remote.path


def open_file(path: Path, mode: str = "rb", size: int = 0, ahead: bool = False) -> IO[bytes]:
    """Open a binary file. A remote one fetches just what is read, unless it is to read `ahead`.

    `size` is how much will be written, if that may be tens of gigabytes.
    """
    if not is_remote(path):
        return path.open(mode)
    store, key = store_of(path)
    part = max(_LEAST_PART, size // _MOST_PARTS)
    file: IO[bytes] = store.open(
        key, mode, block_size=part, cache_type="readahead" if ahead else "none"
    )
    return file


def fetched(path: Path) -> IO[bytes]:
    """Open a file that will be read whole. A remote one then takes one request, and not two."""
    if not is_remote(path):
        return open_file(path)
    store, key = store_of(path)
    return io.BytesIO(store.cat_file(key))


def read_range(path: Path, start: int, size: int) -> bytes:
    """Some bytes of a file, in one request. Opening a remote file would take another."""
    if is_remote(path):
        store, key = store_of(path)
        content = bytes(store.cat_file(key, start=start, end=start + size))
    else:
        with path.open("rb") as file:
            file.seek(start)
            content = file.read(size)
    if len(content) != size:
        raise OSError("it is shorter than it was")
    return content


def each_file(work: Callable[[Item], T], items: Sequence[Item], where: Path) -> Iterator[T]:
    """Yield `work` for each of some files, in order. If `where` is remote, their waits overlap."""
    if not is_remote(where):
        yield from map(work, items)
        return
    with ThreadPoolExecutor(REQUESTS) as threads:
        for low in range(0, len(items), 4 * REQUESTS):  # So that few results wait.
            yield from threads.map(work, items[low : low + 4 * REQUESTS])


@contextmanager
def created(
    path: Path, drafts: Path, private: bool = False, opener: Callable[..., Any] = open
) -> Iterator[IO[bytes]]:
    """Write a file that appears only once it is whole, even if another writer does the same.

    A worker that was given up for dead may still be writing beside its replacement.
    """
    if is_remote(path):
        upload: Any = open_file(path, "wb")
        try:
            yield upload
        except BaseException:
            upload.discard()
            upload.closed = True  # Closing would put what it has in place.
            raise
        upload.close()
        return
    draft = f"{drafts}/.draft-{uuid4().hex}"
    try:
        with opener(draft, "wb") as file:
            if private:
                os.chmod(draft, 0o600)
            yield file
        os.replace(draft, path)
    except BaseException:
        Path(draft).unlink(missing_ok=True)
        raise


def flush(folder: Path) -> None:
    """Put on disk all that has been written to a folder's file system."""
    if is_remote(folder):
        return
    if not (syncfs := getattr(ctypes.CDLL(None), "syncfs", None)):
        os.sync()
        return
    handle = os.open(folder, os.O_RDONLY)
    syncfs(handle)
    os.close(handle)


def children(folder: Path) -> list[tuple[str, bool]]:
    """Each entry's name and whether it is a folder, in one request."""
    if not is_remote(folder):
        with os.scandir(folder) as entries:
            return [(entry.name, entry.is_dir()) for entry in entries]
    store, key = store_of(folder)
    named = ((entry["name"].rstrip("/"), entry["type"]) for entry in store.ls(key, detail=True))
    return [
        (n.rpartition("/")[2], kind == "directory") for n, kind in named if n != key.rstrip("/")
    ]


def make_folder(path: Path) -> None:
    if not is_remote(path):  # An object store has none, and asking for one may make a bucket.
        path.mkdir(exist_ok=True)


def remove_tree(path: Path) -> None:
    """Remove a folder, if it is there."""
    if not is_remote(path):
        shutil.rmtree(path, ignore_errors=True)
        return
    store, key = store_of(path)
    if keys := store.find(key):
        store.rm(keys)


@contextmanager
def scratch(parent: str | None) -> Iterator[Path]:
    """A private folder in `compute.scratch`, removed afterwards."""
    with writing_scratch(parent):
        folder = tempfile.TemporaryDirectory(prefix="streampca-", dir=parent)
    with folder as name:
        yield Path(name).absolute()


def fingerprint(file: Path) -> str:
    """A text that changes when the file does."""
    if is_remote(file):
        store, key = store_of(file)
        return str(store.ukey(key))
    return _state(file.stat())


def file_states(path: Path) -> Iterator[tuple[str, str, float]]:
    """For a file, or each one below a folder: its name, a fingerprint, and when it changed."""
    if is_remote(path):
        store, key = store_of(path)
        for name, details in store.find(key, detail=True).items():
            times = (details.get(each) for each in ("LastModified", "last_modified", "mtime"))
            changed = next((each for each in times if isinstance(each, datetime)), None)
            # A store that gives no time may hide a change.
            yield (
                name,
                f"{details['size']}:{details.get('ETag')}",
                changed.timestamp() if changed else math.inf,
            )
        return
    below = (f"{top}/{name}" for top, _, names in os.walk(path, followlinks=True) for name in names)
    for name in [str(path)] if path.is_file() else below:
        yield name, _state(status := os.stat(name)), status.st_ctime


def _state(status: os.stat_result) -> str:
    """A copy can keep the time of modification, but not that of change."""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
