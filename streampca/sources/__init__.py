"""Readers, one module for each format."""

from importlib import import_module

from streampca.core.model import Recipe
from streampca.settings import Job
from streampca.sources.base import Source
from streampca.sources.paths import Inputs


def open_source(inputs: Inputs, job: Job, fitted: Recipe | None = None) -> Source:
    """Read the metadata of some data sets. With `fitted`, read that model's features."""
    # Imported by name, so that a job pays only for the libraries of its own format.
    module = import_module(f"streampca.sources.{inputs.format}")
    source: Source = module.open_source(inputs.files, job, fitted)
    return source
