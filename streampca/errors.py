"""The one exception that callers catch, and helpers for wording it."""

import difflib
import errno
import logging
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

T = TypeVar("T")


class Error(ValueError):
    """Bad settings or input. The message names the cause and the remedy."""


class Unreachable(Error):
    """A file or a store could not be reached."""


class PassingFault(Unreachable):
    """The same, for a cause that often goes away."""


class ClusterLost(Error):
    """The scheduler or too many workers died. Neither the settings nor the input is at fault."""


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


# s3fs reports a 503 as EBUSY, and a 500 as EREMOTEIO.
_PASSING_NUMBERS = {
    errno.EAGAIN,
    errno.EBUSY,
    errno.EIO,
    errno.ESTALE,
    getattr(errno, "EREMOTEIO", -1),
}
_PASSING_NAME = re.compile("Connection|Disconnected|Timeout|Payload|Incomplete|Streaming")
_PASSING_STATUSES = {408, 429, 500, 502, 503, 504}
_ATTEMPTS, _FIRST_WAIT = 6, 0.5


def retried(work: Callable[..., T], *arguments: object) -> T:
    """Call something that can be repeated, for some 15 seconds while a fault may pass."""
    try:
        return work(*arguments)  # Most calls never load the library.
    except PassingFault as fault:
        logging.getLogger("streampca").info(f"Trying again. {fault}")
    import tenacity

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(PassingFault),
        wait=tenacity.wait_exponential(2 * _FIRST_WAIT) + tenacity.wait_random(0, _FIRST_WAIT),
        stop=tenacity.stop_after_attempt(_ATTEMPTS - 1),
        reraise=True,
    )(work, *arguments)


def is_passing(error: BaseException) -> bool:
    # fsspec calls any failure to look at a URL "not found", and keeps the real one as the cause.
    return bool(
        getattr(error, "errno", None) in _PASSING_NUMBERS
        or getattr(error, "status", None) in _PASSING_STATUSES
        or any(_PASSING_NAME.search(kind.__name__) for kind in type(error).__mro__)
        or (error.__cause__ and is_passing(error.__cause__))
    )


def _unreachable(error: BaseException) -> type[Unreachable]:
    return PassingFault if is_passing(error) else Unreachable


def _is_storage_fault(error: Exception) -> bool:
    return isinstance(error, OSError) or type(error).__module__.partition(".")[0] in _CLIENTS


def _explained(path: object, error: Exception) -> str:
    """The cause and remedy of a fault that is not the content's."""
    if isinstance(error, FileNotFoundError):
        cause = _one_line(error.__cause__ or error) if is_passing(error) else "it does not exist"
    else:
        cause = _one_line(error)
    check = (
        "the URL, the endpoint and the credentials"
        if "://" in str(path)
        else "the path and its permissions"
    )
    return f"{cause}. Check {check}."


def _one_line(error: BaseException) -> str:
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
            raise _unreachable(error)(f"Cannot read {path}: {_explained(path, error)}") from error
        if not (rejected or isinstance(error, damage)):
            raise
        problem = f"{_one_line(error)}. It is truncated or damaged: restore or rewrite it."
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
        kind: type[Error] = _unreachable(error)
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            kind = Error
            problem = "the disk is full or a quota is reached. Free some space or write elsewhere."
        raise kind(f"Cannot write {path}: {problem} Earlier results are unchanged.") from error


def writing_scratch(folder: str | None) -> AbstractContextManager[None]:
    return writing(scratch_name(folder))


def scratch_name(folder: str | None) -> str:
    return f"to compute.scratch ({folder or tempfile.gettempdir()})"
