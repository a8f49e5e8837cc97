# Judge the newest day of a warehouse table by the 90 before it. Run by pipelines/nightly.sh.
input:
  sql:
    url: ${WAREHOUSE}
    query: select * from metrics
  partition_by: day
  missing: mean
pca:
  n_components: 8
  standardize: true
monitor:
  contributions: 3
  max_outlier_rate: 0.1
  max_missing_rate: 0.2
  max_drift: 15
state:
  path: ${OUT}/state
  last_partitions: 90
  holdout: 1
model: ${OUT}/model.pca
output:
  sql:
    url: ${WAREHOUSE}
    table: metric_scores
  mode: partitions
report: ${OUT}/report.html
compute:
  memory: 2GB
