"""Decoding one Zarr array's chunks into buffers that the caller owns.

zarr-python allocates and copies every chunk, and runs all threads through one event loop.
So the usual encodings go straight to their codec, and only the others go through it.
"""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numcodecs
import numpy as np
import zarr
import zstandard

from streampca.core.workspace import Array, Workspace
from streampca.errors import Error, is_passing, reading
from streampca.sources.grids.stores import JOINED_BYTES
from streampca.storage.locations import REQUESTS, fetched, is_remote, open_file
from streampca.storage.system_calls import read_all

_CODECS = {"zstd": numcodecs.Zstd, "blosc": numcodecs.Blosc}
_ABSENT = 2**64 - 1  # in a shard's index
_MOST_INDEXES = 256
_MOST_STREAMED_LEVEL, _WINDOW_BYTES = 19, 9 << 20  # Higher levels of zstd look further back.
_SMALL_BYTES = 256 << 10
_SENTINEL = np.frombuffer(b"\x9cstreampca\xe1\x07\xb5\x5a\xc3\x1f", np.uint8)

Index = tuple[int, ...]


class Encoding(NamedTuple):
    """Row-major cells, compressed at most once."""

    dtype: np.dtype
    codec: str | None
    level: int


class Chunks:
    """The smallest separately stored parts of an array: in a sharded one, the inner chunks."""

    def __init__(self, array: "zarr.Array[Any]", folder: Path) -> None:
        self.array, self._folder = array, folder
        self.shape: Index = array.chunks
        metadata: dict[str, Any] = array.metadata.to_dict()
        self._sharding = metadata["codecs"][0]["configuration"] if array.shards else None
        self._encoding = _plain_encoding(self._sharding or metadata, array.dtype)
        self.dtype: np.dtype = self._encoding.dtype if self._encoding else array.dtype
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize
        self._indexes: dict[Path, Array] = {}
        self._present_until, self._is_remote = 0.0, is_remote(folder)

    @property
    def are_fetched_together(self) -> bool:
        """A small remote chunk takes far longer to ask for than to receive."""
        return self._is_remote and self.nbytes < _SMALL_BYTES

    @property
    def decode_bytes(self) -> int:
        """Memory needed to decode a chunk, beside the buffer that receives it."""
        if self.are_fetched_together:
            return REQUESTS * 4 * self.nbytes
        if self._encoding is None:
            return 3 * self.nbytes
        if self.nbytes < _SMALL_BYTES:
            return JOINED_BYTES
        return self.nbytes if self._encoding.codec else 0

    def read(self, index: Index, out: Array, workspace: Workspace) -> bool:
        """Fill `out`, which has a whole chunk's shape. Return whether the chunk was stored."""
        shape = self.array.shards or self.shape
        per_file = [whole // part for whole, part in zip(shape, self.shape, strict=True)]
        outer, inner = zip(*map(divmod, index, per_file), strict=True)
        with reading(path := self._path(outer), Exception):  # Each codec has its own exceptions.
            is_whole = bool(self._encoding and not self._sharding)
            if (file := self._opened(path, is_whole)) is None:
                return self._fill_absent(out)
            with file:
                start, size = self._extent(path, file, per_file, inner)
                if size == _ABSENT:
                    return self._fill_absent(out)
                if self._encoding:
                    file.seek(start)
                    self._decode(self._encoding, file, size, out, workspace)
                    return True
            region = (slice(i * n, (i + 1) * n) for i, n in zip(index, self.shape, strict=True))
            cells = np.asarray(self.array[tuple(region)])
            out[tuple(map(slice, cells.shape))] = cells
        return True

    @property
    def stream_bytes(self) -> int:
        """What `stream` holds, or 0 if it cannot be used or would not pay."""
        encoding = self._encoding
        if not encoding or encoding.codec == "blosc" or encoding.level > _MOST_STREAMED_LEVEL:
            return 0
        is_large = self.nbytes > JOINED_BYTES and not self._sharding
        return _WINDOW_BYTES + self._read_bytes if is_large else 0

    def stream(
        self, number: int, skip: int, blocks: Iterable[Array]
    ) -> Iterator[tuple[Array, bool]]:
        """Fill each block with a chunk's next rows, and yield it with whether that was stored.

        A block stays in the cache until it is used, where a whole chunk would not.
        """
        path = self._path((number, *[0] * (len(self.shape) - 1)))
        with reading(path, zstandard.ZstdError, EOFError):
            if (file := self._opened(path)) is None:
                yield from ((block, self._fill_absent(block)) for block in blocks)
                return
            is_packed, size = bool(self._encoding and self._encoding.codec), self.nbytes
            with (
                file,
                _unpacking(file, self._read_bytes) if is_packed else nullcontext(file) as cells,
            ):
                cells.seek(skip * size // self.shape[0])
                for block in blocks:
                    if cells.readinto(block.reshape(-1).view(np.uint8).data) < block.nbytes:
                        raise EOFError(f"its bytes do not fill a chunk of shape {self.shape}")
                    yield block, True
                # Reading to the end checks the length, and any checksum.
                if (cells.seek(size + 1) if is_packed else cells.seek(0, 2)) != size:
                    raise EOFError(f"its bytes do not make a chunk of shape {self.shape}")

    def read_run(self, first: int, out: Array, workspace: Workspace) -> bool:
        """Fill `out` with small chunks that follow each other down the first axis, if that is easy.

        Otherwise return False, and `read` will deal with each.
        """
        encoding, count = self._encoding, len(out) // self.shape[0]
        is_plain = encoding and encoding.codec != "blosc" and not self._sharding
        if not (encoding and is_plain and self.nbytes < _SMALL_BYTES) or self._is_remote:
            return False
        key, zeros = self.array.metadata.encode_chunk_key, (0,) * (len(self.shape) - 1)
        top, cells = str(self._folder), out.reshape(-1).view(np.uint8)
        names = [f"{top}/{key((number, *zeros))}" for number in range(first, first + count)]
        stored = workspace.array("stored", (_room(len(cells)) + 64 * count,), np.uint8)
        if (size := read_all(names, stored)) is None:
            return False
        if not encoding.codec and size == len(cells):
            cells[:] = stored[:size]
            return True
        try:  # Frames of zstd may be joined.
            return bool(encoding.codec) and _decoded("zstd", stored[:size], cells)
        except (RuntimeError, ValueError):
            return False

    @property
    def _read_bytes(self) -> int:
        return min(self.nbytes, 32 << 20) if self._is_remote else 512 << 10

    def _path(self, index: Index) -> Path:
        return self._folder / self.array.metadata.encode_chunk_key(index)

    def _opened(self, path: Path, is_whole: bool = False) -> Any:
        """None if it is not stored."""
        try:
            return fetched(path) if is_whole else open_file(path)
        except FileNotFoundError as absent:
            if is_passing(absent):
                raise
        self._check_present()
        return None

    def _check_present(self) -> None:
        """On a machine that cannot see the array, every chunk would pass for one never written."""
        name = "zarr.json" if self.array.metadata.zarr_format == 3 else ".zarray"
        if time.monotonic() > self._present_until:
            with reading(self._folder):
                (self._folder / name).stat()
            self._present_until = time.monotonic() + 1

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_indexes": {}, "_present_until": 0.0}

    def _fill_absent(self, out: Array) -> bool:
        out[...] = self.array.fill_value or 0
        return False

    def _extent(self, path: Path, file: Any, per_file: list[int], inner: Index) -> tuple[int, int]:
        """Where a chunk starts in its file, and its size."""
        if self._sharding is None:
            return 0, file.seek(0, 2)
        if (known := self._indexes.get(path)) is None:
            checked = self._sharding["index_codecs"][-1]["name"] == "crc32c"
            size = 16 * math.prod(per_file) + 4 * checked
            at_end = self._sharding.get("index_location", "end") == "end"
            file.seek(max(file.seek(0, 2) - size, 0) if at_end else 0)
            table = file.read(size)
            table = numcodecs.CRC32C(location="end").decode(table) if checked else table
            if len(self._indexes) >= _MOST_INDEXES:
                self._indexes = {}
            known = self._indexes[path] = np.frombuffer(table, "<u8").reshape(*per_file, 2)
        start, size = known[inner].tolist()
        return start, size

    def _decode(
        self,
        encoding: Encoding,
        file: Any,
        size: int,
        out: Array,
        workspace: Workspace,
    ) -> None:
        cells = out.reshape(-1).view(np.uint8)
        stored = cells
        if encoding.codec:
            # Sized once for the worst case, so that it never has to grow.
            room = max(size, _room(self.nbytes))
            stored = workspace.array("stored", (room,), np.uint8)[:size]
        whole = file.readinto(stored.data) == size == len(stored) > 0
        if encoding.codec == "blosc":  # It trusts the size in its header, and reads past the end.
            whole &= int.from_bytes(stored[12:16].tobytes(), "little") == size
        if whole and encoding.codec:
            whole = _decoded(encoding.codec, stored, cells)
        if not whole:
            raise EOFError(f"its {size:,} bytes do not make a chunk of shape {self.shape}")


def _unpacking(file: Any, read_bytes: int) -> Any:
    return zstandard.ZstdDecompressor().stream_reader(file, read_bytes, read_across_frames=True)


def _room(size: int) -> int:
    """For so many bytes that did not compress."""
    return size + size // 64 + 1024


def _decoded(codec: str, stored: Array, cells: Array) -> bool:
    """Codecs do not say how much they wrote, and the buffer still holds the last chunk."""
    tail = cells[-len(_SENTINEL) :]
    tail[:] = _SENTINEL[: len(tail)]
    _CODECS[codec]().decode(stored, out=cells)
    return tail.tobytes() != _SENTINEL.tobytes()


def refuse_pickle(array: "zarr.Array[Any]", folder: Path) -> None:
    metadata: dict[str, Any] = array.metadata.to_dict()
    stages = [*(metadata.get("filters") or ()), metadata.get("compressor") or {}]
    if any(stage.get("id") == "pickle" for stage in stages):
        raise Error(f"{folder} is encoded with pickle, which can run code. Write it without.")


def _plain_encoding(metadata: dict[str, Any], dtype: np.dtype) -> Encoding | None:
    if "codecs" in metadata:
        first, *rest = metadata["codecs"]
        plain = first["name"] == "bytes"
        codecs = [{"id": codec["name"], **codec.get("configuration", {})} for codec in rest]
        big = first.get("configuration", {}).get("endian") == "big"
        dtype = dtype.newbyteorder(">" if big else "<")
    else:
        plain = metadata["order"] == "C" and not metadata["filters"]
        codecs = [metadata["compressor"]] if metadata["compressor"] else []
    [codec, *more] = codecs or [{"id": None}]
    if plain and not more and codec["id"] in (None, *_CODECS):
        return Encoding(dtype, codec["id"], codec.get("level", 0))
    return None
