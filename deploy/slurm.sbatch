#!/bin/bash
# Checks the nodes, then trains on them. The arguments go to `muster run`:
#
#   sbatch --nodes 4 --gpus-per-node 8 slurm.sbatch train.py --epochs 90
#
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
set -euo pipefail
# A job that is submitted from a shell under srun inherits that shell's step.
unset SLURM_STEP_ID

# Start a store for this job alone. The job's output gives the address of its status page, and the
# password is your token. srun passes the token to the nodes, so they need not share a home folder.
MUSTER_TOKEN=$(muster token)
export MUSTER_TOKEN
read -r announcement < <(muster serve --port 0 --exit-when-done)
eval "$announcement"
# Stop the store when this script ends. After a failed check the store would keep waiting for the
# training job, and not every Slurm installation kills leftover processes.
trap 'kill $! 2>/dev/null || true' EXIT
# Give both steps one job name: slurm-JOBID, or NAME/slurm-JOBID if the token is for the job NAME.
name=$(muster env | grep '^export MUSTER_JOB=')
eval "$name"

# The value of --gpus-per-node may start with a GPU type, as in h100:8. Only the number is needed.
gpus=${SLURM_GPUS_PER_NODE:-0}
srun muster check --require-gpus "${gpus##*:}" --bad-hosts "bad-hosts-$SLURM_JOB_ID.txt"
srun muster run "$@"
