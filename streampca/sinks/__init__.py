"""Writers, one module for each format."""

from importlib import import_module
from pathlib import Path

from streampca.errors import Error, listing
from streampca.sinks.base import Sink

_FORMATS = {".parquet": "parquet", ".zarr": "zarr", ".nc": "netcdf", ".npy": "npy", ".csv": "csv"}


def sink_type(location: str) -> type[Sink]:
    """Choose a format by suffix, importing only the libraries that it needs."""
    suffix = Path(location).suffix.lower()
    if suffix not in _FORMATS:
        raise Error(f"output.path is {location}, but must end in one of: {listing(_FORMATS)}.")
    name = _FORMATS[suffix]
    sink: type[Sink] = getattr(import_module(f"streampca.sinks.{name}"), f"{name.title()}Sink")
    return sink
