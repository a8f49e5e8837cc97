"""AnnData: cells by genes, stored as .h5ad or Zarr, or held in memory."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from streampca.sources.anndata.source import annotated_source
from streampca.sources.anndata.stored import StoredAnnData
from streampca.sources.base import Request, Source, fingerprint
from streampca.sources.grids.stores import File
from streampca.sources.paths import Found

if TYPE_CHECKING:
    from streampca.sources.zarr.store import ZarrStore


def open_source(files: Sequence[Found], request: Request) -> Source:
    from streampca.sources.netcdf.hdf5 import opened

    stored = (File(file.path, fingerprint(file.path), partial(opened, file.path)) for file in files)
    return annotated_source([StoredAnnData(file) for file in stored], request)


def zarr_source(stores: "Sequence[ZarrStore]", request: Request) -> Source:
    stored = (File.held(store.path, store) for store in stores)
    return annotated_source([StoredAnnData(file) for file in stored], request)
