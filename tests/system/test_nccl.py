"""muster::nccl in a user's program, and the real NCCL as far as it goes without a GPU."""

import ctypes.util
import re

import pytest
from doubles import with_gpus
from processes import BIN, ROOT


def start_ranks(host, count, *words):
    return [
        host.start(BIN / "nccl_user", *words, env={"RANK": rank, "WORLD_SIZE": count})
        for rank in range(count)
    ]


def test_a_real_nccl_id_crosses_the_store_intact(user):
    if not ctypes.util.find_library("nccl"):
        pytest.skip("needs libnccl")
    ranks = start_ranks(user.using(NCCL_SOCKET_IFNAME="lo"), 3, "ids")
    outputs = [rank.finish().out for rank in ranks]
    made = re.search(r"made (\w{256})\n", outputs[0])[1]
    assert made.strip("0")
    for output in outputs:
        assert f"received {made}\n" in output
        assert "doubles" not in output


@pytest.mark.parametrize("mode", ["blocking", "non-blocking"])
@pytest.mark.parametrize(("ranks_per_id", "ids"), [(128, 1), (2, 3)])
def test_the_communicator_is_ready(user, tmp_path, mode, ranks_per_id, ids):
    for rank in start_ranks(with_gpus(user, tmp_path, 5), 5, "comm", mode, ranks_per_id, 60):
        assert rank.finish().out == "state 0\n"
    assert (tmp_path / "calls.log").read_text().count(f" ids={ids} ") == 5


@pytest.mark.parametrize("mode", ["blocking", "non-blocking"])
def test_an_init_that_hangs_meets_its_deadline(user, tmp_path, mode):
    gpus = with_gpus(user, tmp_path, 2, DOUBLE_FAULTS="init-hang@1")
    for rank in start_ranks(gpus, 2, "comm", mode, 128, 3):
        assert "NCCL's init did not finish" in rank.finish(3).err


def test_a_failure_on_one_rank_reaches_the_others(user, tmp_path):
    gpus = with_gpus(user, tmp_path, 2, DOUBLE_FAULTS="no-id@*")
    _, other = start_ranks(gpus, 2, "comm", "blocking", 128, 60)
    assert re.search(r"rank 0 \(.*\): ncclGetUniqueId failed", other.finish(1).err)


def test_ranks_that_share_a_gpu_are_named_before_init(user, tmp_path):
    for rank in start_ranks(with_gpus(user, tmp_path, 2), 4, "comm", "blocking", 128, 60):
        assert re.search(r"ranks 0,2 \(.*\) share GPU-", rank.finish(6).err)
    assert "init" not in "".join(log.read_text() for log in tmp_path.glob("calls.log"))


@pytest.mark.gpu
def test_on_a_real_gpu(host):
    run = host.start(ROOT / "scripts" / "test-gpu", BIN).finish(None, patience=550)
    if run.popen.returncode == 77:
        pytest.skip("needs a GPU")
    assert "the GPU tests passed" in run.finish(0).out
