from streampca.sources.parquet.source import open_source

__all__ = ["open_source"]
