from streampca.sources.csv.source import open_source

__all__ = ["open_source"]
