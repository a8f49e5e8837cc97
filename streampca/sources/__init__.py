"""Readers, one module for each format."""

from importlib import import_module

from streampca.errors import retried
from streampca.sources.base import Request, Source
from streampca.sources.paths import Inputs


def open_source(inputs: Inputs, request: Request) -> Source:
    """Read the metadata of some data sets, and no more than a sample of their rows."""
    # Imported by name, so that a job pays only for the libraries of its own format.
    module = import_module(f"streampca.sources.{inputs.format}")
    source: Source = retried(module.open_source, inputs.files, request)
    return source
