"""A bar on a terminal; elsewhere, an occasional log line."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

log = logging.getLogger("streampca")

LOG_SECONDS = 10.0

Advance = Callable[[int], None]


@contextmanager
def progress(title: str, total: int) -> Iterator[Advance]:
    """Yield a function that any thread may call with the number of rows it has finished."""
    lock, began = threading.Lock(), time.monotonic()
    done, logged = 0, began
    shown = log.isEnabledFor(logging.INFO) and sys.stderr is not None and sys.stderr.isatty()
    bar = tqdm(desc=title, total=total, unit=" rows", unit_scale=True) if shown else None

    def report() -> None:
        seconds = max(time.monotonic() - began, 1e-9)
        left = tqdm.format_interval(seconds * (total - done) / max(done, 1))
        ending = f"{left} left" if done < total else f"{seconds:.1f} s"
        log.info(f"{title}: {done:,} of {total:,} rows, {done / seconds:,.0f} rows/s, {ending}")

    def advance(rows: int) -> None:
        nonlocal done, logged
        with lock:
            rows = min(rows, total - done)  # A retried task counts its rows again.
            done += rows
            if bar is not None:
                bar.update(rows)
            elif time.monotonic() - logged >= LOG_SECONDS and done < total:
                logged = time.monotonic()
                report()

    try:
        yield advance
        advance(total)
    finally:
        if bar is not None:
            bar.close()
    if bar is None:
        report()
