"""Hidden folders for work in progress, which a later run clears away or takes over.

A folder is private, and has a random name after its prefix. One that is *marked* holds work
that saved progress counts on, so it outlives a run that fails.
"""

import glob
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from streampca.errors import Error, writing
from streampca.storage.locations import children, created, flush, is_remote, remove_tree

_MARK, _LOCK, _CLAIM = "resume", "lock", "claim"


class Busy(Exception):
    """Another run holds a folder with this prefix."""


@dataclass
class Stage:
    folder: Path
    earlier: list[Path] = field(default_factory=list)  # marked, by runs that did not finish
    follows: bool = False  # a run that did not finish
    _token: bytes = field(default_factory=lambda: uuid4().hex.encode())
    _lock: threading.Lock = field(default_factory=threading.Lock)
    _is_open: bool = True

    def resume(self, name: str | None) -> bool:
        """Move to the folder that an earlier run marked with `name`, and discard the rest."""
        found = next((each for each in self.earlier if name and _holds(each, name)), None)
        unused, self.earlier = {*self.earlier, self.folder}, []
        self.folder = found or self.folder
        with writing(self.folder):
            for folder in unused - {self.folder}:
                _discard(folder)
            if found:
                self.claim()
        return bool(found)

    def mark(self, name: str, counted: bool = False) -> bool:
        """Make what is written so far survive this run, and a power cut, unless it is too late.

        If the files are `counted`, it shows when a purge of old ones has taken some.
        """
        with self._lock:
            if self._is_open:
                count = _count(self.folder) if counted else 0
                flush(self.folder)
                with created(self.folder / _MARK, self.folder) as file:
                    file.write(f"{name} {count}".encode())
            return self._is_open

    def close(self, keep: bool) -> None:
        """Take no more marks. Unless the work is to be kept, drop any that is there."""
        with self._lock:
            self._is_open = False
            if not keep:
                (self.folder / _MARK).unlink(missing_ok=True)

    def claim(self) -> None:
        """An object store has no locks, so there the latest run to claim a folder has it."""
        if is_remote(self.folder):
            (self.folder / _CLAIM).write_bytes(self._token)

    @property
    def is_claimed(self) -> bool:
        return _content(self.folder / _CLAIM) == self._token


@contextmanager
def staging(
    parent: Path,
    prefix: str,
    blame: object,
    mend: Callable[[Path], object] = lambda folder: None,
    alone: bool = False,
    makes_parent: bool = True,
) -> Iterator[Stage]:
    """Yield a fresh folder. `mend` sees each folder that a run has left, and at last this one.

    If this run must be `alone`, raises `Busy` where it can tell that another is alive.
    """
    with ExitStack() as locks:
        with writing(blame):
            if makes_parent and not is_remote(parent):
                parent.mkdir(parents=True, exist_ok=True)
            stage = Stage(_made(parent, prefix, locks))
        failed = True
        try:
            with writing(blame):
                for folder in _abandoned(stage.folder, prefix, locks, alone):
                    mend(folder)
                    stage.follows = True
                    if _mark(folder) and _is_own(folder) and is_intact(folder):
                        stage.earlier.append(folder)
                    else:
                        _discard(folder)
                stage.claim()
            yield stage
            failed = False
        finally:
            with suppress(Error), writing(blame):  # What is left now, the next run clears.
                stage.close(keep=True)
                mend(stage.folder)
                for folder in (stage.folder, *stage.earlier):
                    if not (failed and _mark(folder)):
                        _discard(folder)


def is_intact(folder: Path) -> bool:
    """Whether nobody has begun to discard a folder in an object store."""
    return not is_remote(folder) or (folder / _CLAIM).exists()


def _made(parent: Path, prefix: str, locks: ExitStack) -> Path:
    if is_remote(parent):
        return parent / f"{prefix}{uuid4().hex}"
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    # The system frees this lock when its process dies, however that happens.
    locks.enter_context(FileLock(folder / _LOCK))
    return folder


def _abandoned(own: Path, prefix: str, locks: ExitStack, alone: bool) -> Iterator[Path]:
    if is_remote(own):
        with suppress(FileNotFoundError):
            yield from [own.parent / n for n, _ in children(own.parent) if n.startswith(prefix)]
        return
    for folder in set(own.parent.glob(f"{glob.escape(prefix)}*")) - {own}:
        if not (alone or _is_own(folder)):
            continue
        try:
            locks.enter_context(FileLock(folder / _LOCK, blocking=False))
        except Timeout:
            if alone:
                raise Busy from None
        else:
            yield folder


def _is_own(folder: Path) -> bool:
    """Work that another user has put in a shared folder is not to be trusted."""
    return is_remote(folder) or folder.lstat().st_uid == os.geteuid()


def _holds(folder: Path, name: str) -> bool:
    marked, _, count = _mark(folder).partition(" ")
    return marked == name and count.isdecimal() and int(count) <= _count(folder)


def _count(folder: Path) -> int:
    """Drafts come and go. An object store is not listed."""
    names = (name for _, _, own in os.walk(str(folder)) for name in own)
    return sum(name != _MARK and not name.startswith(".") for name in names)


def _mark(folder: Path) -> str:
    return _content(folder / _MARK).decode(errors="replace")


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""


def _discard(folder: Path) -> None:
    for name in (_CLAIM, _MARK):  # These go first: the rest is no longer to be trusted.
        (folder / name).unlink(missing_ok=True)
    remove_tree(folder)
