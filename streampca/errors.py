"""The one exception that callers catch, and helpers for wording it."""

import difflib
import errno
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any


class Error(ValueError):
    """Bad settings or input. The message names the cause and the remedy."""


class GateTripped(Error):
    """A job's results were written, but a partition is past one of its gates."""

    def __init__(self, summary: dict[str, Any]) -> None:
        super().__init__(summary)
        self.summary = summary

    def __str__(self) -> str:
        gates = self.summary["gates"]
        more = [f"And {len(gates) - 10:,} more; the summary lists them all."] * (len(gates) > 10)
        return "\n".join([gate["message"] for gate in gates[:10]] + more)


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
    if size < 1e6:
        return f"{size / 1e3:.3g}kB"
    return f"{size / 1e9:.2f}GB" if size >= 1e9 else f"{size / 1e6:.3g}MB"


# Clients of object stores raise their own types for lost connections and absent credentials.
_CLIENTS = ("botocore", "aiobotocore", "aiohttp", "gcsfs", "google", "azure")


def _is_storage_fault(error: Exception) -> bool:
    return isinstance(error, OSError) or type(error).__module__.partition(".")[0] in _CLIENTS


def _explained(path: object, error: Exception) -> str:
    """The cause and remedy of a fault that is not the content's."""
    cause = "it does not exist" if isinstance(error, FileNotFoundError) else _one_line(error)
    check = (
        "the URL, the endpoint and the credentials"
        if "://" in str(path)
        else "the path and its permissions"
    )
    return f"{cause}. Check {check}."


def _one_line(error: Exception) -> str:
    return " ".join(str(getattr(error, "strerror", None) or error).split()).rstrip(".")


@contextmanager
def reading(path: object, *damage: type[Exception]) -> Iterator[None]:
    """Blame `path` for a failure to read it; `damage` is what its decoder raises."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        # Decoders raise a bare OSError, with no error number, for content that they reject.
        rejected = type(error) is OSError and not error.errno
        if _is_storage_fault(error) and not rejected:
            problem = _explained(path, error)
        elif rejected or isinstance(error, damage):
            problem = f"{_one_line(error)}. It is truncated or damaged: restore or rewrite it."
        else:
            raise
        raise Error(f"Cannot read {path}: {problem}") from error


@contextmanager
def writing(path: object) -> Iterator[None]:
    """Blame `path` for a failure to write it."""
    try:
        yield
    except Exception as error:
        if not _is_storage_fault(error):
            raise
        problem = _explained(path, error)
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            problem = "the disk is full or a quota is reached. Free some space or write elsewhere."
        raise Error(f"Cannot write {path}: {problem} Earlier results are unchanged.") from error


def writing_scratch(folder: str | None) -> AbstractContextManager[None]:
    return writing(f"to compute.scratch ({folder or tempfile.gettempdir()})")
