"""The NCCL path, from the hook to the diagnosis, on a test double that records as NCCL does.

NCCL's calls return before they finish, so the ranks that wait are in the script's own code.
"""

import pytest

from support.faults import await_stall, run_on_double

START = "dist.init_process_group(); dist.all_reduce(4)\n"
CASES = {
    "a missing rank, with the others far ahead": (
        START + "if rank != 2: [dist.all_reduce(4, finishes=False) for _ in range(500)]",
        r"rank 2 .* holds up 3 ranks: it is idle at train.py:5\n.*\n"
        r"  note: ranks 0-1,3 wait for rank 2 in all_reduce #2 of the default group, at train.py:4",
    ),
    "a mismatch of type": (
        START + "dist.all_reduce(4, dtype='Half' if rank == 1 else 'Float', finishes=False)",
        r"rank 1 .* differs from the others in collective #2 .* all_reduce of 4 Half elements",
    ),
    "sizes that may differ": (
        START + "dist.all_reduce(4 + rank, title='all_to_all', finishes=False)",
        "every rank has made its part of a call .* the network or a GPU",
    ),
    "two groups called in different orders": (
        START + "groups = [dist.new_group([0, 1, 2, 3]) for _ in range(2)]\n"
        "for g in groups[::-1] if rank == 3 else groups: dist.all_reduce(4, g, finishes=False)",
        r"rank 3 .* is in another call than the others.*\n"
        r"  note: ranks 0-2 wait for rank 3 in all_reduce #1 of group `1`.*\n"
        r"  note: rank 3 waits for ranks 0-2 in all_reduce #1 of group `2`",
    ),
    "a dead link in one group, which holds up another": (
        START + "pair = dist.new_group([0, 1])\n"
        "if pair: dist.all_reduce(4, pair, finishes=False)\n"
        "dist.all_reduce(4, finishes=False)",
        r"every rank has made its part .*\n  note: ranks 0-1 wait in all_reduce #1 of group `1`",
    ),
    "a communicator that is being made": (
        "if rank != 1: dist.init_process_group(); dist.broadcast(4)",
        r"rank 1 .* holds up 3 ranks.*\n.*\n.* NCCL is still making the communicator",
    ),
    "a pipeline whose second stage is stuck": (
        START + "after, before = [rank + 1] * (rank < 3), [rank - 1] * (rank > 0)\n"
        "dist.batch_isend_irecv(after, before)\n"
        "if rank != 1: dist.batch_isend_irecv(after, before, finishes=False)",
        r"rank 1 .* holds up 3 ranks.*\n.*\n  note: rank 0 waits for rank 1 in send.*\n"
        r"  note: rank 2 waits for rank 1 in recv",
    ),
    "a batch that has finished": (
        START + "dist.batch_isend_irecv([(rank + 1) % 4], [(rank - 1) % 4])\n"
        "if rank != 0: dist.all_reduce(4, finishes=False)",
        r"rank 0 .* holds up 3 ranks.*\n.*\n  note: ranks 1-3 wait for rank 0 in all_reduce #2 ",
    ),
    "a recv that a later send has overtaken": (
        START + "if rank == 1: dist.irecv(0); dist.finish(dist.isend(2))\n"
        "if rank == 2: dist.finish(dist.irecv(1)); dist.irecv(1)\n"
        "if rank == 3: dist.irecv(2)",
        r"rank 0 .* holds up 3 ranks",
    ),
    "a late rank that is no member of a group that is being split off": (
        "dist.init_process_group(device_id=1)\nif rank != 3: dist.new_group([0, 1])",
        r"rank 3 .* holds up 3 ranks",
    ),
    "a rank that is late for split_group": (
        START + "if rank != 2: dist.split_group([rank])",
        r"rank 2 .* holds up 3 ranks.*\n.*\n.* in split_group",
    ),
    "a rank that has left": (
        START + "sys.exit() if rank == 3 else dist.all_reduce(4, finishes=False)",
        r"rank 3 .* left the job before the others had finished: it has exited with code 0",
    ),
    "waiting ranks that hold the GIL": (
        START + "if rank != 2: dist.all_reduce(4, finishes=False)\n"
        "if rank in (1, 3): __import__('ctypes').PyDLL(None).pause()",
        r"rank 2 .* holds up 1 rank",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_hang_on_nccl_is_explained(host, tmp_path, case):
    script, diagnosis = CASES[case]
    launcher = run_on_double(host, tmp_path, script + "\nidle()")
    await_stall(launcher, f"(?={diagnosis})")


def test_the_second_nccl_backend_is_read_from_its_own_recorder(host, tmp_path):
    script, diagnosis = CASES["a mismatch of type"]
    launcher = run_on_double(host, tmp_path, script + "\nidle()", env={"DOUBLE_BACKEND": "nccl2"})
    await_stall(launcher, f"(?={diagnosis})")


def test_the_rank_that_the_watchdog_aborts_is_not_blamed(host, tmp_path):
    script = f"""
    {START.strip()}
    if rank == 2: idle()
    dist.all_reduce(4, finishes=False)
    while not os.path.exists("timeout"): time.sleep(0.02)
    print("Watchdog caught collective operation timeout: WorkNCCL(SeqNum=2)", file=sys.stderr)
    __import__("resource").setrlimit(4, (0, 0))
    os.abort()
    """
    launcher = run_on_double(host, tmp_path, script)
    await_stall(launcher, r"rank 2 .* holds up 3")
    (tmp_path / "timeout").touch()
    assert "\nerror: rank 2 (" in launcher.finish(1).err
    assert "was killed by SIGABRT" in launcher.err


@pytest.mark.parametrize("step", ["dist.all_reduce(4)", "dist.batch_isend_irecv([rank ^ 1], [])"])
def test_the_recorder_is_never_read_in_a_healthy_job(host, tmp_path, step):
    script = f"""
    dump = sys.modules["torch._C"]._dump
    sys.modules["torch._C"]._dump = lambda *what: print("dumped") or dump(*what)
    dist.init_process_group()
    end = time.monotonic() + 7
    while time.monotonic() < end: {step}; time.sleep(0.02)
    """
    launcher = run_on_double(host, tmp_path, script, "--stall-warning=5s", workers=2).finish(0)
    assert "dumped" not in launcher.out


def test_a_job_that_replays_cuda_graphs_is_not_taken_for_a_hang(host, tmp_path):
    script = START + "dist.captured_collective(4)\nfor _ in range(140): print(); time.sleep(0.05)"
    launcher = run_on_double(host, tmp_path, script, "--hang-timeout=4s", workers=2)
    assert "no progress" not in launcher.finish(0).err
