"""A DDP training script, which knows nothing of muster, with a fault planted in one rank.

Usage: faulty_training.py FAULT RANK

The rank prints "planted TIME" as the fault begins. Each line that a diagnosis should name ends in
a comment with the faults that it is for. The faults named pause_* are healthy, and last until a
file called `go` exists in the working folder.
"""

import ctypes
import datetime
import os
import re
import signal
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist

FAULT, CULPRIT = sys.argv[1], int(sys.argv[2])
RANK, WORLD_SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
FAULTY_STEP, STEPS = 4, 8
WIDTH = 8
GO = Path("go")
NEVER = threading.Event()
# Under any launcher, torch 2.3 deadlocks if it destroys a gloo group while the group's thread is
# freeing a tensor that Python has dropped. So the tensors are kept.
METRICS = []


def announce():
    os.write(2, f"planted {time.time():.3f}\n".encode())


def is_planted(*faults):
    planted = FAULT in faults and RANK == CULPRIT
    if planted:
        announce()
    return planted


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        if FAULT == "slow":
            return 10**6
        return FAULTY_STEP if FAULT.startswith("uneven") and RANK == CULPRIT else STEPS

    def __getitem__(self, index):
        if index == FAULTY_STEP and is_planted("loader"):
            NEVER.wait()  # loader
        return torch.full((WIDTH,), float(index % 2))


def get_stuck():
    if is_planted("sleep", "timeout"):
        time.sleep(86400)  # sleep timeout
    if is_planted("stop"):
        os.kill(os.getpid(), signal.SIGSTOP)  # stop
    if is_planted("gil"):
        re.fullmatch("(x*)*y", "x" * 99)  # gil
    if is_planted("ccall"):
        ctypes.CDLL(None).pause()  # ccall
    if is_planted("spin"):
        sum(1 for _ in iter(int, 1))  # spin
    if is_planted("poll"):
        any(time.sleep(0.02) or GO.exists() for _ in iter(int, 1))  # poll
    if is_planted("crash"):
        raise ValueError("a bad batch")
    if is_planted("segfault"):
        ctypes.string_at(0)
    if is_planted("quit"):
        os._exit(0)


def pause(model):
    announce()
    if FAULT == "pause_compile":
        torch.compile(lambda x: x.cos() + 1)(torch.zeros(7))
    with open("checkpoint", "wb", buffering=0) as checkpoint, torch.no_grad():
        while not GO.exists():
            if FAULT == "pause_save":
                checkpoint.write(bytes(20_000))
            if FAULT == "pause_eval":
                model(torch.zeros(99, WIDTH))
            elif FAULT == "pause_gil":
                ctypes.PyDLL(None).sleep(4)
            else:
                time.sleep(0.02)


def reduce_metric(step, pairs):
    # This many elements is also what DDP reduces.
    metric = torch.zeros(WIDTH * WIDTH + WIDTH if FAULT == "skip_same" else 4)
    METRICS.append(metric)
    neighbour = (RANK + 1) % WORLD_SIZE
    if step != FAULTY_STEP:
        dist.all_reduce(metric)
    elif is_planted("skip", "skip_same"):
        pass
    elif is_planted("op"):
        dist.broadcast(metric, neighbour)  # op
    elif is_planted("size"):
        dist.all_reduce(torch.zeros(4000))  # size
    elif is_planted("type"):
        dist.all_reduce(metric.double())  # type
    elif is_planted("recv"):
        dist.recv(metric, neighbour)  # recv
    elif is_planted("irecv"):
        dist.irecv(metric, neighbour).wait()  # irecv
    elif is_planted("send"):
        dist.send(metric, neighbour)  # send
    elif FAULT == "cycle":
        announce()
        dist.all_reduce(metric, group=pairs[RANK])  # cycle
        dist.all_reduce(metric, group=pairs[RANK - 1])
    else:
        dist.all_reduce(metric)


def train(model, pairs):
    batches = torch.utils.data.DataLoader(Samples(), num_workers=1 if FAULT == "loader" else 0)
    for step, batch in enumerate(batches):
        if step == FAULTY_STEP:
            get_stuck()
        if FAULT == "slow" and RANK == CULPRIT:
            time.sleep(0.1)
        model(batch).sum().backward()  # skip
        reduce_metric(step, pairs)
        if FAULT.startswith("pause") and step == FAULTY_STEP:
            if RANK == CULPRIT:
                pause(model.module)
            dist.barrier()


def main():
    if is_planted("before_init"):
        NEVER.wait()  # before_init
    if FAULT == "pause_start" and RANK == CULPRIT:
        pause(None)
    dist.init_process_group("gloo")
    if is_planted("before_new_group"):
        NEVER.wait()  # before_new_group
    if FAULT == "before_new_group":
        dist.new_group()
    pairs = [[i, (i + 1) % WORLD_SIZE] for i in range(WORLD_SIZE if FAULT == "cycle" else 0)]
    pairs = [dist.new_group(pair) for pair in pairs]
    dist.barrier()
    if is_planted("slow_cleanup"):
        try:
            raise ValueError("a bad batch")  # slow_cleanup
        finally:
            dist.destroy_process_group()
            NEVER.wait()
    # The ranks may start far apart, so only a later group can have a short timeout.
    group = dist.new_group(timeout=datetime.timedelta(seconds=20)) if FAULT == "timeout" else None
    layer = torch.nn.Linear(WIDTH, WIDTH)
    train(torch.nn.parallel.DistributedDataParallel(layer, process_group=group), pairs)
    if is_planted("uneven", "uneven_barrier") and FAULT == "uneven_barrier":
        dist.barrier()  # uneven_barrier
    dist.destroy_process_group()
    if is_planted("no_exit"):
        threading.Thread(target=NEVER.wait).start()


if __name__ == "__main__":
    main()
