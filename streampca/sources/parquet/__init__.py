from streampca.sources.parquet.opening import open_source

__all__ = ["open_source"]
