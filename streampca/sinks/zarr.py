"""A Zarr v3 group that xarray opens as it is.

Writers that share a chunk would lose each other's rows. Chunks here are uncompressed (floats
barely compress), so a chunk is just its rows' bytes in order: a part streams the chunks that
it owns straight to their files, and its share of any other to a piece, to be joined later.
"""

import json
import math
import shutil
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import zarr

from streampca.core.workspace import Array, Workspace
from streampca.sinks.base import Results, Sink, refuse_collisions
from streampca.storage.locations import make_folder, open_file, remove_tree
from streampca.storage.stamps import MODEL_ID, STAMP

_CHUNK_BYTES = 4 << 20
_PIECES = ".pieces"


class _Stored(NamedTuple):
    """One array of the group, chunked along its samples alone."""

    name: str
    dtype: np.dtype
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    attributes: dict[str, Any]


class ZarrSink(Sink):
    needs_counts = True

    @staticmethod
    def is_ours(path: Path) -> bool:
        try:
            arrays = json.loads((path / "zarr.json").read_bytes())["attributes"][STAMP]["arrays"]
        except (OSError, ValueError, KeyError, TypeError):
            return False
        return {child.name for child in path.iterdir()} <= {*arrays, "zarr.json", ".DS_Store"}

    def check(self) -> None:
        variables = self.layout.variables
        taken = [name for variable in variables for name in (variable.name, *variable.dims)]
        refuse_collisions([array.name for array in self._arrays[len(variables) :]], taken)

    def prepare(self) -> None:
        layout, main = self.layout, self.layout.variables[0]
        names = [array.name for array in self._arrays] + list(main.dims if main.labels else ())
        stamp = {MODEL_ID: layout.model_id, "arrays": names}
        group = zarr.create_group(
            str(self.path), attributes={MODEL_ID: layout.model_id, STAMP: stamp}
        )
        for name, dtype, dims, shape, attributes in self._arrays:
            group.create_array(
                name,
                shape=(layout.rows, *shape),
                chunks=(self._chunk_rows, *shape),
                dtype=dtype,
                fill_value=np.nan if dtype.kind == "f" else None,
                compressors=None,
                dimension_names=(layout.sample_dim, *dims),
                attributes=attributes,
                chunk_key_encoding={"name": "default", "separator": "."},
            )
        if main.labels:
            text = isinstance(main.labels[0], str)
            labels = np.array(main.labels, np.dtypes.StringDType() if text else np.int64)
            group.create_array(main.dims[0], data=labels, dimension_names=main.dims)
        make_folder(self.path / _PIECES)

    def write(self, part: int, results: Iterable[Results], workspace: Workspace) -> None:
        size, row = self._chunk_rows, self.layout.edges[part]
        with ExitStack() as stack:
            files: list[IO[bytes]] = []
            for values, keys in results:
                columns = [*values, *self._key_values(keys)]
                while len(columns[0]):
                    if not files or row % size == 0:
                        stack.close()
                        files = [
                            stack.enter_context(self._opened(a, row, part)) for a in self._arrays
                        ]
                    n = min(size - row % size, len(columns[0]))
                    for array, file, column in zip(self._arrays, files, columns, strict=True):
                        file.write(_encoded(column[:n], array.dtype))
                    columns, row = [column[n:] for column in columns], row + n
            if files and row == self.layout.rows:
                for array, file in zip(self._arrays, files, strict=True):
                    file.write(bytes(-row % size * _blank_bytes(array)))

    def joins(self) -> Sequence[Callable[[], None]]:
        size, writers = self._chunk_rows, dict[int, list[int]]()
        for part, (start, stop) in enumerate(pairwise(self.layout.edges)):
            for chunk in {start // size, (stop - 1) // size} if start < stop else ():
                writers.setdefault(chunk, []).append(part)
        return [partial(self._join, chunk, parts) for chunk, parts in writers.items() if parts[1:]]

    def finish(self) -> None:
        remove_tree(self.path / _PIECES)
        with warnings.catch_warnings():  # It is not yet in the standard, but xarray expects it.
            warnings.filterwarnings("ignore", "Consolidated metadata")
            zarr.consolidate_metadata(str(self.path))

    @cached_property
    def _chunk_rows(self) -> int:
        """Where the parts are equally long, one part: then no chunk is shared."""
        layout = self.layout
        usual = min(max(_CHUNK_BYTES // layout.variables[0].row_bytes, 1), 1 << 20)
        common = math.gcd(*layout.edges[:-1])
        return common if usual // 8 < common <= usual * 8 else max(min(usual, layout.rows), 1)

    @cached_property
    def _arrays(self) -> list[_Stored]:
        keys = []
        if self.layout.keys:
            from streampca.sinks.zarr_keys import array_name, storage

            for field in self.layout.keys:
                dtype, attributes = storage(field)
                keys.append(_Stored(array_name(field.name), dtype, (), (), attributes))
        labels = " ".join(key.name for key in keys if key.name != self.layout.sample_dim)
        linked = {"coordinates": labels} if labels else {}
        return [
            _Stored(v.name, v.dtype, v.dims, v.shape, linked) for v in self.layout.variables
        ] + keys

    def _key_values(self, keys: Any) -> list[Array]:
        if keys is None:
            return []
        from streampca.sinks.zarr_keys import stored_values

        return list(map(stored_values, keys.columns, keys.schema))

    def _opened(self, array: _Stored, row: int, part: int) -> IO[bytes]:
        """Open the file for a part's rows of the chunk that holds `row`."""
        size, chunk = self._chunk_rows, row // self._chunk_rows
        owned = row % size == 0 and min(row + size, self.layout.rows) <= self.layout.edges[part + 1]
        file = open_file(
            self._chunk(array, chunk) if owned else self._piece(array, chunk, part), "wb"
        )
        if row % size == 0 and array.dtype.kind == "T":
            file.write(size.to_bytes(4, "little"))
        return file

    def _chunk(self, array: _Stored, chunk: int) -> Path:
        return self.path / array.name / (f"c.{chunk}" + ".0" * len(array.shape))

    def _piece(self, array: _Stored, chunk: int, part: int) -> Path:
        return self.path / _PIECES / f"{array.name}.{chunk}.{part}"

    def _join(self, chunk: int, parts: list[int]) -> None:
        for array in self._arrays:
            with open_file(self._chunk(array, chunk), "wb") as file:
                for part in parts:
                    with open_file(self._piece(array, chunk, part)) as piece:
                        shutil.copyfileobj(piece, file, _CHUNK_BYTES)


def _encoded(values: Array, dtype: np.dtype) -> bytes | memoryview:
    if dtype.kind == "T":
        from streampca.sinks.zarr_keys import text_bytes

        return text_bytes(values)
    return np.ascontiguousarray(values, dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data


def _blank_bytes(array: _Stored) -> int:
    """The size of a row of padding: zeros, which for text is a length of zero."""
    return 4 if array.dtype.kind == "T" else math.prod(array.shape) * array.dtype.itemsize
