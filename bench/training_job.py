"""The DDP job that restart.py times: `training_job.py killed|raises SECONDS`.

In the first attempt, rank 1 dies in that way once it has trained for that long, and for at least
four steps. The times of that death and of each attempt's first step are added to the file NOTES.
"""

import itertools
import os
import signal
import sys
import time

import torch
import torch.distributed as dist


def note(event: str) -> None:
    with open(os.environ["NOTES"], "a") as notes:
        notes.write(f"{event} {time.monotonic()}\n")


dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
optimizer = torch.optim.AdamW(model.parameters())
dies_at = time.monotonic() + float(sys.argv[2])
for step in itertools.count() if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0" else range(3):
    model(torch.randn(4, 8)).sum().backward()
    optimizer.step()
    if step == 0 and dist.get_rank() == 0:
        note("step")
    if step >= 3 and dist.get_rank() == 1 and time.monotonic() >= dies_at:
        note("death")
        if sys.argv[1] == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        raise RuntimeError("a planted failure")
dist.barrier()
os._exit(0)
