"""Replacing a result whole or not at all.

Each result is built in a hidden folder beside its place, which holds a `lock`, the `new`
result and, for the moment between two renames, the `old` one.
"""

import glob
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from streampca.errors import Error, writing


@dataclass(frozen=True)
class Staged:
    """A result under construction at `path`, which `publish` moves to `target`."""

    target: Path
    path: Path
    is_ours: Callable[[Path], bool]

    def check_replaceable(self) -> None:
        target = self.target
        empty = target.is_dir() and not any(target.iterdir())
        if target.exists() and not empty and not self.is_ours(target):
            raise Error(
                f"{target} exists and holds something that streampca did not write, so it will "
                "not be replaced. Move it away, or choose another path."
            )

    def publish(self) -> None:
        with writing(self.target):
            self.check_replaceable()
            if self.target.is_dir():  # Only a file can be replaced in one step.
                self.target.rename(self.path.with_name("old"))
            self.path.replace(self.target)


@contextmanager
def staged(location: str | Path, is_ours: Callable[[Path], bool]) -> Iterator[Staged]:
    """Claim `location` for this run. Whatever is not published by the end is discarded."""
    target = Path(os.path.realpath(location))
    with ExitStack() as stack:
        with writing(location):
            target.parent.mkdir(parents=True, exist_ok=True)
            folder = Path(tempfile.mkdtemp(prefix=_prefix(target), dir=target.parent))
            stack.callback(_clear, folder, target)
            # The system frees this lock when its process dies, however that happens.
            stack.enter_context(FileLock(folder / "lock"))
            _clear_abandoned(target, folder)
            result = Staged(target, folder / "new", is_ours)
            result.check_replaceable()
        yield result


def check_apart(targets: Iterable[str | None], inputs: Iterable[str | Path]) -> None:
    """Refuse results that would replace an input or each other, or be read as input next time."""
    taken = [Path(os.path.realpath(each)) for each in inputs]
    for location in filter(None, targets):
        target = Path(os.path.realpath(location))
        for other in taken:
            nested = target.is_relative_to(other) or other.is_relative_to(target)
            if nested or target.match(str(other)):
                raise Error(
                    f"{location} overlaps {other}, which this job also reads or writes. "
                    "Choose a separate path for each result, outside the input."
                )
        taken.append(target)


def _prefix(target: Path) -> str:
    return f".{target.name}.streampca-"


def _clear_abandoned(target: Path, own: Path) -> None:
    for folder in set(target.parent.glob(f"{glob.escape(_prefix(target))}*")) - {own}:
        try:
            with FileLock(folder / "lock", blocking=False):
                _clear(folder, target)
        except Timeout:
            raise Error(
                f"Another run is writing {target}. Wait for it to end, or choose another path."
            ) from None


def _clear(folder: Path, target: Path) -> None:
    """Remove a staging folder, first putting back a result that was left between renames."""
    if (folder / "old").exists() and (folder / "new").exists() and not target.exists():
        (folder / "old").rename(target)
    shutil.rmtree(folder, ignore_errors=True)
