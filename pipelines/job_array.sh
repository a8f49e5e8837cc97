#!/usr/bin/env bash
# Fit a model as a SLURM job array, with no scheduler and no traffic between the nodes.
#
#   pipelines/job_array.sh N MODEL -c job.yaml [options of streampca fit]
#
# Each of N jobs writes one shard into MODEL.shards, and a last job merges them into MODEL. Its id
# is printed. Resubmit a failed array in the same way: shards that are there are not fitted again,
# so remove MODEL.shards if the input has changed. sbatch reads its options from the environment,
# such as SBATCH_PARTITION and SBATCH_TIMELIMIT.
set -euo pipefail

export SHARDS="${1:?give the number of shards}" MODEL="${2:?give the path of the model}"
shift 2
resources=(--parsable --requeue --open-mode=append --cpus-per-task="${CORES:-4}" --mem="${MEMORY:-4G}")

array=$(sbatch "${resources[@]}" --job-name=streampca-fit --array="0-$((SHARDS - 1))" /dev/stdin "$@" <<'SCRIPT'
#!/usr/bin/env bash
shard="$MODEL.shards/$SLURM_ARRAY_TASK_ID-of-$SHARDS"
[ -f "$shard" ] || exec streampca fit "$@" --shard "$SLURM_ARRAY_TASK_ID/$SHARDS" -m "$shard"
SCRIPT
)

# After any ending, so that a failed shard is named by merge, and no job waits for ever.
sbatch "${resources[@]}" --job-name=streampca-merge --dependency="afterany:${array%%;*}" <<'SCRIPT'
#!/usr/bin/env bash
streampca merge "$MODEL".shards/*-of-"$SHARDS" -m "$MODEL" && rm -r "$MODEL.shards"
SCRIPT
