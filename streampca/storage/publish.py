"""Replacing a result whole or not at all.

Each result is built in a hidden folder beside its place, which holds a `lock`, the `new`
result and, for the moment between two renames, the `old` one.
"""

import glob
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath

from filelock import FileLock, Timeout

from streampca.errors import Error, writing
from streampca.storage import publish_remote
from streampca.storage.locations import is_remote, locate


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
            if is_remote(self.target):
                publish_remote.publish(self.path.parent, self.target)
                return
            if self.target.is_dir():  # Only a file can be replaced in one step.
                self.target.rename(self.path.with_name("old"))
            self.path.replace(self.target)


@contextmanager
def staged(location: str | Path, is_ours: Callable[[Path], bool]) -> Iterator[Staged]:
    """Claim `location` for this run. Whatever is not published by the end is discarded."""
    target = locate(location, follow_links=True)
    staging = publish_remote.staging if is_remote(target) else _staging
    with staging(target, f".{target.name}.streampca-") as folder:
        result = Staged(target, folder / "new", is_ours)
        with writing(location):
            result.check_replaceable()
        yield result


def check_apart(targets: Iterable[str | None], inputs: Iterable[str | Path]) -> None:
    """Refuse results that would replace an input or each other, or be read as input next time."""
    taken = [str(locate(each, follow_links=True)) for each in inputs]
    for location in filter(None, targets):
        target = str(locate(location, follow_links=True))
        for other in taken:
            nested = f"{target}/".startswith(f"{other}/") or other.startswith(f"{target}/")
            if nested or (glob.has_magic(other) and PurePath(target).match(other)):
                raise Error(
                    f"{location} overlaps {other}, which this job also reads or writes. "
                    "Choose a separate path for each result, outside the input."
                )
        taken.append(target)


@contextmanager
def _staging(target: Path, prefix: str) -> Iterator[Path]:
    with ExitStack() as stack:
        with writing(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            folder = Path(tempfile.mkdtemp(prefix=prefix, dir=target.parent))
            stack.callback(_clear, folder, target)
            # The system frees this lock when its process dies, however that happens.
            stack.enter_context(FileLock(folder / "lock"))
            _clear_abandoned(target, set(target.parent.glob(f"{glob.escape(prefix)}*")) - {folder})
        yield folder


def _clear_abandoned(target: Path, folders: Iterable[Path]) -> None:
    for folder in folders:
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
