"""From a source's blocks to batches: selecting rows, marking gaps, weighing and grouping."""

import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streampca.core import gaps
from streampca.core.batch import BadRow, Batch
from streampca.core.schema import Features
from streampca.core.sparse import Sparse
from streampca.core.workspace import Array, Workspace
from streampca.errors import Error
from streampca.sources.base import Block, Request, Source, Span
from streampca.sources.joining import Joined, joined

if TYPE_CHECKING:
    import pyarrow as pa

# A tally counts each feature's missing cells under this prefix and the feature's number.
_MISSING_IN = "missing in "
_MOST_NAMED = 10_000

Positions = range | Array


class Prepared(NamedTuple):
    batch: Batch
    keys: "pa.RecordBatch | None"
    positions: Positions  # of each row in its span


@dataclass(frozen=True)
class Reader:
    """Reads spans as a job's settings ask."""

    source: Source
    request: Request
    block_rows: int

    def joined(self, spans: Sequence[Span], gated: bool) -> Iterable[Span]:
        """The same rows with small files joined: if `gated`, only those that share their gates."""
        if not (rows := self.source.joined_rows):
            return spans
        return joined(spans, rows, lambda each: (each.kind, gated and each.gate_name))

    def batches(
        self, span: Span, workspace: Workspace, tally: Counter[str], fitting: bool, with_keys: bool
    ) -> Generator[Prepared, None, None]:
        """Yield a span's rows. For `fitting`, without those that have no part in the fit."""
        schema, done = self.source.schema, 0
        keys = schema.keys if with_keys else ()
        steering = self.request.steering(schema.label_names, not self.source.selects)
        labels = list(dict.fromkeys([*keys, *steering]))
        span.partition.check_unchanged()
        try:
            for stored in self.source.read(span, workspace, labels):
                if stored.tally:
                    tally.update(stored.tally)
                for block in stored.split(self.block_rows):
                    tally["rows_read"] += len(block.rows)
                    positions = range(done, done + len(block.rows))
                    prepared = self._prepared(span, block, positions, keys, tally)
                    yield self._without_unused(prepared, tally) if fitting else prepared
                    done += len(block.rows)
        except BadRow as bad:
            raise self._error(bad, span, done + bad.row) from None
        span.partition.check_unchanged()

    @contextmanager
    def naming_rows(self, span: Span, positions: Positions) -> Iterator[None]:
        """Turn a batch's bad row into an error that says where it is stored."""
        try:
            yield
        except BadRow as bad:
            raise self._error(bad, span, int(positions[bad.row])) from None

    def _error(self, bad: BadRow, span: Span, row: int) -> Error:
        if isinstance(span.partition, Joined):
            span, row = span.partition.located(row)
        return bad.error(self.source.place(span, row), self.source.schema.features)

    def _prepared(
        self,
        span: Span,
        block: Block,
        positions: Positions,
        keys: Sequence[str],
        tally: Counter[str],
    ) -> Prepared:
        request, rows, labels = self.request, block.rows, block.labels
        weights = groups = None
        if labels is not None and request.steering(labels.schema.names, not self.source.selects):
            from streampca.sources import labels as by_labels

            if (select := request.job.input.select) and not self.source.selects:
                kept = np.flatnonzero(by_labels.selected(labels, select))
                tally["rows_unselected"] += len(rows) - len(kept)
                if len(kept) < len(rows):
                    rows = Batch(rows).take(kept).rows
                    labels, positions = labels.take(kept), _some(positions, kept)
            with self.naming_rows(span, positions):
                if request.row_weights:
                    weights = by_labels.weights(labels, request.row_weights)
                if request.center_by:
                    groups = by_labels.groups(labels, request.center_by)
        rows = marked(rows, request.reading.missing_values)
        tally["rows"] += len(rows)
        own_keys = labels.select(keys) if labels is not None and keys else None
        return Prepared(Batch(rows, weights, groups), own_keys, positions)

    def _without_unused(self, prepared: Prepared, tally: Counter[str]) -> Prepared:
        batch, _, positions = prepared
        unused = None if batch.weights is None else batch.weights == 0
        if unused is not None:
            tally["rows_weightless"] += int(unused.sum())
        incomplete = self.count_gaps(batch, tally)
        if incomplete is not None and self.request.reading.missing == "drop":
            unused = incomplete if unused is None else unused | incomplete
        if unused is None or not unused.any():
            return prepared
        kept = np.flatnonzero(~unused)
        return Prepared(batch.take(kept), None, _some(positions, kept))

    def count_gaps(self, batch: Batch, tally: Counter[str]) -> Array | None:
        """Tally the missing cells that the job allows, and return which rows have any."""
        missing, rows = self.request.reading.missing, batch.rows
        if missing == "error" or rows.dtype.kind != "f":
            return None
        if isinstance(rows, Sparse):
            row, feature = rows.where(np.isnan(rows.values))
            incomplete, counts = np.bincount(row, minlength=len(rows)) > 0, np.bincount(feature)
        else:
            incomplete, counts = gaps.counted(rows)
        if not counts.any():
            return None
        tally.update({f"{_MISSING_IN}{j}": int(counts[j]) for j in np.flatnonzero(counts)})
        tally["rows_dropped" if missing == "drop" else "rows_imputed"] += int(incomplete.sum())
        return incomplete


def _some(positions: Positions, which: Array) -> Array:
    return positions.start + which if isinstance(positions, range) else np.asarray(positions[which])


def missing_cells(tally: Counter[str], features: Features) -> dict[str, int]:
    """How many cells each feature lacked, for the features that lacked most."""
    prefixed = (key for key in tally if key.startswith(_MISSING_IN))
    found = sorted((-tally[key], int(key.removeprefix(_MISSING_IN))) for key in prefixed)
    return {features.name(j): -n for n, j in found[:_MOST_NAMED]}


def marked(rows: Any, markers: Sequence[str]) -> Any:
    """Replace numeric markers by NaN, in a copy. Words were the text reader's to handle."""
    if isinstance(rows, Sparse):
        if any(re.fullmatch(r"[+-]?0*\.?0*", marker) and "0" in marker for marker in markers):
            raise Error("input.missing_values cannot hold 0 for sparse data. Remove it.")
        return rows.with_values(marked(rows.values, markers))
    for marker in markers:
        with suppress(ValueError), np.errstate(over="ignore"):
            # A Python float is compared in the cells' own precision, so -999.9 finds float32's.
            if (found := rows == float(marker)).any():
                rows = np.where(found, np.nan, rows)
    return rows
