"""An AnnData that a program already holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from streampca.sources.anndata.source import MAIN, OBS_NAMES, RAW
from streampca.sources.matrices.held import held_matrix
from streampca.sources.matrices.source import Matrix
from streampca.sources.memory import NAME


@dataclass(frozen=True)
class HeldAnnData:
    data: Any

    path = NAME
    fingerprint = None

    def layers(self) -> list[str]:
        parts = {MAIN: self.data.X, RAW: self.data.raw}
        return [name for name, part in parts.items() if part is not None] + list(
            filter(None, self.data.layers)
        )

    def matrix(self, layer: str, scratch: str | None) -> Matrix:
        data = self.data
        return held_matrix(
            data.X if layer == MAIN else data.raw.X if layer == RAW else data.layers[layer]
        )

    def column_names(self, frame: str) -> list[str]:
        table = self._frame(frame)
        return list(dict.fromkeys([table.index.name or OBS_NAMES, *table.columns]))

    def columns(self, frame: str, names: Sequence[str], start: int, stop: int) -> pa.RecordBatch:
        table, index = self._frame(frame).iloc[start:stop], self.column_names(frame)[0]
        columns = (table.index if name == index else table[name] for name in names)
        return pa.record_batch(
            [pa.array(c.to_numpy(), from_pandas=True) for c in columns], names=list(names)
        )

    def _frame(self, frame: str) -> Any:
        return self.data.raw.var if frame == "raw/var" else getattr(self.data, frame)
