"""The one exception that callers catch, and helpers for wording it."""

import difflib
import errno
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager


class Error(ValueError):
    """Bad settings or input. The message names the cause and the remedy."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """Point to the known name nearest to a mistyped one, or else list the known names."""
    names = list(known)
    if nearest := difflib.get_close_matches(name, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {listing(names)}."


def listing(names: Iterable[object], most: int = 8) -> str:
    """Join names with commas, cutting a long list short."""
    words = [str(name) for name in names]
    rest = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def size_text(size: float) -> str:
    """Spell a number of bytes in a form that `compute.memory` accepts."""
    return f"{size / 1e9:.2f}GB" if size >= 1e9 else f"{size / 1e6:.3g}MB"


@contextmanager
def reading(path: object, *damage: type[Exception]) -> Iterator[None]:
    """Blame `path` for a failure to read it; `damage` is what its decoder raises."""
    expected: tuple[type[Exception], ...] = OSError, *damage
    try:
        yield
    except Error:
        raise
    except expected as error:
        if isinstance(error, OSError) and error.errno:
            cause, remedy = error.strerror, "Check the path and its permissions."
        else:
            cause, remedy = str(error), "It is truncated or damaged: restore or rewrite it."
        raise Error(f"Cannot read {path}: {' '.join(str(cause).split()).rstrip('.')}. {remedy}") from error


@contextmanager
def writing(path: object) -> Iterator[None]:
    """Blame `path` for a failure to write it."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            problem = "the disk is full or a quota is reached. Free some space or write elsewhere."
        else:
            problem = f"{error.strerror or error}. Check the path and its permissions."
        raise Error(f"Cannot write {path}: {problem} Earlier results are unchanged.") from error


def writing_scratch(folder: str | None) -> AbstractContextManager[None]:
    return writing(f"to compute.scratch ({folder or tempfile.gettempdir()})")
