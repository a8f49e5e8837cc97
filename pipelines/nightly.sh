#!/usr/bin/env bash
# Score the newest day of the table `metrics` into `metric_scores`, reading only what changed.
#
#   WAREHOUSE=postgresql://me@db/warehouse pipelines/nightly.sh OUT [options of streampca run]
#
# OUT keeps the state, the model and the report. Add --as-of DAY to backfill a day. The summary is
# printed as one line of JSON. Status 3 means that a gate tripped, and a retry will trip it again.
set -euo pipefail

: "${WAREHOUSE:?set it to the URL of the database}"
export OUT="${1:?give a folder for the state and the model}"
shift

exec streampca run -c "$(dirname "$0")/../conf/nightly.yaml" --json --quiet "$@"
