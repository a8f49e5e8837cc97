"""A bar on a terminal; elsewhere, an occasional log line."""

import logging
import sys
import threading
import time
from collections.abc import Callable
from typing import Self

from tqdm import tqdm

log = logging.getLogger("streampca")

LOG_SECONDS = 10.0

Advance = Callable[[int], None]


class Progress:
    """Counts the rows that any thread has finished, towards a total that may be an estimate."""

    def __init__(self, title: str, total: int, unit: str = "rows", restored: int = 0) -> None:
        self._title, self._total, self._unit, self._done = title, total, unit, restored
        self._restored = restored
        if restored:
            log.info(f"{title}: going on from saved progress, after {restored:,} {unit}")
        self._lock = threading.Lock()
        self._began = self._logged = time.monotonic()
        shown = log.isEnabledFor(logging.INFO) and sys.stderr is not None and sys.stderr.isatty()
        self._bar = None
        if shown and total:
            self._bar = tqdm(
                desc=title, total=total, initial=restored, unit=f" {unit}", unit_scale=True
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, rows: int) -> None:
        with self._lock:
            rows = max(min(rows, self._total - self._done), 0)
            self._done += rows
            if self._bar is not None:
                self._bar.update(rows)
            elif time.monotonic() - self._logged >= LOG_SECONDS:
                self._logged = time.monotonic()
                left = (
                    self._seconds * (self._total - self._done) / max(self._done - self._restored, 1)
                )
                self._log(f"{tqdm.format_interval(left)} left")

    def finish(self, rows: int) -> None:
        """End on the true count, which estimates and retried tasks may have missed."""
        with self._lock:
            self._total = self._done = rows
            if self._bar is not None:
                self._bar.total = self._bar.n = rows
            else:
                self._log(f"{self._seconds:.1f} s")

    @property
    def _seconds(self) -> float:
        return max(time.monotonic() - self._began, 1e-9)

    def _log(self, ending: str) -> None:
        rate, unit = (self._done - self._restored) / self._seconds, self._unit
        done = f"{self._done:,} of {self._total:,} {unit}"
        log.info(f"{self._title}: {done}, {rate:,.0f} {unit}/s, {ending}")
