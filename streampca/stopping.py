"""Batch systems stop a job with SIGTERM. Leaving by an exception lets it save and tidy up."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def leaving_on_sigterm() -> Iterator[None]:
    """A handler that the caller has set is left alone."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Terminated."))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
