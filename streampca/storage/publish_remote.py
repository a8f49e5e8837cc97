"""Replacing a result in an object store, which can neither rename nor lock.

A result is staged under a hidden prefix beside its place, which holds a `claim`, the `new`
result, and `complete` once that is whole. Only then is the old result touched.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from streampca.errors import Error, writing
from streampca.storage.locations import children, remove_tree, store_of

# Readers take a folder to be whole when it has one of these, so they go first and come last.
_MARKERS = ("_SUCCESS", "zarr.json")


@contextmanager
def staging(target: Path, prefix: str) -> Iterator[Path]:
    """Yield a fresh prefix, after finishing or discarding what earlier runs left."""
    with writing(target):
        with suppress(FileNotFoundError):
            for name, _ in children(target.parent):
                if name.startswith(prefix):
                    _clear(target.parent / name, target)
        folder = target.parent / f"{prefix}{uuid4().hex}"
        (folder / "claim").write_bytes(b"")
    try:
        yield folder
    finally:
        with suppress(Error), writing(target):  # What is left now, the next run clears.
            _clear(folder, target)


def publish(folder: Path, target: Path) -> None:
    (folder / "complete").write_bytes(b"")
    if not (folder / "claim").exists():
        (folder / "complete").unlink(missing_ok=True)
        raise Error(f"A later run has taken over {target}. Let that run finish.")
    _clear(folder, target)


def _clear(folder: Path, target: Path) -> None:
    if (folder / "complete").exists() and (folder / "claim").exists():
        _copy(folder / "new", target)
    (folder / "claim").unlink(missing_ok=True)  # First: the rest is no longer to be trusted.
    remove_tree(folder)


def _copy(new: Path, target: Path) -> None:
    """Copy within the store. Doing so twice is harmless."""
    (store, source), (_, place) = store_of(new), store_of(target)
    keys = store.find(source)
    if keys == [source]:
        store.cp_file(source, place)
        return
    for marker in _MARKERS:
        (target / marker).unlink(missing_ok=True)
    remove_tree(target)
    names = [key.removeprefix(f"{source}/") for key in keys]
    for last in (False, True):
        if some := [name for name in names if (name in _MARKERS) == last]:
            store.copy([f"{source}/{n}" for n in some], [f"{place}/{n}" for n in some])
