from streampca.sources.zarr.source import open_source

__all__ = ["open_source"]
