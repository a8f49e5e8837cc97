"""What a cluster's worker runs. It is sent a pass once, and then only numbers of tasks."""

import pickle
import threading
import time
from typing import Any

import distributed

from streampca.execution.reduction import Node, Reduction, Slots

# Progress travels as events, all under one topic: a scheduler keeps each topic for good.
TOPIC = "streampca-progress"
_REPORT_SECONDS = 1.0


class _Pass:
    def __init__(self, token: str, description: bytes) -> None:
        self._reduction: Reduction[Any, Any]
        self._reduction, slots = pickle.loads(description)
        self._token, self._worker = token, distributed.get_worker()
        self._unreported, self._reported_at = 0, time.monotonic()
        self.slots = Slots(slots, self._advance)

    def run(self, low: int, high: int) -> Any:
        return self.slots.value(self._reduction, Node(low, high))

    def merge(self, left: Any, right: Any) -> Any:
        return self._reduction.merged(left, right)

    def _advance(self, rows: int) -> None:
        self._unreported += rows
        if time.monotonic() - self._reported_at >= _REPORT_SECONDS:
            if self._token not in self._worker.data:  # Its client has died.
                release(self._token)
            self._worker.log_event(TOPIC, {self._token: self._unreported})
            self._unreported, self._reported_at = 0, time.monotonic()


_passes: dict[str, _Pass] = {}
_lock = threading.Lock()


def opened(token: str, description: bytes) -> _Pass:
    with _lock:
        if token not in _passes:
            for other, each in list(_passes.items()):
                if other not in each._worker.data:
                    release(other)
            _passes[token] = _Pass(token, description)
        return _passes[token]


def release(token: str) -> None:
    if ended := _passes.pop(token, None):
        ended.slots.stop()
