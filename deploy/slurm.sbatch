#!/bin/bash
# Checks the nodes, then trains on them. The arguments go to `muster run`:
#
#   sbatch --nodes 4 --gpus-per-node 8 slurm.sbatch train.py --epochs 90
#
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
set -euo pipefail

# A store for this job alone. Its address, which is also the status page's, is in the job's output.
MUSTER_TOKEN=$(head -c 24 /dev/urandom | base64)
export MUSTER_TOKEN MUSTER_JOB=slurm-$SLURM_JOB_ID
read -r announcement < <(muster serve --port 0 --exit-when-done --token-file <(echo "$MUSTER_TOKEN"))
store=$!
eval "$announcement"

srun muster check --bad-hosts "bad-hosts-$SLURM_JOB_ID.txt"
srun muster run "$@"
wait "$store"
