#!/usr/bin/env bash
# Shorten the `embedding` column of a Parquet data set for a vector index.
#
#   pipelines/reduce_embeddings.sh EMBEDDINGS OUT [options of streampca run, such as -d 256]
#
# OUT receives vectors.parquet to load into the index, model.pca to score later rows with,
# and projection.npz for the process that embeds queries (see project_queries.py).
# Both locations may be URLs. The run's summary is printed as JSON.
set -euo pipefail

export EMBEDDINGS="${1:?give the Parquet file or folder}" OUT="${2:?give a folder for the results}"
shift 2

streampca run -c "$(dirname "$0")/../conf/embeddings.yaml" --json "$@"
streampca export "$OUT/model.pca" -o "$OUT/projection.npz" --quiet >&2
