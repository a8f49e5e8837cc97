"""The memory budget: how many tasks each stage of a job may run at once."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from streampca.errors import Error, size_text

_TASK_RECORD_BYTES = 2_000
# Compiling both precisions takes this beyond the libraries. A larger job has as much to spare.
_LEAST_HELD = 50_000_000


class Demand(NamedTuple):
    """The bytes that one stage holds."""

    shared: float
    each: float = 0  # for each running task
    result: float = 0  # for each finished task that waits in the merge tree
    cause: str = ""  # what takes most of them, for a refusal
    remedy: str = ""


@dataclass(frozen=True)
class Budget:
    limit: int
    process_bytes: float  # before any row is read
    n_tasks: int
    n_partitions: int
    wanted: int  # tasks at once
    in_processes: bool = False  # each of them is a process of its own

    def peak(self, demand: Demand, slots: int) -> int:
        """Bytes resident at the worst moment, with so many tasks running."""
        base = self._processes * self.process_bytes
        base += _TASK_RECORD_BYTES * (self.n_tasks + self.n_partitions)
        return int(base + max(self._held(demand, slots), self._processes * _LEAST_HELD))

    def most_slots(self, demand: Demand) -> int:
        """The most tasks that can run at once, which may be none."""
        fitting = (n for n in range(self.wanted, 0, -1) if self.peak(demand, n) <= self.limit)
        return next(fitting, 0)

    def slots(self, demand: Demand) -> int:
        """As `most_slots`, but refuses the job if even one task is too many."""
        if slots := self.most_slots(demand):
            return slots
        needed = self.peak(demand, 1)
        cause, remedy = f"Python and its libraries take {size_text(self.process_bytes)}", ""
        if (own := self._held(demand, 1)) > needed / 4 and demand.cause:
            cause, remedy = f"{demand.cause} takes {size_text(own)}", f", or {demand.remedy}"
        enough = size_text(needed * 1.01)  # So that rounding cannot fall short.
        raise Error(
            f"This job needs {enough} of memory, but compute.memory is {size_text(self.limit)}. "
            f"{cause}. Raise compute.memory to {enough}{remedy}."
        )

    def spare(self, demand: Demand, copies: int) -> float:
        """What is left for a thing of which each task holds `copies`, and each result one."""
        slots = self.slots(demand)
        return (self.limit - self.peak(demand, slots)) / (copies * slots + self._waiting(slots))

    @property
    def _processes(self) -> int:
        return 1 + self.wanted * self.in_processes

    def _held(self, demand: Demand, slots: int) -> float:
        copies = self._processes if demand.each else 1
        return copies * demand.shared + slots * demand.each + self._waiting(slots) * demand.result

    def _waiting(self, slots: int) -> int:
        """The tree holds a finished sum for each level, and nearly two behind a slow task."""
        levels = math.ceil(math.log2(self.n_tasks))
        return min(self.n_tasks - 1, levels if slots == 1 else max(2 * levels + slots - 4, 1))
