"""An ordinary DDP script, which knows nothing of muster. It prints a digest of its weights.

INIT_METHOD is passed to PyTorch, and "store://HOST:PORT" means a TCPStore made by hand. If ONCE
names a folder, the last rank fails after set-up on the first try, and is late on the second.
"""

import hashlib
import os
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

# DDP would import this module later. Its default arguments would then refer to the process group,
# which could never be freed.
import torch.distributed.nn

method = os.environ.get("INIT_METHOD", "env://")
options = {
    "init_method": method,
    "timeout": timedelta(seconds=int(os.environ.get("INIT_TIMEOUT", 100))),
}
if method.startswith(("tcp:", "store:")):
    options |= {"rank": int(os.environ["RANK"]), "world_size": int(os.environ["WORLD_SIZE"])}
if method.startswith("store:"):
    host, port = options.pop("init_method").removeprefix("store://").split(":")
    options["store"] = dist.TCPStore(host, int(port), is_master=False)
if method.startswith("muster:") and torch.__version__ < "2.5":
    import muster.torch  # noqa: F401

once = Path(os.environ["ONCE"]) if "ONCE" in os.environ else None
last = once and int(os.environ["RANK"]) == int(os.environ["WORLD_SIZE"]) - 1
if last and (once / "failed").exists():
    # Wait until rank 0 has had the chance to read this rank's address from the first try.
    deadline = time.monotonic() + 100
    while not (once / "again").exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    time.sleep(1)
elif once and (once / "failed").exists():
    (once / "again").touch()

dist.init_process_group("gloo", **options)
if last and not (once / "failed").exists():
    (once / "failed").touch()
    os._exit(3)

torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 2))
data = torch.Generator().manual_seed(dist.get_rank())
for _ in range(5):
    model.zero_grad()
    model(torch.randn(4, 8, generator=data)).square().mean().backward()
    with torch.no_grad():
        for weight in model.parameters():
            weight -= 0.1 * weight.grad
digest = hashlib.sha256(repr([w.tolist() for w in model.parameters()]).encode()).hexdigest()[:16]
sys.stdout.write(f"rank {dist.get_rank()} of {dist.get_world_size()} trained to {digest}\n")
sys.stdout.flush()
dist.barrier()
# The group must be freed, since a thread of gloo's that outlasts the interpreter can abort it.
del model
dist.destroy_process_group()
