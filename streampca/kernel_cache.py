"""Compiled kernels on disk, each in a file that is named for all that went into it.

Numba's own cache could run the wrong code. It notices a change only in the kernel's own module, not
in what that inlines, and processes that compile at once can give two kernels the same file number.
"""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


@cache
def _source_digest() -> str:
    return _digest(map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py"))))


class _Files(IndexDataCacheFile):  # type: ignore[misc]
    def __init__(self, folder: str, stem: str) -> None:
        super().__init__(folder, stem, None)
        self._folder, self._stem = Path(folder), stem

    def load(self, key: object) -> Any:
        with suppress(OSError):
            return self._load_data(self._name(key))
        return None

    def save(self, key: object, data: object) -> None:
        with suppress(OSError):  # A full disk costs the next process its compiling, and no more.
            self._save_data(self._name(key), data)
            for file in self._folder.glob("*.nb[ic]"):
                if _source_digest() not in file.name:
                    file.unlink()

    def _name(self, key: object) -> str:
        """`key` holds the arguments' types and the kind of processor."""
        build = _digest([numba.__version__.encode(), repr(key).encode()])
        return f"{self._stem}.{_source_digest()}.{build}.nbc"


class KernelCache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        self._cache_file = _Files(self.cache_path, self._impl.filename_base)
