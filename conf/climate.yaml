# EOFs of monthly anomalies. Run by pipelines/climate_eofs.sh.
input:
  path: ${ARCHIVE}
  variable: ${VARIABLE}
  feature_weights: sqrt_coslat   # so that each cell counts by its area
pca:
  n_components: 10
  center_by: time.month          # removes the seasonal cycle
model: ${OUT}/model.pca
output:
  path: ${OUT}/indexes.nc
report: ${OUT}/report.html
compute:
  memory: 2GB
