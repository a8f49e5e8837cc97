"""One pass's part of the saved progress, and the names of its files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any

from streampca.execution.reduction import Node
from streampca.storage.staging import Stage
from streampca.storage.state import digest


@dataclass(eq=False)
class Ledger:
    # All that decides the values, or None if there is no telling when that changes. It may be
    # slow, so it is asked only when something is saved or may be loaded.
    facts: Callable[[], object | None]
    # Where tasks write files that their values vouch for.
    stage: Stage | None = None
    # For each task, the name of rows that stand alone, and that are stored elsewhere when whole.
    groups: Sequence[str] = ()
    known: dict[Node, Any] = field(default_factory=dict)  # from an earlier run
    replaces: Sequence["Ledger"] = ()

    @cached_property
    def name(self) -> str | None:
        return None if (facts := self.facts()) is None else digest(facts)

    @cached_property
    def spans(self) -> dict[str, Node]:
        """The tasks of each group."""
        spans, low = {}, 0
        for group, tasks in groupby(self.groups):
            spans[group] = Node(low, low := low + len(list(tasks)))
        return spans

    def place(self, node: Node) -> tuple[str, Node] | None:
        """A node's file: its stem and range, which do not change as other groups come and go."""
        if not (self.name and self.groups):
            return (self.name, node) if self.name else None
        span = self.spans[group := self.groups[node.low]]
        if not span.holds(node) or span == node:
            return None
        return digest(self.name, group), Node(node.low - span.low, node.high - span.low)

    @cached_property
    def stems(self) -> dict[str, int]:
        """Those of its files, each with its first task."""
        if not (self.name and self.groups):
            return {self.name: 0} if self.name else {}
        return {digest(self.name, group): span.low for group, span in self.spans.items()}
