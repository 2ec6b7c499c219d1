"""Unchanged PyTorch and torchrun use the store in place of their own TCPStore, and train to the
same weights."""

import pytest

from support.processes import MUSTER, PROGRAMS
from support.training import PYTHON, start_ranks, torchrun, weights

# Each test runs several PyTorch processes, so they run one at a time.
pytestmark = pytest.mark.xdist_group("torch")


def sent_to_store(user, *flags):
    return user.using(**user.run(MUSTER, "env", "--json", *flags).json["variables"])


def test_pytorch_trains_through_env_twice_then_tcp_then_a_tcpstore_made_by_hand(
    user, store, stock_weights
):
    user.run(MUSTER, "set", "mine", "kept")
    for method in ("env://", "env://", f"tcp://{store.address}", f"store://{store.address}"):
        assert weights(start_ranks(sent_to_store(user), INIT_METHOD=method)) == stock_weights
        user.await_status("1 key")
    assert user.run(MUSTER, "get", "mine").out == "kept"


def test_two_unchanged_jobs_train_at_once(user, stock_weights):
    jobs = [start_ranks(sent_to_store(user, "--job", name)) for name in "ab"]
    assert [weights(job) for job in jobs] == [stock_weights] * 2


@pytest.mark.torchrun
@pytest.mark.slow
def test_static_torchrun_names_a_missing_node_and_can_be_rerun(user, store, stock_weights):
    host = sent_to_store(user)
    nodes = [torchrun(host, "--nnodes=2", "--node-rank=0")]
    store.expect("1 of 2 nodes arrived; node rank 1 has not arrived")
    nodes.append(torchrun(host, "--nnodes=2", "--node-rank=1"))
    assert weights(nodes) == stock_weights
    assert weights([torchrun(host, "--nnodes=1", "--nproc-per-node=2")]) == stock_weights


@pytest.mark.torchrun
def test_static_torchrun_restarts_with_a_late_rank(user, stock_weights, tmp_path):
    run = torchrun(sent_to_store(user), "--nproc-per-node=2", "--max-restarts=1", ONCE=tmp_path)
    assert weights([run]) == stock_weights
    assert (tmp_path / "again").exists()


@pytest.mark.torchrun
def test_c10d_torchrun_can_run_twice_under_one_id(user, stock_weights):
    flags = ["--rdzv-backend=c10d", "--rdzv-id=same", "--local-addr=127.0.0.1"]
    host = sent_to_store(user)
    assert weights([torchrun(host, *flags, "--nnodes=2") for _ in range(2)]) == stock_weights
    assert weights([torchrun(host, *flags, "--nproc-per-node=2")]) == stock_weights


def test_random_operations_agree_with_the_stock_server(host, store):
    agreed = host.run(
        PYTHON, PROGRAMS / "compare_with_tcpstore.py", store.port, *range(5)
    ).out.split()
    assert {"compare_set", "multi_get", "DistNetworkError", "DistStoreError"} <= set(agreed)
