#!/usr/bin/env bash
# Run a job on one node, and requeue it at its time limit until it is done.
#
#   sbatch pipelines/requeue.sbatch -c job.yaml [options of streampca run]
#
# streampca takes its cores and memory from the allocation, and each turn goes on from the last
# one's progress. SLURM itself requeues a job that is pre-empted or whose node fails.
#
#SBATCH --job-name=streampca
#SBATCH --cpus-per-task=16
#SBATCH --mem=16G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -uo pipefail

# In the background, since bash would put off the trap until a foreground command ended.
streampca run "$@" &
job=$!

requeue() {
  kill -TERM "$job"
  wait "$job" || scontrol requeue "$SLURM_JOB_ID"
  exit
}
trap requeue USR1

wait "$job"
