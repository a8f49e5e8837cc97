"""One .npy file of the main variable, in which each worker fills its own byte range."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from streampca.core.workspace import Workspace
from streampca.errors import Error
from streampca.sinks.base import Results, Sink
from streampca.sinks.concatenation import concatenate, parts_folder
from streampca.storage.locations import is_remote
from streampca.storage.stamps import npy_stamp, npy_trailer


class NpySink(Sink):
    holds_keys = False
    needs_counts = True

    @staticmethod
    def is_ours(path: Path) -> bool:
        return path.is_file() and npy_stamp(path) is not None

    def check(self) -> None:
        if self.layout.causes:
            raise Error(
                "A .npy file holds only scores, so monitor.contributions needs another format."
            )

    def prepare(self) -> None:
        if not is_remote(self.path):
            self.path.write_bytes(self._header())

    def write(self, part: int, results: Iterable[Results], workspace: Workspace) -> None:
        # An object cannot be written at an offset. In a file, a second writer is harmless.
        own, row = parts_folder(self.path) / str(part), self.layout.edges[part]
        with self.created(own) if is_remote(self.path) else self._opened_at(row) as file:
            for values, *_ in results:
                rows = np.ascontiguousarray(values[0], self.layout.variables[0].dtype)
                file.write(rows.reshape(-1).view(np.uint8).data)

    def finish(self) -> None:
        trailer = npy_trailer(self.layout.model_id)
        if is_remote(self.path):
            concatenate(self.path, self._header(), len(self.layout.edges) - 1, trailer)
        else:
            with self._opened_at(self.layout.rows) as file:
                file.write(trailer)

    def _header(self) -> bytes:
        main, header = self.layout.variables[0], io.BytesIO()
        shape = self.layout.rows, *main.shape
        fields = {"descr": main.dtype.str, "fortran_order": False, "shape": shape}
        npy_format.write_array_header_1_0(header, fields)
        return header.getvalue()

    def _opened_at(self, row: int) -> IO[bytes]:
        file = self.path.open("r+b")
        file.seek(len(self._header()) + row * self.layout.variables[0].row_bytes)
        return file
