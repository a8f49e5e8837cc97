"""One .npy file of the main variable, in which each worker fills its own byte range."""

import io
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.lib import format as npy_format

from streampca.core.workspace import Workspace
from streampca.sinks.base import Results, Sink
from streampca.storage.stamps import npy_stamp, npy_trailer


class NpySink(Sink):
    holds_keys = False

    @staticmethod
    def is_ours(path: Path) -> bool:
        return path.is_file() and npy_stamp(path) is not None

    def prepare(self) -> None:
        self.path.write_bytes(self._header())

    def write(self, part: int, results: Iterable[Results], workspace: Workspace) -> None:
        with self.path.open("r+b") as file:
            file.seek(self._position(self.layout.edges[part]))
            for values, _ in results:
                file.write(np.ascontiguousarray(values[0], self.layout.variables[0].dtype).data)

    def finish(self) -> None:
        with self.path.open("r+b") as file:
            file.seek(self._position(self.layout.rows))
            file.write(npy_trailer(self.layout.model_id))

    def _header(self) -> bytes:
        main, header = self.layout.variables[0], io.BytesIO()
        shape = self.layout.rows, *main.shape
        fields = {"descr": main.dtype.str, "fortran_order": False, "shape": shape}
        npy_format.write_array_header_1_0(header, fields)
        return header.getvalue()

    def _position(self, row: int) -> int:
        return len(self._header()) + row * self.layout.variables[0].row_bytes
