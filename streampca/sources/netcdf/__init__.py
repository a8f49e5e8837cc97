"""NetCDF, read without its C library, whose one lock would let only one thread decode."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from streampca.errors import Error, reading
from streampca.sources.base import Request, Source, fingerprint
from streampca.sources.grids import grid_source
from streampca.sources.grids.stores import File, Store
from streampca.sources.paths import Found
from streampca.storage.locations import open_file

# What NetCDF puts in a float that was never written.
_DEFAULT_FILL = 9.969209968386869e36


def open_source(files: Sequence[Found], request: Request) -> Source:
    opened = [
        File(file.path, fingerprint(file.path), partial(_opened, file.path)) for file in files
    ]
    return grid_source(opened, request, "NetCDF files")


@contextmanager
def _opened(path: Path) -> Iterator[Store]:
    with reading(path), open_file(path) as file:
        magic = file.read(4)
    if magic == b"CDF\x05":
        raise Error(f"{path} is in the CDF-5 variant of NetCDF. Convert it with nccopy -k nc4.")
    if magic.startswith(b"CDF"):
        from streampca.sources.netcdf.classic import opened
    else:
        from streampca.sources.netcdf.hdf5 import opened
    with opened(path) as store:
        store.default_fill = _DEFAULT_FILL
        yield store
