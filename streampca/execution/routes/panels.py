"""Rows turned into panels of whole columns, on scratch disk.

However the input is chunked, it is then decoded only once. Each task writes its rows in bands,
and within a band each panel's cells lie together.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from streampca.core.batch import Batch, Groups, check_finite
from streampca.core.sparse import Sparse
from streampca.core.workspace import Array, Workspace
from streampca.errors import Error, writing_scratch
from streampca.execution.memory import BAND_BYTES
from streampca.execution.scan import Part
from streampca.storage.locations import created


class Spooled(NamedTuple):
    """One task's file."""

    name: str
    bands: tuple[int, ...]  # the height of each
    weights: Array | None
    groups: tuple[str, ...]  # each row's label, if the rows have any


@dataclass(frozen=True)
class Spool:
    folder: Path
    n_features: int
    width: int  # of a panel; the last is padded
    dtype: np.dtype

    @property
    def n_panels(self) -> int:
        return -(-self.n_features // self.width)

    def features(self, panel: int) -> slice:
        return slice(panel * self.width, min((panel + 1) * self.width, self.n_features))

    def write(self, part: Part) -> tuple[Spooled]:
        imputes, workspace = part.reader.request.reading.missing == "mean", part.workspace
        height = max(BAND_BYTES // (self.n_features * self.dtype.itemsize), 1)
        height = min(height, max(part.task.rows, 1))
        band = workspace.array("panels of a band", (self.n_panels, height, self.width), self.dtype)
        name, bands, filled = str(part.task.number), list[int](), 0
        weights: list[Array] = []
        groups: list[str] = []

        def flush() -> None:
            nonlocal filled
            for cells in [band] if filled == height else band[:, :filled]:
                file.write(cells.data)
            bands.append(filled)
            filled = 0

        def add(batch: Batch) -> None:
            nonlocal filled
            if isinstance(batch.rows, Sparse):
                for dense in batch.densified(8, workspace, imputes):
                    add(dense)
                return
            with np.errstate(over="ignore", invalid="ignore"):
                if not np.isfinite(batch.rows.sum()):
                    check_finite(batch.rows, imputes)
            if batch.weights is not None:
                weights.append(np.array(batch.weights))
            if batch.groups:
                groups.extend(batch.groups.labels[code] for code in batch.groups.codes)
            rows = batch.rows
            while n := min(len(rows), height - filled):
                self._scatter(rows[:n], band[:, filled : filled + n])
                rows, filled = rows[n:], filled + n
                if filled == height:
                    flush()

        with (
            writing_scratch(str(self.folder.parent)),
            created(self.folder / name, self.folder) as file,
        ):
            part.feed(add)
            if filled:
                flush()
        own = np.concatenate(weights) if weights else None
        return (Spooled(name, tuple(bands), own, tuple(groups)),)

    def _scatter(self, rows: Array, panels: Array) -> None:
        whole, rest = divmod(self.n_features, self.width)
        cells = rows[:, : whole * self.width].reshape(len(rows), whole, self.width)
        panels[:whole] = cells.transpose(1, 0, 2)
        if rest:
            panels[whole, :, :rest] = rows[:, -rest:]


@dataclass(frozen=True, eq=False)
class Panels:
    spool: Spool
    files: tuple[tuple[str, tuple[int, ...]], ...]
    n_rows: int
    weights: Array | None
    groups: Groups | None

    @classmethod
    def of(cls, spool: Spool, written: tuple[Spooled, ...]) -> Self:
        weights = [each.weights for each in written if each.weights is not None]
        names = np.array([label for each in written for label in each.groups], object)
        labels, codes = np.unique(names, return_inverse=True)
        return cls(
            spool,
            tuple((each.name, each.bands) for each in written if each.bands),
            sum(sum(each.bands) for each in written),
            np.concatenate(weights) if weights else None,
            Groups(labels.tolist(), codes) if len(names) else None,
        )

    def read(self, panel: int, workspace: Workspace) -> Batch:
        spool, row = self.spool, 0
        cells = workspace.array("panel", (self.n_rows, spool.width), spool.dtype)
        for name, bands in self.files:
            try:
                with (spool.folder / name).open("rb", buffering=0) as file:
                    start = 0
                    for height in bands:
                        piece = cells[row : row + height]
                        place = start + panel * piece.nbytes
                        if os.preadv(file.fileno(), [piece.data], place) < piece.nbytes:
                            raise OSError("a file there is too short")
                        row, start = row + height, start + spool.n_panels * piece.nbytes
            except OSError as error:
                raise Error(
                    f"Cannot read back the rows in {spool.folder}: {error.strerror or error}. The "
                    "gram solver needs a compute.scratch that every worker can see."
                ) from error
        features = spool.features(panel)
        return Batch(cells[:, : features.stop - features.start], self.weights, self.groups)
