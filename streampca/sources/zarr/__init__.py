"""Zarr v2 and v3, however they are chunked or sharded."""

from collections.abc import Sequence

from streampca.sources.base import Request, Source
from streampca.sources.grids import grid_source
from streampca.sources.grids.stores import File
from streampca.sources.paths import Found
from streampca.sources.zarr.store import ZarrStore


def open_source(files: Sequence[Found], request: Request) -> Source:
    stores = [ZarrStore(file.path) for file in files]
    if stores[0].attributes.get("encoding-type") == "anndata":
        from streampca.sources.anndata import zarr_source

        return zarr_source(stores, request)
    opened = [File.held(store.path, store) for store in stores]
    return grid_source(opened, request, "Zarr arrays")
