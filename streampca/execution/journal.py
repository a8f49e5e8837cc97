"""Saved progress: the finished nodes of each pass's merge tree.

A node's value depends only on its rows, so a run that loads it gets the same bits as one that
makes it. Each is saved once some of its work is a few seconds old, by a thread of its own.
"""

import logging
import math
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from streampca.errors import ClusterLost, Error, writing
from streampca.execution.ledger import Ledger
from streampca.execution.reduction import Node, T
from streampca.execution.walk import Held
from streampca.storage import archive
from streampca.storage.locations import children
from streampca.storage.staging import Stage

log = logging.getLogger("streampca")

_UNKNOWABLE = "Progress is not saved, since a rerun could not tell whether the input is the same."
_WHOLE = Node(0, 1)
_FILE = re.compile(r"(\w+)-(\d+)-(\d+)\.npz")
_FETCH_SECONDS, _LEAVING_SECONDS = 5.0, 20.0
_MOST_HELD_BYTES = 8 << 20  # of the results of passes that are over


class _Unsaved(NamedTuple):
    since: float
    value: Held[Any]


class Journal:
    """Without a stage, it saves nothing."""

    def __init__(
        self, stage: Stage | None = None, job: Callable[[], str] = str, seconds: float = math.inf
    ) -> None:
        self._stage, self._job, self._seconds = stage, cache(job), seconds
        self.began = time.time()
        self._ledgers: list[Ledger] = []
        self._unsaved: dict[tuple[Ledger, Node], _Unsaved] = {}
        self._files: set[tuple[str, Node]] = set()
        self._lock, self._over = threading.Lock(), threading.Event()
        self._saves_all = self._has_saved = False
        self._is_on, self._said = bool(stage), set[int]()
        self._thread: threading.Thread | None = None
        if stage and stage.earlier and stage.resume(self._job()):
            names = filter(None, (_FILE.fullmatch(name) for name, _ in children(stage.folder)))
            self._files = {(name[1], Node(int(name[2]), int(name[3]))) for name in names}

    def ledger(
        self,
        facts: Callable[[], object | None],
        stage: Stage | None = None,
        groups: Sequence[str] = (),
    ) -> Ledger:
        """Begin a pass. If it goes on from an earlier run, `stage` moves to that run's files."""
        ledger = Ledger(lambda: (own := facts()) and (self._job(), own), stage, groups)
        if not self._is_on:
            if stage:
                stage.resume(None)
            return ledger
        self._hurry_large()
        self._ledgers.append(ledger)
        files = self._files_of([ledger])
        if stage and not stage.resume(ledger.name if files else None):
            self._remove(files)
            return ledger
        for stem, own in sorted(files, key=lambda file: -file[1].size):
            node = Node(ledger.stems[stem] + own.low, ledger.stems[stem] + own.high)
            if not any(larger.holds(node) for larger in ledger.known):
                try:
                    ledger.known[node] = archive.rebuilt(*archive.read(self._path(stem, own)))
                except archive.DAMAGE:  # `Error` is among them, and the work can be redone.
                    self._remove({(stem, own)})
        return ledger

    def once(self, facts: Callable[[], object | None], make: Callable[[], T]) -> tuple[T, bool]:
        """Return a result that stands for all the passes that make it, and if it was loaded."""
        ledger, first = self.ledger(facts), len(self._ledgers)
        if _WHOLE in ledger.known:
            return ledger.known.pop(_WHOLE), True
        value, ledger.replaces = make(), self._ledgers[first:]
        with self._lock:
            parts = [key for key in self._unsaved if key[0] in ledger.replaces]
        self._keep((ledger, _WHOLE), Held(value), parts)
        return value, False

    def keep(self, ledger: Ledger, node: Node, value: Held[Any], parts: Sequence[Node]) -> None:
        """Note a finished node, which replaces the `parts` that were merged into it."""
        self._keep((ledger, node), value, [(ledger, part) for part in parts])

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Save what falls due meanwhile."""
        self._thread = threading.Thread(None, self._save_until_over, "streampca-save", daemon=True)
        self._thread.start()
        try:
            with self.guarding():
                yield
        finally:
            self._stop()

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """If the run is stopped from outside, save all, before workers and files are let go."""
        try:
            yield
        except (KeyboardInterrupt, SystemExit, ClusterLost):
            self._saves_all = True
            self._stop()
            raise

    def _stop(self) -> None:
        self._over.set()
        if self._is_on and self._thread:
            self._thread.join(_LEAVING_SECONDS)
        self._is_on = False

    def _keep(
        self, key: tuple[Ledger, Node], value: Held[Any], parts: Sequence[tuple[Ledger, Node]]
    ) -> None:
        if self._is_on:
            with self._lock:
                ages = [self._unsaved.pop(part).since for part in parts if part in self._unsaved]
                self._unsaved[key] = _Unsaved(min(ages, default=time.monotonic()), value)

    def _hurry_large(self) -> None:
        """Nothing else holds the results of earlier passes, so the budget has no room for them."""
        with self._lock:
            over = [k for k, each in self._unsaved.items() if each.since > 0 and not k[0].replaces]
            arrays = (archive.flattened(self._unsaved[key].value.value())[1] for key in over)
            if sum(array.nbytes for own in arrays for array in own.values()) > _MOST_HELD_BYTES:
                self._unsaved |= {key: self._unsaved[key]._replace(since=-math.inf) for key in over}

    def _save_until_over(self) -> None:
        while not self._over.wait(min(self._seconds / 4, 0.25)):
            self._save(time.monotonic() - self._seconds)
        if self._saves_all:
            self._save(math.inf)
            if self._files:
                log.info("Progress is saved. Run the same command to go on.")
        with self._lock:
            self._unsaved.clear()

    def _save(self, older_than: float) -> None:
        with self._lock:
            due = {key: each for key, each in self._unsaved.items() if each.since <= older_than}
        marked, deadline = dict[Ledger, bool](), time.monotonic() + _FETCH_SECONDS
        for (ledger, node), each in sorted(due.items(), key=lambda item: item[1].since):
            if not (self._stage and self._is_on) or (self._over.is_set() and not self._saves_all):
                return
            if not _fetched(each.value, deadline - time.monotonic()):
                continue
            try:
                if not ledger.name:
                    self._say_once(logging.INFO, _UNKNOWABLE)
                elif place := ledger.place(node):
                    with writing(self._stage.folder):
                        if ledger.stage and ledger not in marked:
                            marked[ledger] = ledger.stage.mark(ledger.name, counted=True)
                        if marked.get(ledger, True):
                            self._write(ledger, place, each.value.value())
            except Error as error:  # The job goes on, and a later node will hold this one.
                self._say_once(logging.WARNING, f"Warning: some progress was not saved. {error}")
            with self._lock:
                self._unsaved.pop((ledger, node), None)

    def _say_once(self, level: int, message: str) -> None:
        if level not in self._said:
            self._said.add(level)
            log.log(level, message)

    def _write(self, ledger: Ledger, place: tuple[str, Node], value: object) -> None:
        assert self._stage
        stale = {file for file in self._files if file[0] == place[0] and place[1].holds(file[1])}
        stale |= self._files_of(ledger.replaces)
        if not self._has_saved:  # What this run has not asked for by now is of another input.
            stale |= self._files - self._files_of(self._ledgers)
            self._stage.mark(self._job())
            self._has_saved = True
        archive.write(self._path(*place), *archive.flattened(value))
        self._files = self._files | {place}
        self._remove(stale - {place})

    def _files_of(self, ledgers: Sequence[Ledger]) -> set[tuple[str, Node]]:
        return {file for file in self._files if any(file[0] in each.stems for each in ledgers)}

    def _remove(self, files: set[tuple[str, Node]]) -> None:
        for file in files:
            self._path(*file).unlink(missing_ok=True)
        self._files = self._files - files

    def _path(self, stem: str, node: Node) -> Path:
        assert self._stage
        return self._stage.folder / f"{stem}-{node.low}-{node.high}.npz"


def _fetched(value: Held[Any], timeout: float) -> bool:
    """A worker may have taken the value with it. The pass itself will hear of that."""
    if value.remote is not None and timeout > 0:
        with suppress(Exception):
            value.value(timeout)
    return value.remote is None
