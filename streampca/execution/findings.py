"""What is noted of rows as they are scored: counts for the gates, and a digest for the report."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from streampca.core import digest
from streampca.core.batch import Batch
from streampca.core.causes import Causes
from streampca.core.digest import Digest, Row, Ruler
from streampca.core.schema import Features
from streampca.core.scoring import Scored, Scorer
from streampca.core.workspace import Array, Workspace
from streampca.sources.base import Partition

if TYPE_CHECKING:
    import pyarrow as pa

_MOST_COUNTS = 40  # for one partition: beyond these, the features that lack fewest cells go
_CAUSES = 3


class Findings(NamedTuple):
    partitions: dict[str, Counter[str]]
    digest: Digest | None

    def merge(self, later: Self) -> Self:
        partitions = self.partitions | later.partitions
        for name in self.partitions.keys() & later.partitions.keys():
            partitions[name] = _trimmed(self.partitions[name] + later.partitions[name])
        return type(self)(
            partitions, self.digest and later.digest and self.digest.merge(later.digest)
        )


@dataclass(frozen=True)
class Watch:
    """What to note."""

    scorer: Scorer
    features: Features
    gates: bool = False
    ruler: Ruler | None = None  # for a digest
    rows: int = 0  # an estimate of all
    causes: int = 0  # to write for each outlier


class _Suspect(NamedTuple):
    """The worst rows of one block. Their causes can wait until they are sure to be shown."""

    numbers: Array
    severities: Array
    q: Array
    t2: Array
    batch: Batch
    keys: "pa.RecordBatch | None"


class Watcher:
    """Follows one task."""

    def __init__(self, watch: Watch, workspace: Workspace) -> None:
        self._watch, self._partitions = watch, dict[str, Counter[str]]()
        self._digest = Digest.empty() if watch.ruler else None
        self._stretches: list[Array] = []
        self._suspects: list[_Suspect] = []
        self._marks: list[tuple[Array, pa.RecordBatch]] = []
        # A row that is milder than twenty of another task's cannot be among the worst.
        self._hints = workspace.hints
        self._rows, self._next_mark, self._threshold = 0, 0, self._hints.get("severity", 0.0)

    def add(
        self,
        partition: Partition,
        counts: Counter[str],
        batch: Batch,
        keys: "pa.RecordBatch | None",
        scored: Scored,
    ) -> None:
        watch, n = self._watch, len(batch.rows)
        if watch.gates:
            own = self._partitions.setdefault(partition.gate_name, Counter())
            own.update(counts, rows=n)
        if watch.ruler and self._digest:
            total = max(watch.rows, self._rows + n)
            stretches, severity = self._digest.count(
                scored, watch.ruler, max(total // digest.STRETCHES // 2, 1)
            )
            self._stretches.append(stretches)
            if len(self._stretches) > digest.STRETCHES:
                self._stretches = [digest.pooled(np.vstack(self._stretches), 4 * digest.STRETCHES)]
            self._note_worst(severity, batch, keys, scored)
            if keys is not None and self._next_mark < self._rows + n:
                step = max(total // digest.MARKS, 1)
                which = np.arange(self._next_mark - self._rows, n, step)
                self._marks.append((self._rows + which, keys.take(which)))
                self._next_mark = self._rows + int(which[-1]) + step
        self._rows += n

    def causes(self, batch: Batch, scored: Scored) -> Causes | None:
        count = self._watch.causes
        return (
            self._watch.scorer.causes(batch, np.flatnonzero(scored.outlier), count)
            if count
            else None
        )

    def findings(self) -> Findings:
        partitions = {name: _trimmed(counts) for name, counts in self._partitions.items()}
        if not (self._digest and self._stretches):
            return Findings(partitions, self._digest)
        marks = (
            Row(number, own)
            for numbers, keys in self._marks
            for number, own in zip(numbers.tolist(), _texts(keys, len(numbers)), strict=True)
        )
        worst = (row for suspect in self._suspects for row in self._described(suspect))
        own = replace(
            self._digest,
            stretches=np.vstack(self._stretches),
            worst=tuple(worst),
            marks=tuple(marks),
        )
        return Findings(partitions, own.trimmed())

    def _note_worst(
        self, severity: Array, batch: Batch, keys: "pa.RecordBatch | None", scored: Scored
    ) -> None:
        if not len(which := np.flatnonzero(severity >= self._threshold)):
            return
        known = np.concatenate([severity[which], *(each.severities for each in self._suspects)])
        known = known[known >= self._threshold]
        if len(known) > digest.WORST:
            room = max(digest.WORST - int((known[len(which) :] >= severity[which].max()).sum()), 0)
            self._threshold = float(np.partition(known, -digest.WORST)[-digest.WORST])
            self._hints["severity"] = self._threshold
            self._suspects = [s for s in self._suspects if s.severities.max() >= self._threshold]
            which = which[severity[which] >= self._threshold]
            which = which[np.argsort(-severity[which], kind="stable")[:room]]
        if len(which):
            numbers = self._rows + which, severity[which], scored.q[which], scored.t2[which]
            self._suspects.append(
                _Suspect(*numbers, batch.take(which), None if keys is None else keys.take(which))
            )

    def _described(self, suspect: _Suspect) -> list[Row]:
        which = np.flatnonzero(suspect.severities >= self._threshold)
        name = self._watch.features.name
        _, features, shares = self._watch.scorer.causes(suspect.batch, which, _CAUSES)
        keys = _texts(suspect.keys, len(suspect.numbers))
        return [
            Row(
                int(suspect.numbers[at]),
                keys[at],
                float(suspect.severities[at]),
                float(suspect.q[at]),
                float(suspect.t2[at]),
                tuple((name(j), share) for j, share in zip(own, parts, strict=True) if j >= 0),
            )
            for at, own, parts in zip(
                which.tolist(), features.tolist(), shares.tolist(), strict=True
            )
        ]


def _trimmed(counts: Counter[str]) -> Counter[str]:
    if len(counts) <= _MOST_COUNTS:
        return counts
    totals = {key: n for key, n in counts.items() if not key[-1].isdigit()}
    return Counter(dict(counts.most_common(_MOST_COUNTS)) | totals)


def _texts(keys: "pa.RecordBatch | None", n: int) -> list[dict[str, str]]:
    if keys is None:
        return [{}] * n
    from streampca.sinks.tables import readable

    def text(value: object) -> str:
        return "" if value is None else str(value).removesuffix(" 00:00:00")[:200]

    return [
        {name: text(value) for name, value in row.items()} for row in readable(keys).to_pylist()
    ]
