#!/usr/bin/env bash
# Learn a process's normal behaviour from sensor readings, and judge later batches by it.
#
#   pipelines/monitor_process.sh train     READINGS OUT   once, on normal operation
#   pipelines/monitor_process.sh calibrate READINGS OUT   optional: limits from another normal period
#   pipelines/monitor_process.sh check     READINGS OUT   for each new batch
#
# A check replaces OUT/scores.parquet and OUT/report.html, prints its summary as JSON, and exits
# with status 3 if the batch has too many outliers or gaps. Further options go to streampca.
set -euo pipefail

case "${1:-}" in
  train) command=fit ;;
  calibrate) command=calibrate ;;
  check) command=score ;;
  *) echo "The first argument must be train, calibrate or check." >&2; exit 2 ;;
esac
export READINGS="${2:?give the readings}" OUT="${3:?give a folder for the results}"
shift 3

exec streampca "$command" -c "$(dirname "$0")/../conf/monitoring.yaml" --json "$@"
