"""Writers, one module for each format."""

from importlib import import_module
from pathlib import Path

from streampca.errors import Error, listing
from streampca.sinks.base import Sink

_SINKS = {".parquet": "ParquetSink", ".zarr": "ZarrSink", ".npy": "NpySink", ".csv": "CsvSink"}


def sink_type(location: str) -> type[Sink]:
    """Choose a format by suffix, importing only the libraries that it needs."""
    suffix = Path(location).suffix.lower()
    if suffix not in _SINKS:
        raise Error(f"output.path is {location}, but must end in one of: {listing(_SINKS)}.")
    sink: type[Sink] = getattr(import_module(f"streampca.sinks{suffix}"), _SINKS[suffix])
    return sink
