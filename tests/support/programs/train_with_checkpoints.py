"""An ordinary DDP script that resumes from its checkpoint. It prints a digest of its weights.

    train_with_checkpoints.py CHECKPOINT [--bad-host HOST | --wait-to-be-killed]

Its arithmetic is exact, so the weights do not depend on the world's size. With --bad-host, workers
on that host fail three steps after they start, a world of four waits at step 12 for a node to be
killed, and rank 2 hangs once at step 20. With --wait-to-be-killed, the first attempt goes no
further than step 12.
"""

import hashlib
import os
import socket
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.nn  # See train.py.

checkpoint = Path(sys.argv[1])
bad_host = sys.argv[3] if "--bad-host" in sys.argv else None
dist.init_process_group("gloo")
rank, world_size = dist.get_rank(), dist.get_world_size()


def wait_for_a_failure(announcement):
    print(announcement, flush=True)
    while True:
        dist.barrier()
        time.sleep(0.1)


def meet_faults(step, steps_here):
    if socket.gethostname() == bad_host and steps_here == 3:
        raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
    if step == 12 and world_size == 4:
        wait_for_a_failure("waiting for a node to be killed")
    if step == 20 and rank == 2 and not checkpoint.with_suffix(".hung").exists():
        checkpoint.with_suffix(".hung").touch()
        time.sleep(3600)


layer = torch.nn.Linear(8, 2, bias=False, dtype=torch.float64)
torch.nn.init.zeros_(layer.weight)
first_step = 0
if checkpoint.exists():
    first_step, state = torch.load(checkpoint)
    layer.load_state_dict(state)
model = torch.nn.parallel.DistributedDataParallel(layer)
for step in range(first_step, 30):
    if bad_host:
        meet_faults(step, step - first_step)
    if step == 12 and first_step == 0 and "--wait-to-be-killed" in sys.argv:
        wait_for_a_failure(f"pid {os.getpid()} waits to be killed")
    batch = torch.randint(-3, 4, (12, 10), generator=torch.Generator().manual_seed(step)).double()
    inputs, targets = batch[rank::world_size].split(8, dim=1)
    model.zero_grad()
    outputs = model(inputs)
    # The gradient of this loss is a sum of whole numbers, which DDP then averages.
    (world_size * (outputs * (outputs.detach() - 10 * targets).round()).sum()).backward()
    with torch.no_grad():
        layer.weight -= layer.weight.grad.round() / 256
    if rank == 0 and step % 2 == 1:
        torch.save((step + 1, layer.state_dict()), checkpoint.with_suffix(".new"))
        checkpoint.with_suffix(".new").replace(checkpoint)

assert layer.weight.count_nonzero() == layer.weight.numel()
digest = hashlib.sha256(repr(layer.weight.tolist()).encode()).hexdigest()[:16]
sys.stdout.write(f"rank {rank} of {world_size} trained to {digest}\n")
sys.stdout.flush()
dist.barrier()
del model
dist.destroy_process_group()
