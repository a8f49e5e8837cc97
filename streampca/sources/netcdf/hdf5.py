"""NetCDF 4, which is HDF5 with conventions for dimensions."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numcodecs
import numpy as np

from streampca.core.native import compiled
from streampca.core.workspace import Array, Workspace
from streampca.errors import Error, reading
from streampca.sources.grids.stores import Group, Region, Store, Stored, grown, within
from streampca.storage.locations import is_remote, open_file

_DAMAGE = KeyError, RuntimeError, ValueError
_INTERNAL = ("DIMENSION_LIST", "REFERENCE_LIST", "DIMENSION_LABELS", "CLASS", "NAME")
_RENAMED = "_nc4_non_coord_"
_SHUFFLE = h5py.h5z.FILTER_SHUFFLE
_CODECS = {h5py.h5z.FILTER_DEFLATE: numcodecs.Zlib, 32015: numcodecs.Zstd}
# From this size on, a compressed chunk is decoded here, where no lock is held.
_OWN_CHUNK_BYTES = 32 << 10


class _Attributes(Mapping[str, Any]):
    """Read only when asked for: in an archive of small files, they cost more than the cells."""

    def __init__(self, node: Any) -> None:
        self._stored, self._known = node.attrs, dict[str, Any]()

    @cached_property
    def _keys(self) -> list[str]:
        return [key for key in self._stored if key not in _INTERNAL]

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __getitem__(self, key: str) -> Any:
        if key not in self._keys:
            raise KeyError(key)
        if key not in self._known:
            value = self._stored[key]
            if isinstance(value, np.ndarray) and value.dtype.kind in "OS" and value.size == 1:
                value = value.item()
            value = value.decode(errors="replace") if isinstance(value, bytes) else value
            self._known[key] = "" if isinstance(value, h5py.Empty) else value
        return self._known[key]


class Hdf5Array(Stored):
    def __init__(self, dataset: Any, path: Path) -> None:
        self._dataset, self._path = dataset, path
        self.shape, self.attributes = dataset.shape, _Attributes(dataset)
        self._stored_dtype = dtype = dataset.dtype
        self.dtype = dtype.newbyteorder("=") if dtype.kind in "fiu" else dtype

    @cached_property
    def dims(self) -> tuple[str, ...]:  # type: ignore[override]
        dataset = self._dataset
        if "DIMENSION_LIST" in dataset.attrs:
            scales = dataset.attrs["DIMENSION_LIST"]
            names = [
                h5py.h5r.get_name(each[0], dataset.id).decode() for each in scales if len(each)
            ]
        else:
            names = [dataset.name] * bool(dataset.is_scale)
        return tuple(n.rpartition("/")[2] for n in names) if len(names) == len(self.shape) else ()

    @cached_property
    def chunks(self) -> tuple[int, ...]:  # type: ignore[override]
        stored: tuple[int, ...] = self._dataset.chunks or (1,) * len(self.shape)
        return stored if self._codec else grown(stored, self.shape, self.dtype.itemsize)

    @property
    def decode_bytes(self) -> int:  # type: ignore[override]
        chunk = math.prod(self.chunks) * self.dtype.itemsize
        return chunk * (4 if self._filters else 1)

    @property
    def is_compressed(self) -> bool:  # type: ignore[override]
        return bool(self._filters)

    def values(self, region: Region = ()) -> Array:
        with reading(self._path, *_DAMAGE):
            return np.asarray(self._dataset[region])

    def read(self, region: Region, out: Array, workspace: Workspace) -> bool:
        with reading(self._path, Exception):  # Each codec has its own exception types.
            if self._codec and (chunk := self._decoded(region, workspace)) is not None:
                out[...] = chunk
            elif out.flags.c_contiguous:
                self._dataset.read_direct(out, region)
            else:
                out[...] = self._dataset[region]
        return True

    def _decoded(self, region: Region, workspace: Workspace) -> Array | None:
        index, inside = within(region, self.chunks)
        corner = tuple(number * size for number, size in zip(index, self.chunks, strict=True))
        try:
            skipped, stored = self._dataset.id.read_direct_chunk(corner)
        except RuntimeError:  # It was never written, or the library will say what is wrong.
            return None
        if skipped:
            return None
        cells = np.frombuffer(self._codec.decode(stored), np.uint8)
        if self._filters[0] == _SHUFFLE:
            shuffled, cells = cells, workspace.array("chunk", cells.shape, np.uint8)
            _unshuffle(
                shuffled.reshape(self.dtype.itemsize, -1), cells.view(f"<u{self.dtype.itemsize}")
            )
        return np.asarray(cells.view(self._stored_dtype).reshape(self.chunks)[inside])

    @cached_property
    def _filters(self) -> list[int]:
        settings = self._dataset.id.get_create_plist()
        if settings.get_external_count() or settings.get_layout() == h5py.h5d.VIRTUAL:
            raise Error(
                f"{self._path} keeps its cells in other files. Copy them into it with h5repack."
            )
        return [settings.get_filter(number)[0] for number in range(settings.get_nfilters())]

    @cached_property
    def _codec(self) -> Any:
        codes = [code for code in self._filters if code != _SHUFFLE]
        lacking = [code for code in codes if not h5py.h5z.filter_avail(code)]
        if len(codes) == 1 and codes[0] in _CODECS and self._filters[-1] == codes[0]:
            large = math.prod(self._dataset.chunks) * self.dtype.itemsize >= _OWN_CHUNK_BYTES
            return _CODECS[codes[0]]() if large or lacking else None
        if lacking:
            raise Error(
                f"{self._path} is compressed with HDF5 filter {lacking[0]}, which h5py lacks. Set "
                "HDF5_PLUGIN_PATH to its plugin, or rewrite the file with nccopy -F none."
            )
        return None


class Hdf5File(Store):
    def __init__(self, file: Any, path: Path) -> None:
        self.file, self.path, self.attributes = file, path, _Attributes(file)
        self._arrays: dict[str, Stored | None] = {}

    @cached_property
    def names(self) -> list[str]:  # type: ignore[override]
        names = dict.fromkeys(name.removeprefix(_RENAMED) for name in self.file)
        return [name for name in names if self.array(name)]

    def array(self, name: str) -> Stored | None:
        if name not in self._arrays:
            with reading(self.path, *_DAMAGE):
                node = self.file.get(name) if name else None
                if isinstance(node, h5py.Dataset) and _is_bare_dimension(node):
                    node = self.file.get(_RENAMED + name)
                self._arrays[name] = (
                    Hdf5Array(node, self.path) if isinstance(node, h5py.Dataset) else None
                )
        return self._arrays[name]

    def group(self, name: str) -> Group | None:
        with reading(self.path, *_DAMAGE):
            node = self.file.get(name)
        return Group(_Attributes(node), node) if isinstance(node, h5py.Group) else None


@contextmanager
def opened(path: Path) -> Iterator[Hdf5File]:
    with ExitStack() as stack:
        with reading(path, *_DAMAGE):
            place = stack.enter_context(open_file(path, ahead=True)) if is_remote(path) else path
            # Each chunk is read once, so a cache would only take memory.
            file = stack.enter_context(h5py.File(place, "r", rdcc_nbytes=0))
        yield Hdf5File(file, path)


def _is_bare_dimension(dataset: Any) -> bool:
    attributes = dataset.attrs
    return "NAME" in attributes and "not a netCDF variable" in str(attributes["NAME"])


@compiled()
def _unshuffle(planes: Array, cells: Array) -> None:
    """HDF5 stores every cell's first byte, then every second byte, and so on."""
    cells[:] = 0
    for byte in range(len(planes)):
        for i in range(len(cells)):
            cells[i] |= cells.dtype.type(planes[byte, i]) << cells.dtype.type(8 * byte)
