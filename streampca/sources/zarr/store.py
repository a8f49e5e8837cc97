"""A Zarr group or array, with xarray's conventions for dimensions and fill values."""

import base64
import itertools
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from streampca.core.workspace import Array, Workspace
from streampca.errors import reading
from streampca.sources.grids.stores import Group, Region, Store, Stored, within
from streampca.sources.zarr.chunks import Chunks, refuse_pickle
from streampca.storage import locations

_DAMAGE = ValueError, TypeError, KeyError


class ZarrArray(Stored):
    def __init__(self, array: "zarr.Array[Any]", folder: Path) -> None:
        refuse_pickle(array, folder)
        self._array, self._folder = array, folder
        self.attributes = attributes = dict(array.attrs)
        names: Any = getattr(array.metadata, "dimension_names", None)
        names = names or attributes.get("_ARRAY_DIMENSIONS")
        self.dims = tuple(names) if names and all(names) else ()
        self.shape, self.chunks, self.dtype = array.shape, array.chunks, array.dtype
        self.is_compressed = bool(array.compressors)
        if array.dtype.kind not in "biuf":
            attributes.pop("_FillValue", None)
            return
        self.dtype = array.dtype.newbyteorder("=")
        # In v2, xarray keeps its fill value as the array's. But zero is also Zarr's default,
        # and masking it would lose real zeros, so it counts only in a packed array.
        is_xarrays = "_ARRAY_DIMENSIONS" in attributes and array.metadata.zarr_format == 2
        if is_xarrays and (
            array.fill_value or (array.fill_value == 0 and "scale_factor" in attributes)
        ):
            attributes["_FillValue"] = array.fill_value
        if isinstance(fill := attributes.get("_FillValue"), str) and len(fill) == 12:
            [attributes["_FillValue"]] = struct.unpack("<d", base64.b64decode(fill))

    @property
    def decode_bytes(self) -> int:  # type: ignore[override]
        return self._chunks.decode_bytes

    def values(self, region: Region = ()) -> Array:
        with reading(self._folder, Exception):
            return np.asarray(self._array[region or ...])

    def read(self, region: Region, out: Array, workspace: Workspace) -> bool:
        index, inside = within(region, self.chunks)
        if out.shape == self.chunks and out.flags.c_contiguous and out.dtype == self._chunks.dtype:
            return self._chunks.read(index, out, workspace)
        chunk = workspace.array("chunk", self.chunks, self._chunks.dtype)
        stored = self._chunks.read(index, chunk, workspace)
        out[...] = chunk[inside]
        return stored

    def read_each(self, wanted: Iterable[tuple[Region, Array]], workspace: Workspace) -> int:
        if not self._chunks.are_fetched_together:
            return super().read_each(wanted, workspace)
        stored = locations.each_file(
            lambda each: self.read(*each, Workspace()), list(wanted), self._folder
        )
        return list(stored).count(False)

    @property
    def stream_bytes(self) -> int:  # type: ignore[override]
        return self._chunks.stream_bytes if self._has_plain_rows else 0

    def stream(self, start: int, blocks: Iterable[Array]) -> Iterator[tuple[Array, bool]]:
        return self._chunks.stream(*divmod(start, self.chunks[0]), blocks)

    def read_run(self, start: int, out: Array, workspace: Workspace) -> bool:
        first = start // self.chunks[0]
        return self._has_plain_rows and self._chunks.read_run(first, out, workspace)

    def fingerprint(self, axis: int, start: int, stop: int) -> str:
        size = self._array.shards or self.chunks
        across = [range(-(-whole // part)) for whole, part in zip(self.shape, size, strict=True)]
        across[axis] = range(start // size[axis], -(-stop // size[axis]))
        states = []
        for index in itertools.product(*across):
            path = self._folder / self._array.metadata.encode_chunk_key(index)
            with reading(path), suppress(FileNotFoundError):
                states.append((index, locations.fingerprint(path)))
        return str((states, self._array.fill_value))

    @property
    def _has_plain_rows(self) -> bool:
        return self.dtype == self._chunks.dtype and self.chunks[1:] == self.shape[1:]

    @cached_property
    def _chunks(self) -> Chunks:
        return Chunks(self._array, self._folder)


class ZarrStore(Store):
    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path, *_DAMAGE):
            self.node = zarr.open(str(path), mode="r")
            # Appending to one array leaves its group's consolidated metadata behind.
            if isinstance(self.node, zarr.Group) and not str(path).startswith("http"):
                self.node = zarr.open_group(str(path), mode="r", use_consolidated=False)
        self.attributes, self.is_group = dict(self.node.attrs), isinstance(self.node, zarr.Group)

    @property
    def names(self) -> list[str]:  # type: ignore[override]
        return [name for name in self._arrays if "/" not in name]

    def array(self, name: str) -> Stored | None:
        if "/" in name and name not in self._arrays and isinstance(self.node, zarr.Group):
            with reading(self.path, *_DAMAGE):
                if isinstance(found := self.node.get(name), zarr.Array):
                    self._arrays[name] = found
        if name in self._arrays and name not in self._opened:
            self._opened[name] = ZarrArray(
                self._arrays[name], self.path / name if name else self.path
            )
        return self._opened.get(name)

    def group(self, name: str) -> Group | None:
        with reading(self.path, *_DAMAGE):
            found = self.node.get(name) if isinstance(self.node, zarr.Group) else None
            return Group(dict(found.attrs), found.keys()) if isinstance(found, zarr.Group) else None

    @cached_property
    def _opened(self) -> dict[str, ZarrArray]:
        return {}

    @cached_property
    def _arrays(self) -> "dict[str, zarr.Array[Any]]":
        if isinstance(self.node, zarr.Array):
            return {"": self.node}
        with reading(self.path, *_DAMAGE):
            return dict(sorted(self.node.arrays()))
