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
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr

from streampca.core.workspace import Array, Workspace
from streampca.sinks.base import Results, Sink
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
        self._refuse_collisions([array.name for array in self._arrays[len(variables) :]], taken)

    def prepare(self) -> None:
        layout, main = self.layout, self.layout.variables[0]
        names = [array.name for array in self._arrays] + list(main.dims if main.labels else ())
        stamp = {MODEL_ID: layout.model_id, "arrays": names}
        group = zarr.create_group(self.path, attributes={MODEL_ID: layout.model_id, STAMP: stamp})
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
        (self.path / _PIECES).mkdir()

    def write(self, part: int, results: Iterable[Results], workspace: Workspace) -> None:
        first, last = self.layout.edges[part : part + 2]
        size, row = self._chunk_rows, first
        for values, keys in results:
            columns = [*values, *self._key_values(keys)]
            start, stop = row, row + len(values[0])
            while row < stop:
                chunk = row // size
                low, high = chunk * size, min((chunk + 1) * size, self.layout.rows)
                end = min(high, stop)
                for array, column in zip(self._arrays, columns, strict=True):
                    owned = first <= low and high <= last
                    path = self._chunk(array, chunk) if owned else self._piece(array, chunk, part)
                    with path.open("wb" if row in (first, low) else "ab") as file:
                        if row == low and array.dtype.kind == "T":
                            file.write(size.to_bytes(4, "little"))
                        file.write(_encoded(column[row - start : end - start], array.dtype))
                        if end == self.layout.rows:
                            file.write(bytes((low + size - end) * _blank_bytes(array)))
                row = end

    def joins(self) -> Sequence[Callable[[], None]]:
        size, sharers = self._chunk_rows, dict[int, list[int]]()
        for part, edge in enumerate(self.layout.edges[1:-1]):
            if edge % size:
                sharers.setdefault(edge // size, [part]).append(part + 1)
        return [partial(self._join, chunk, parts) for chunk, parts in sharers.items()]

    def finish(self) -> None:
        shutil.rmtree(self.path / _PIECES)
        with warnings.catch_warnings():  # It is not yet in the standard, but xarray expects it.
            warnings.filterwarnings("ignore", "Consolidated metadata")
            zarr.consolidate_metadata(self.path)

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

    def _chunk(self, array: _Stored, chunk: int) -> Path:
        return self.path / array.name / (f"c.{chunk}" + ".0" * len(array.shape))

    def _piece(self, array: _Stored, chunk: int, part: int) -> Path:
        return self.path / _PIECES / f"{array.name}.{chunk}.{part}"

    def _join(self, chunk: int, parts: list[int]) -> None:
        for array in self._arrays:
            with self._chunk(array, chunk).open("wb") as file:
                for part in parts:
                    with self._piece(array, chunk, part).open("rb") as piece:
                        shutil.copyfileobj(piece, file)


def _encoded(values: Array, dtype: np.dtype) -> bytes | memoryview:
    if dtype.kind == "T":
        from streampca.sinks.zarr_keys import text_bytes

        return text_bytes(values)
    return np.ascontiguousarray(values, dtype.newbyteorder("<")).data


def _blank_bytes(array: _Stored) -> int:
    """The size of a row of padding: zeros, which for text is a length of zero."""
    return 4 if array.dtype.kind == "T" else math.prod(array.shape) * array.dtype.itemsize
