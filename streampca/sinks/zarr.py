"""A Zarr v3 group that xarray opens as it is.

Writers that share a chunk would lose each other's rows. Chunks here are uncompressed (floats
barely compress), so a chunk is just its rows' bytes in order: a part streams the chunks that
it owns straight to their files, and its share of any other to a piece, to be joined later.
"""

import json
import math
import shutil
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import zarr

from streampca.core.causes import Causes
from streampca.core.coordinates import Coordinate
from streampca.core.workspace import Workspace
from streampca.sinks.base import Results, Sink, Variable, refuse_collisions
from streampca.storage.locations import make_folder, open_file
from streampca.storage.stamps import MODEL_ID, STAMP

_CHUNK_BYTES = 4 << 20
_CAUSE_ROWS = 1 << 16  # spelt out at once, since each call costs far more than each row
_PIECES = "pieces"


class _Stored(NamedTuple):
    """One array of the group, chunked along its samples alone."""

    name: str
    dtype: np.dtype
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    attributes: dict[str, Any]
    spans: bool = True  # every sample dimension, and not the first alone
    every: int = 1  # so many rows share one value


class ZarrSink(Sink):
    needs_counts = True
    holds_grids = True

    @staticmethod
    def is_ours(path: Path) -> bool:
        try:
            arrays = json.loads((path / "zarr.json").read_bytes())["attributes"][STAMP]["arrays"]
        except (OSError, ValueError, KeyError, TypeError):
            return False
        return {child.name for child in path.iterdir()} <= {*arrays, "zarr.json", ".DS_Store"}

    def check(self) -> None:
        layout = self.layout
        taken = [name for variable in layout.variables for name in (variable.name, *variable.dims)]
        taken += [each.name for variable in layout.variables for each in variable.coordinates]
        taken += layout.causes.schema.names if layout.causes else []
        renamed = [
            array.name for array in self._arrays[len(self._arrays) - len(self._growing_keys) :]
        ]
        refuse_collisions([*renamed, *(layout.keys.names if layout.keys else ())], taken)

    def prepare(self) -> None:
        layout, samples = self.layout, self.layout.samples
        stamp = {MODEL_ID: layout.model_id, "arrays": self.array_names}
        group = zarr.create_group(
            str(self.path), attributes={MODEL_ID: layout.model_id, STAMP: stamp}
        )
        for array in self._arrays:
            inner = samples.inner if array.spans else ()
            group.create_array(
                array.name,
                shape=(layout.rows // self._step_rows, *inner, *array.shape),
                chunks=(self._chunk_rows // self._step_rows, *inner, *array.shape),
                dtype=array.dtype,
                fill_value=np.nan if array.dtype.kind == "f" else None,
                compressors=None,
                dimension_names=(*samples.dims[: 1 + len(inner)], *array.dims),
                attributes=array.attributes,
                chunk_key_encoding={"name": "default", "separator": "."},
            )
        for name, each in self._fixed.items():
            text = each.values.dtype.kind == "U"
            values = each.values.astype(np.dtypes.StringDType()) if text else each.values
            group.create_array(
                name, data=values, dimension_names=each.dims, attributes=each.attributes
            )
        make_folder(self.path.with_name(_PIECES))

    def write(self, part: int, results: Iterable[Results], workspace: Workspace) -> None:
        layout = self.layout
        named = layout.causes.schema.names if layout.causes else []
        with ExitStack() as stack:
            writer = _ChunkWriter(
                self, part, [a for a in self._arrays if a.name not in named], stack
            )
            late = _ChunkWriter(self, part, [a for a in self._arrays if a.name in named], stack)
            waiting: list[Causes] = []

            def write_causes() -> None:
                if layout.causes and waiting:
                    columns = layout.causes.arrays(waiting, writer.row - late.row)
                    late.write(_stored_values(columns, layout.causes.schema))
                    waiting.clear()

            for values, keys, causes in results:
                if causes:
                    waiting.append(causes.moved(0, len(values[0]), writer.row - late.row))
                own = [keys[field.name] for field in self._growing_keys] if keys is not None else []
                writer.write([*values, *_stored_values(own, self._growing_keys)])
                if writer.row - late.row >= _CAUSE_ROWS:
                    write_causes()
            write_causes()

    def joins(self) -> Sequence[Callable[[], None]]:
        size, writers = self._chunk_rows, dict[int, list[int]]()
        for part, (start, stop) in enumerate(pairwise(self.layout.edges)):
            for chunk in {start // size, (stop - 1) // size} if start < stop else ():
                writers.setdefault(chunk, []).append(part)
        return [partial(self._join, chunk, parts) for chunk, parts in writers.items() if parts[1:]]

    def finish(self) -> None:
        with warnings.catch_warnings():  # It is not yet in the standard, but xarray expects it.
            warnings.filterwarnings("ignore", "Consolidated metadata")
            zarr.consolidate_metadata(str(self.path))

    @property
    def array_names(self) -> list[str]:
        return [*self._fixed, *(array.name for array in self._arrays)]

    @property
    def _step_rows(self) -> int:
        return math.prod(self.layout.samples.inner)

    @cached_property
    def _chunk_rows(self) -> int:
        """Where the parts are equally long, one part: then no chunk is shared."""
        layout = self.layout
        usual = min(max(_CHUNK_BYTES // layout.variables[0].row_bytes, 1), 1 << 20)
        usual = -(-usual // self._step_rows) * self._step_rows
        common = math.gcd(*layout.edges[:-1])
        return common if usual // 8 < common <= usual * 8 else max(min(usual, layout.rows), 1)

    @cached_property
    def _fixed(self) -> dict[str, Coordinate]:
        """The coordinates that do not grow with the rows."""
        layout = self.layout
        keys = layout.keys.names if layout.keys else ()
        inner = {name: each for name, each in layout.samples.coordinates.items() if name in keys}
        return inner | {each.name: each for v in layout.variables for each in v.coordinates}

    @cached_property
    def _growing_keys(self) -> list[Any]:
        return [field for field in self.layout.keys or () if field.name not in self._fixed]

    @cached_property
    def _arrays(self) -> list[_Stored]:
        keys, samples = [], self.layout.samples
        for field in self._growing_keys:
            from streampca.sinks.zarr_keys import array_name, storage

            (dtype, attributes), spans = storage(field), field.name in samples.spanning
            every = 1 if spans else self._step_rows
            keys.append(_Stored(array_name(field.name), dtype, (), (), attributes, spans, every))
        along_samples = [key.name for key in keys] + [
            n for n in self._fixed if n in samples.coordinates
        ]

        def stored(variable: Variable) -> _Stored:
            names = [*along_samples, *(each.name for each in variable.coordinates)]
            labels = " ".join(n for n in names if n not in (*samples.dims, *variable.dims))
            attributes = variable.attributes | ({"coordinates": labels} if labels else {})
            return _Stored(variable.name, variable.dtype, variable.dims, variable.shape, attributes)

        dtype, text = self.layout.variables[0].dtype, np.dtype(np.dtypes.StringDType())
        causes = (
            Variable(f.name, text if f.type == "string" else dtype, ())
            for f in (self.layout.causes.schema if self.layout.causes else ())
        )
        return [*map(stored, (*self.layout.variables, *causes)), *keys]

    @contextmanager
    def _opened(self, array: _Stored, row: int, part: int) -> Iterator[IO[bytes]]:
        """Open the file for a part's rows of the chunk that holds `row`."""
        size, chunk = self._chunk_rows, row // self._chunk_rows
        owned = row % size == 0 and min(row + size, self.layout.rows) <= self.layout.edges[part + 1]
        path = self._chunk(array, chunk) if owned else self._piece(array, chunk, part)
        with self.created(path) as file:
            if row % size == 0 and array.dtype.kind == "T":
                file.write((size // array.every).to_bytes(4, "little"))
            yield file

    def _chunk(self, array: _Stored, chunk: int) -> Path:
        inner = len(self.layout.samples.inner) * array.spans
        return self.path / array.name / (f"c.{chunk}" + ".0" * (inner + len(array.shape)))

    def _piece(self, array: _Stored, chunk: int, part: int) -> Path:
        return self.path.with_name(_PIECES) / f"{array.name}.{chunk}.{part}"

    def _join(self, chunk: int, parts: list[int]) -> None:
        for array in self._arrays:
            with self.created(self._chunk(array, chunk)) as file:
                for part in parts:
                    with open_file(self._piece(array, chunk, part)) as piece:
                        shutil.copyfileobj(piece, file, _CHUNK_BYTES)


class _ChunkWriter:
    """Streams one part's rows of some arrays, from each chunk's file on to the next's."""

    def __init__(self, sink: ZarrSink, part: int, arrays: list[_Stored], stack: ExitStack) -> None:
        self._sink, self._part, self._arrays = sink, part, arrays
        self._stack, self._files = stack.enter_context(ExitStack()), list[IO[bytes]]()
        self.row = sink.layout.edges[part]

    def write(self, columns: list[Any]) -> None:
        sink, size, done = self._sink, self._sink._chunk_rows, 0
        while n := min(size - self.row % size, len(columns[0]) - done):
            if not self._files or self.row % size == 0:
                self._stack.close()
                opened = (sink._opened(array, self.row, self._part) for array in self._arrays)
                self._files = list(map(self._stack.enter_context, opened))
            for array, file, column in zip(self._arrays, self._files, columns, strict=True):
                own = column[done + -self.row % array.every : done + n : array.every]
                file.write(_encoded(own, array.dtype))
                if self.row + n == sink.layout.rows:
                    file.write(bytes(-(self.row + n) % size // array.every * _blank_bytes(array)))
            done, self.row = done + n, self.row + n


def _stored_values(columns: Sequence[Any], fields: Iterable[Any]) -> list[Any]:
    if not columns:
        return []
    from streampca.sinks.zarr_keys import stored_values

    return list(map(stored_values, columns, fields))


def _encoded(values: Any, dtype: np.dtype) -> memoryview:
    if dtype.kind == "T":
        from streampca.sinks.zarr_keys import text_bytes

        return text_bytes(values)
    return np.ascontiguousarray(values, dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data


def _blank_bytes(array: _Stored) -> int:
    """The size of a row of padding: zeros, which for text is a length of zero."""
    return 4 if array.dtype.kind == "T" else math.prod(array.shape) * array.dtype.itemsize
