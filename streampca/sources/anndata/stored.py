"""AnnData's layout on disk, read without its library, which would load every layer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from streampca.core.workspace import Array, Workspace
from streampca.errors import Error
from streampca.sources.anndata.source import MAIN, OBS_NAMES, RAW
from streampca.sources.grids.bands import Bands, cuts
from streampca.sources.grids.stores import File, Store, Stored
from streampca.sources.matrices.compressed import Compressed, Read
from streampca.sources.matrices.source import Matrix

_LAYOUTS = {"csr_matrix": "csr", "csc_matrix": "csc"}
_UNNAMED_INDEX = "_index"


@dataclass(frozen=True)
class _Dense(Matrix):
    file: File
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    bands: Bands
    scratch: str | None

    @property
    def read_bytes(self) -> int:
        return self.bands.read_bytes(self.shape[0])

    def rows(self, start: int, stop: int, dtype: np.dtype, workspace: Workspace) -> Iterator[Array]:
        with self.file.open() as store:
            array = _array(store, self.name, self.file.path)
            for steps in self.bands.read(array, start, stop, workspace, self.scratch, "band"):
                yield steps.cells


@dataclass(frozen=True)
class StoredAnnData:
    file: File

    @property
    def path(self) -> Path:
        return self.file.path

    @property
    def fingerprint(self) -> str | None:
        return self.file.fingerprint

    def layers(self) -> list[str]:
        with self.file.open() as store:
            present = [name for name in (MAIN, RAW) if store.group(name) or store.array(name)]
            return present + sorted(layers.members if (layers := store.group("layers")) else ())

    def matrix(self, layer: str, scratch: str | None) -> Matrix:
        name = {MAIN: MAIN, RAW: "raw/X"}.get(layer, f"layers/{layer}")
        with self.file.open() as store:
            if (array := store.array(name)) and len(array.shape) == 2:
                bands = Bands.of(array, 0, ((0, array.shape[1]),))
                return _Dense(self.file, name, array.shape, array.dtype, bands, scratch)
            attributes = group.attributes if (group := store.group(name)) else {}
            if not (layout := _LAYOUTS.get(str(attributes.get("encoding-type")))):
                raise _too_old(self.path, name)
            data = _array(store, f"{name}/data", self.path)
            shape = tuple(map(int, attributes["shape"]))
            opened = partial(_sparse_arrays, self.file, name)
            return Compressed(
                self.path,
                layout,
                shape,
                data.dtype,
                data.shape[0],
                opened,
                is_slow=data.is_compressed,
            )

    def column_names(self, frame: str) -> list[str]:
        with self.file.open() as store:
            return list(self._stored_names(store, frame))

    def columns(self, frame: str, names: Sequence[str], start: int, stop: int) -> pa.RecordBatch:
        with self.file.open() as store:
            stored = self._stored_names(store, frame)
            return pa.record_batch(
                {n: self._column(store, frame, stored[n], slice(start, stop)) for n in names}
            )

    def _stored_names(self, store: Store, frame: str) -> dict[str, str]:
        if not (group := store.group(frame)) or _UNNAMED_INDEX not in group.attributes:
            raise _too_old(self.path, frame)
        index = str(group.attributes[_UNNAMED_INDEX])
        others = map(str, np.atleast_1d(group.attributes.get("column-order", [])).tolist())
        return {OBS_NAMES if index == _UNNAMED_INDEX else index: index} | {
            n: n for n in others if n
        }

    def _column(self, store: Store, frame: str, name: str, some: slice) -> pa.Array:
        def values(part: str) -> Array:
            cells = _array(store, f"{frame}/{part}", self.path).values((some,))
            return cells.astype(
                cells.dtype.newbyteorder("=") if cells.dtype.kind in "fiu" else cells.dtype
            )

        def arrow(cells: Array, mask: Array | None = None) -> pa.Array:
            is_text = cells.dtype.kind in "OSTU"
            return pa.array(
                cells.astype(object) if is_text else cells, pa.string() if is_text else None, mask
            )

        if array := store.array(f"{frame}/{name}"):
            if "categories" not in array.attributes:
                return arrow(values(name))
            codes, categories = values(name), f"__categories/{name}"
        elif store.array(f"{frame}/{name}/codes"):
            codes, categories = values(f"{name}/codes"), f"{name}/categories"
        else:
            return arrow(values(f"{name}/values"), values(f"{name}/mask"))
        labels = self._column(store, frame, categories, slice(None))
        return labels.take(pa.array(codes, mask=codes < 0))


def _array(store: Store, name: str, path: Path) -> Stored:
    if (array := store.array(name)) is None:
        raise Error(f"{path} lacks {name}, so it is no whole AnnData. Restore or rewrite it.")
    return array


def _too_old(path: Path, part: str) -> Error:
    return Error(
        f"{path} does not hold its {part} as anndata 0.7 and later do. Read it with anndata, and "
        "write it again."
    )


@contextmanager
def _sparse_arrays(file: File, group: str) -> Iterator[Read]:
    def read(name: str, start: int, stop: int) -> Array:
        array = _array(store, f"{group}/{name}", file.path)
        stop = min(stop, array.shape[0])
        values = np.empty(max(stop - start, 0), array.dtype)
        for low, high in cuts(start, stop, array.chunks[0]) if len(values) else ():
            array.read((slice(low, high),), values[low - start : high - start], workspace)
        return values

    workspace = Workspace()
    with file.open() as store:
        yield read
