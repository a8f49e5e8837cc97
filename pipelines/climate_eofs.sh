#!/usr/bin/env bash
# Find the EOFs of one variable's monthly anomalies in a NetCDF or Zarr archive.
#
#   pipelines/climate_eofs.sh ARCHIVE VARIABLE OUT [options of streampca run]
#   pipelines/climate_eofs.sh 'ersst/*.nc' sst enso --set 'input.select={lat: [-30, 30], lon: [120, -70]}'
#
# OUT receives maps.nc with the patterns, indexes.nc with their time series, report.html, and
# model.pca to project later months with. The run's summary is printed as JSON.
set -euo pipefail

export ARCHIVE="${1:?give the archive}" VARIABLE="${2:?give the variable}"
export OUT="${3:?give a folder for the results}"
shift 3

streampca run -c "$(dirname "$0")/../conf/climate.yaml" --json "$@"
streampca export "$OUT/model.pca" -o "$OUT/maps.nc" --quiet >&2
