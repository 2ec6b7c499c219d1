#!/bin/bash
# Checks the nodes, then trains on them. The arguments go to `muster run`:
#
#   sbatch --nodes 4 --gpus-per-node 8 slurm.sbatch train.py --epochs 90
#
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
set -euo pipefail

# A store for this job alone. Its status page, whose address is in the job's output, takes your
# token. srun passes that on, so the nodes need not share a home folder.
MUSTER_TOKEN=$(muster token)
export MUSTER_TOKEN
read -r announcement < <(muster serve --port 0 --exit-when-done)
eval "$announcement"
# After a failed check it would go on waiting for its job, and not every Slurm ends what is left.
trap 'kill $! 2>/dev/null || true' EXIT
# Both steps use one name: slurm-JOBID, which goes under the token's own job if it has one.
name=$(muster env | grep '^export MUSTER_JOB=')
eval "$name"

# --gpus-per-node may name a type first, as in h100:8.
gpus=${SLURM_GPUS_PER_NODE:-0}
srun muster check --require-gpus "${gpus##*:}" --bad-hosts "bad-hosts-$SLURM_JOB_ID.txt"
srun muster run "$@"
