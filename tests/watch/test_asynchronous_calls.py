"""On gloo, a call that has been started does not show that its rank is waiting for it."""

import textwrap

import pytest

from support.faults import await_stall, run_watched

START = """import os, threading, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
rank, x, side = dist.get_rank(), torch.zeros(4), dist.new_group()
"""
# Each script's lines are numbered from 4.
CASES = {
    "it sleeps after starting a collective": (
        """
        if rank == 1: dist.recv(x, 0)
        work = dist.all_reduce(x, async_op=True)
        if rank == 0: time.sleep(999)
        work.wait()
        """,
        r"rank 0 .* holds up 2 ranks: it is idle at train.py:6",
    ),
    "it sleeps while a thread of its own waits": (
        """
        if rank == 1: threading.Thread(target=dist.recv, args=(x.clone(), 0, side)).start()
        if rank == 1: time.sleep(999)
        dist.barrier()
        """,
        r"rank 1 .* holds up 2 ranks: it is idle at train.py:5",
    ),
    "its callback sleeps": (
        """
        def callback(future): time.sleep(999 if rank == 2 else 0)
        time.sleep(rank != 2)
        dist.all_reduce(x, async_op=True).get_future().then(callback).wait()
        dist.barrier()
        """,
        r"rank 2 .* holds up 2 ranks: it is idle in a callback at train.py:4",
    ),
    "it is late to start again": (
        """
        dist.barrier(); dist.destroy_process_group()
        if rank == 1: time.sleep(999)
        dist.init_process_group("gloo", init_method="file://" + os.path.abspath("again"), rank=rank, world_size=3)
        """,  # noqa: E501
        r"rank 1 .* holds up 2 ranks: it is idle at train.py:5",
    ),
    "it calls a barrier while it handles an exception": (
        """
        try: x[9 * (rank == 1)]; dist.all_reduce(x)
        finally: dist.barrier()
        """,
        r"rank 1 .* it called barrier(?s:.*)exception at train.py:4: IndexError",
    ),
}
QUICK = {"it sleeps after starting a collective"}


def start(host, folder, source, *flags, workers=3):
    (folder / "train.py").write_text(START + textwrap.dedent(source).lstrip("\n"))
    return run_watched(host, "--stall-warning=2s", *flags, "train.py", workers=workers, cwd=folder)


@pytest.mark.parametrize(
    "case", [pytest.param(each, marks=[] if each in QUICK else pytest.mark.slow) for each in CASES]
)
def test_the_rank_is_named_with_the_line_at_which(host, tmp_path, case):
    source, diagnosis = CASES[case]
    await_stall(start(host, tmp_path, source), diagnosis)


@pytest.mark.slow
def test_ranks_that_all_compute_while_a_collective_is_under_way_have_not_stalled(host, tmp_path):
    source = """
    print("computing")
    work = dist.all_reduce(x, async_op=True) if rank == 0 else None
    for _ in range(140): print(); time.sleep(0.05)
    work.wait() if work else dist.all_reduce(x)
    """
    assert "in all_reduce" not in start(host, tmp_path, source, workers=2).finish(0).err
