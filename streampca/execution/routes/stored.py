"""The covariance route, one summary for each partition, each saved as soon as it is whole."""

import zlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby

from streampca.core.moments import Moments
from streampca.core.sample import FEWEST_ROWS, MOST_ROWS, Sample
from streampca.execution.routes import covariance
from streampca.execution.routes.common import FLOAT64
from streampca.execution.scan import Part, Scan
from streampca.storage.state import StateFolder, Stored, digest

# A partition keeps this many times its share of the sample, so that fewer partitions do too.
_SAMPLE_SPARE = 2

# For each summary that is not yet whole: what it has, and from how many tasks.
Unfinished = dict[str, tuple[Stored, int]]


@dataclass(frozen=True)
class _Saver:
    folder: StateFolder
    names: tuple[str, ...]  # of each task's summary
    firsts: Mapping[str, int]  # each summary's first task
    tasks: Mapping[str, int]
    samples: Mapping[str, Sample]
    room: float

    def gather(self, part: Part) -> Unfinished:
        name = self.names[part.task.number]
        stream = zlib.crc32(name.encode()) << 24
        own = covariance.gather_part(
            FLOAT64, self.room, self.samples[name], stream + (1 << 23) - self.firsts[name], part
        )
        return self.merge({}, {name: (Stored(*own, Counter(part.tally)), 1)})

    def merge(self, a: Unfinished, b: Unfinished) -> Unfinished:
        merged = a | b
        for name in a.keys() & b.keys():
            merged[name] = a[name][0].merge(b[name][0]), a[name][1] + b[name][1]
        for name in [name for name, (_, done) in merged.items() if done == self.tasks[name]]:
            self.folder.save(name, merged.pop(name)[0])
        return merged


def save_summaries(
    scan: Scan, folder: StateFolder, names: Mapping[str, str], in_all: int
) -> Counter[str]:
    """Summarize a source whose tasks each lie in one summary, of so many `in_all`.

    `names` gives the summary of each of its partitions. Returns the tally.
    """
    plan, rows = scan.plan, Counter[str]()
    of_tasks = tuple(
        names[task.spans[0].partition.name] if task.spans else "" for task in plan.tasks
    )
    for name, task in zip(of_tasks, plan.tasks, strict=True):
        rows[name] += task.rows
    size = min(max((32 << 20) // plan.footprint.row_bytes, FEWEST_ROWS), MOST_ROWS)
    # Nothing here depends on which others are read, or a resumed run would have other bits.
    share = max(_SAMPLE_SPARE * size / in_all, FEWEST_ROWS)
    samples = {name: Sample(size, min(share / max(n, 1), 1.0)) for name, n in rows.items()}
    firsts = {name: number for number, name in reversed(list(enumerate(of_tasks)))}
    demand, room = covariance.demand_and_room(scan, FLOAT64)
    saver = _Saver(folder, of_tasks, firsts, Counter(of_tasks), samples, room)
    tally = Counter[str]()
    if plan.tasks[0].spans:
        # A summary's name holds its rows' fingerprints, but not how they are cut into tasks.
        cuts = {
            name: digest(name, [[s[1:] for s in task.spans] for task in own])
            for name, own in groupby(plan.tasks, lambda task: of_tasks[task.number])
        }
        groups = [cuts[name] for name in of_tasks]
        ledger = scan.runtime.journal.ledger(lambda: ("summaries", in_all), groups=groups)
        tally = scan.fold(saver.gather, saver.merge, "Fitting", demand, ledger).tally
    for name in set(names.values()) - set(of_tasks):  # It has no rows, and so no task.
        folder.save(name, Stored(Moments.empty(plan.footprint.n_features), Sample(size), Counter()))
    return tally
