"""Rows from labelled arrays: each is one sample of every variable's kept cells."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from streampca.core.batch import BadRow
from streampca.core.grid import KEPT, MASKED, Grid
from streampca.core.sizes import block_rows
from streampca.core.workspace import Array, Workspace
from streampca.sources.base import Block, Partition, Request, Source, Span, check_unchanged
from streampca.sources.grids.bands import Bands, Steps
from streampca.sources.grids.fields import check_weights
from streampca.sources.grids.packing import Packing, runs_of
from streampca.sources.grids.steps import Label, StepLabels, arrow_labels
from streampca.sources.grids.stores import File, Store
from streampca.sources.preparation import marked
from streampca.storage.locations import children

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True, eq=False)
class Placement:
    """Where a step's cells lie in the box that is read. Files of one layout share this."""

    field: int
    rows: Array  # the offset of each of the step's rows
    axes: tuple[Array, ...]  # what each index along each of the field's dimensions adds to that
    inner: dict[str, Array]  # the stored indexes along the other sample dimensions


class Piece(NamedTuple):
    """A variable's steps in one file."""

    file: File
    name: str
    start: int
    bands: Bands
    packing: Packing
    placement: Placement


@dataclass(frozen=True)
class Stretch(Partition):
    """Steps for which each variable stays in one file."""

    pieces: tuple[Piece, ...]
    n_steps: int
    kept: Array | None  # of the steps, if a selection leaves gaps
    steps: tuple[int, int] | None = None  # in its array, where that is cut into several

    @property
    def name(self) -> str:
        return f"{self.path}[{self.steps[0]}:{self.steps[1]}]" if self.steps else str(self.path)

    def check_unchanged(self) -> None:
        for file in {piece.file.path: piece.file for piece in self.pieces}.values():
            check_unchanged(file.path, file.fingerprint)

    def count(self, start: int, stop: int) -> int:
        return stop - start if self.kept is None else int(self.kept[start:stop].sum())


@dataclass(frozen=True)
class GridSource(Source):
    partitions: Sequence[Stretch]
    labels: Mapping[str, Label]
    scratch: str | None
    markers: tuple[str, ...]
    seeks_mask: bool  # the grid has yet to lose its cells that are always missing
    checks_mask: bool  # the rows are to be fitted, so a masked cell must have no value
    unread: frozenset[str]  # arrays that have no bearing on the results

    selects = True
    plain_labels = True

    @property
    def libraries(self) -> set[str]:
        return {stretch.pieces[0].file.library for stretch in self.partitions[:1]}

    @property
    def converts(self) -> bool:
        plain = (each.pieces[0] for each in self.partitions if self._is_plain(each))
        return any(piece.bands.dtype != self.schema.dtype for piece in plain)

    @property
    def read_bytes(self) -> int:
        def held(stretch: Stretch) -> int:
            bands = sum(piece.bands.read_bytes(stretch.n_steps) for piece in stretch.pieces)
            rows = min(self._block_steps, stretch.n_steps) * self._step_rows
            return bands + (
                0 if self._is_plain(stretch) else rows * cells * self.schema.dtype.itemsize
            )

        features = self.schema.features
        cells = len(features) + (features.masked if isinstance(features, Grid) else 0)
        return max(map(held, self.partitions), default=0) + 16 * cells

    def spans(self, rows: int) -> Iterator[Span]:
        for stretch in self.partitions:
            tallest = max(stretch.pieces, key=lambda piece: piece.bands.height)
            height = tallest.bands.height
            step = max(round(rows / self._step_rows / height), 1) * height
            inside = range(step - tallest.start % height, stretch.n_steps, step)
            for start, stop in pairwise([0, *inside, stretch.n_steps]):
                if count := stretch.count(start, stop):
                    yield Span(stretch, start, stop, count * self._step_rows)

    def files(self) -> dict[Path, str | None] | None:
        files = {piece.file.path: piece.file for each in self.partitions for piece in each.pieces}
        found: dict[Path, str | None] = {}
        for path, file in files.items() if self.portable else ():
            if file.fingerprint or not self.unread:
                found[path] = file.fingerprint
            else:  # A Zarr group may hold far more than is read.
                found |= {
                    path / name: None for name, _ in children(path) if name not in self.unread
                }
        return found or None

    def unmasked_span(self) -> Span | None:
        return Span(self.partitions[0], 0, 1, self._step_rows) if self.seeks_mask else None

    def in_periods(self, request: Request) -> Self:
        from streampca.sources.grids.periods import periods

        steering = list(request.steering(self.schema.label_names, selects=False))
        m = len(self.schema.features)
        own = [
            each
            for whole in self.partitions
            for each in periods(whole, self.schema.samples, m, steering)
        ]
        return replace(self, partitions=own)

    def keeping(self, seen: Array) -> Self:
        assert isinstance(self.schema.features, Grid)
        grid = self.schema.features.keeping(seen)
        for field in grid.fields:
            check_weights(field)
        return replace(self, schema=replace(self.schema, features=grid), seeks_mask=False)

    def read(self, span: Span, workspace: Workspace, labels: Sequence[str]) -> Iterator[Block]:
        stretch = span.partition
        assert isinstance(stretch, Stretch)
        with ExitStack() as stack:
            files = {piece.file.path: piece.file for piece in stretch.pieces}
            stores = {path: stack.enter_context(file.open()) for path, file in files.items()}
            own = self._labels(stores[stretch.path], stretch, span, labels) if labels else None
            streams = [self._steps(stores[p.file.path], p, span, workspace) for p in stretch.pieces]
            step, is_plain = span.start, self._is_plain(stretch)
            for bands, absent in _in_step(streams, None if is_plain else self._block_steps):
                n, first = len(bands[0]), (step - span.start) * self._step_rows
                some = None if own is None else own.slice(first, n * self._step_rows)
                if stretch.kept is not None:
                    kept = stretch.kept[step : step + n]
                    bands = [band[kept] for band in bands]
                    some = None if some is None else some.filter(kept.repeat(self._step_rows))
                step += n
                if len(bands[0]):
                    rows = bands[0] if is_plain else self._gathered(stretch, bands, workspace)
                    rows = rows.reshape(len(bands[0]) * self._step_rows, -1)
                    yield Block(rows, some, {"absent_chunks": absent})

    def place(self, span: Span, row: int) -> str:
        stretch, samples = span.partition, self.schema.samples
        assert isinstance(stretch, Stretch)
        step, within = divmod(row, self._step_rows)
        if stretch.kept is not None:
            step = int(np.flatnonzero(stretch.kept[span.start :])[step])
        piece, step = stretch.pieces[0], stretch.pieces[0].start + span.start + step
        index = (
            zip(samples.dims[1:], np.unravel_index(within, samples.inner), strict=True)
            if samples.inner
            else ()
        )
        inner = "".join(f", {dim} {piece.placement.inner[dim][at]}" for dim, at in index)
        name = samples.dims[0] if inner else "row"
        return f"{name} {step:,}{inner} (counting from 0) of {stretch.path}"

    def _steps(
        self, store: Store, piece: Piece, span: Span, workspace: Workspace
    ) -> Iterator[Steps]:
        array, name = store.array(piece.name), f"band {piece.placement.field}"
        assert array is not None
        start, stop = piece.start + span.start, piece.start + span.stop
        return piece.bands.read(array, start, stop, workspace, self.scratch, name)

    def _gathered(self, stretch: Stretch, bands: list[Array], workspace: Workspace) -> Array:
        m, n = len(self.schema.features), len(bands[0]) * self._step_rows
        rows, first = workspace.array("block", (n, m), self.schema.dtype), 0
        for piece, band in zip(stretch.pieces, bands, strict=True):
            runs = self._runs(piece.placement, KEPT)
            piece.packing.gather(band, piece.placement.rows, runs, rows, first)
            first += int(runs[:, 1].sum())
            if self.checks_mask:
                self._check_mask(piece, band, workspace)
        return rows

    def _check_mask(self, piece: Piece, band: Array, workspace: Workspace) -> None:
        runs, grid = self._runs(piece.placement, MASKED), self.schema.features
        if not (len(runs) and isinstance(grid, Grid)):
            return
        rows = workspace.array(
            "masked", (len(band) * self._step_rows, int(runs[:, 1].sum())), self.schema.dtype
        )
        piece.packing.gather(band, piece.placement.rows, runs, rows, 0)
        if not (gaps := np.isnan(marked(rows, self.markers))).all():
            row, cell = np.unravel_index(gaps.argmin(), gaps.shape)
            field = grid.fields[piece.placement.field]
            name = field.cell_name(int(np.flatnonzero(field.states == MASKED)[cell]))
            raise BadRow(
                int(row),
                f"Cell {name} is missing (NaN or a fill value) in the first row, but not",
                "Only cells that are always missing are masked. For other gaps, set input.missing "
                "to drop or mean, and fit all the rows together.",
            )

    def _runs(self, placement: Placement, state: int) -> Array:
        """Where a field's cells that are in this state lie in a step."""
        if (key := (id(placement), state)) not in self._known_runs:
            offsets = np.asarray(sum(np.ix_(*placement.axes)), np.int64).ravel()
            grid = self.schema.features
            states = grid.fields[placement.field].states.ravel() if isinstance(grid, Grid) else KEPT
            self._known_runs[key] = runs_of(
                offsets[np.broadcast_to(states == state, offsets.shape)]
            )
        return self._known_runs[key]

    def _is_plain(self, stretch: Stretch) -> bool:
        """Whether the steps are rows as they lie."""
        [piece, *others], m = stretch.pieces, len(self.schema.features)
        packing, placement = piece.packing, piece.placement
        return (
            not (
                others or packing.fills or packing.is_scaled or packing.stored != piece.bands.dtype
            )
            and math.prod(high - low for low, high in piece.bands.box) == m * self._step_rows
            and len(self._runs(placement, KEPT)) == 1
            and bool((placement.rows == m * np.arange(self._step_rows)).all())
        )

    def _labels(
        self, store: Store, stretch: Stretch, span: Span, names: Sequence[str]
    ) -> "pa.RecordBatch":
        samples, piece = self.schema.samples, stretch.pieces[0]
        steps, coordinates = StepLabels(store, piece.name, samples.dims[0]), []
        for name in names:
            if (own := samples.coordinates.get(name)) is None:
                own = steps.read(name, piece.start + span.start, piece.start + span.stop)
                own = replace(own, values=self.labels[name].values(own)).taken(
                    piece.placement.inner
                )
            coordinates.append(own)
        return arrow_labels(
            self.schema.of_labels(names), coordinates, samples, span.stop - span.start
        )

    @cached_property
    def _known_runs(self) -> dict[tuple[int, int], Array]:
        return {}

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key != "_known_runs"}

    @property
    def _step_rows(self) -> int:
        return math.prod(self.schema.samples.inner)

    @property
    def _block_steps(self) -> int:
        rows = block_rows(len(self.schema.features), self.schema.dtype.itemsize)
        return max(rows // self._step_rows, 1)


@dataclass(frozen=True)
class HeldGridSource(GridSource):
    portable = False


def _in_step(streams: list[Iterator[Steps]], most: int | None) -> Iterator[tuple[list[Array], int]]:
    """Yield the same steps of every stream, and how many absent chunks they met."""
    waiting: list[Array] = [np.zeros(0)] * len(streams)
    while True:
        absent = 0
        for number, stream in enumerate(streams):
            if not len(waiting[number]):
                if (steps := next(stream, None)) is None:
                    return
                waiting[number], absent = steps.cells, absent + steps.absent
        n = min(most or len(waiting[0]), *map(len, waiting))
        yield [cells[:n] for cells in waiting], absent
        waiting = [cells[n:] for cells in waiting]
