# Watch a process's sensors for faults. Run by pipelines/monitor_process.sh.
input:
  path: ${READINGS}
  missing: mean            # a dead sensor does not stop the others being judged
pca:
  n_components: 0.9
  standardize: true        # sensors have different units
monitor:
  contributions: 3
  max_outlier_rate: 0.1    # normal rows give about 0.02
  max_missing_rate: 0.2
model: ${OUT}/model.pca
output:
  path: ${OUT}/scores.parquet
report: ${OUT}/report.html
compute:
  memory: 2GB
