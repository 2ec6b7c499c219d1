"""For scripts/test-gpu: three ranks share one GPU through NCCL, and rank 1 may misbehave.

Usage: hang_on_gpu.py none|sleep|op|first_call
"""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

FAULT = sys.argv[1] if os.environ["RANK"] == "1" else "none"

# NCCL takes the ranks for different hosts, and so lets them share the GPU.
os.environ.update(NCCL_HOSTID=os.environ["RANK"], NCCL_P2P_DISABLE="1", NCCL_SHM_DISABLE="1")
dist.init_process_group("nccl")
tensor = torch.zeros(1024, device="cuda")
for step in range(40):
    if (FAULT, step) in (("first_call", 0), ("sleep", 20)):
        time.sleep(86400)
    if (FAULT, step) == ("op", 20):
        dist.barrier()
    dist.all_reduce(tensor)
    time.sleep(tensor.sum().item() + 0.05)
dist.destroy_process_group()
# The kernel sets this flag, PF_FORKNOEXEC, in a process that has not called exec since its fork.
is_forked = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[6]) & 0x40
print("trained, and was forked" if is_forked else "trained")
