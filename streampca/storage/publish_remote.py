"""Replacing a result in an object store, which cannot rename.

The staging folder gets the object `complete` once its `new` result is whole. Only then is the
old result touched, and if that is cut short, the next run finishes it.
"""

from pathlib import Path

from streampca.errors import Error
from streampca.storage.locations import remove_tree, store_of
from streampca.storage.staging import Stage, is_intact

# Readers take a folder to be whole when it has one of these, so they go first and come last.
_MARKERS = ("_SUCCESS", "zarr.json")


def publish(stage: Stage, target: Path) -> None:
    if not stage.is_claimed:
        raise Error(f"A later run has taken over {target}. Let that run finish.")
    (stage.folder / "complete").write_bytes(b"")
    if not finish(stage.folder, target):
        raise Error(f"A later run has taken over {target}. Let that run finish.")


def finish(folder: Path, target: Path) -> bool:
    """Put a folder's result in place if it is whole, and return whether it was."""
    if whole := (folder / "complete").exists() and is_intact(folder):
        _copy(folder / "new", target)
        (folder / "complete").unlink(missing_ok=True)
    return whole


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
