"""What Zarr, NetCDF and xarray share: arrays with named dimensions, labels and CF encodings."""

from streampca.sources.grids.opening import grid_source

__all__ = ["grid_source"]
