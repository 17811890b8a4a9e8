#!/usr/bin/env bash
# A template: sbatch ci/slurm.sbatch [options of `stridecheck run`]. The program must have one path on every node.
# Your options come after the ones below, and so override them.
#SBATCH --job-name=stridecheck
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=00:30:00
# SIGTERM a minute before the limit, so that the report so far is written.
#SBATCH --signal=TERM@60
set -euo pipefail

MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))
export MASTER_ADDR MASTER_PORT

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" stridecheck run --world 8 --require-gpus 8 --seed "$SLURM_JOB_ID" \
  --time 1200 --junit "stridecheck-$SLURM_JOB_ID.xml" --html "stridecheck-$SLURM_JOB_ID.html" "$@"
