"""Real PyTorch, unchanged, through each route to a store."""

import contextlib
import textwrap

import pytest

from support.processes import MUSTER, PROGRAMS, Host, reserve_port
from support.training import ON_LOOPBACK, PYTHON, TORCHRUN, TRAIN, start_ranks, weights

# Each runs several PyTorch processes, so they take turns.
pytestmark = pytest.mark.xdist_group("torch")


@pytest.fixture(scope="module")
def stock_weights():
    with contextlib.ExitStack() as cleanup:
        port = reserve_port(cleanup)
        return weights(start_ranks(Host(cleanup), MASTER_ADDR="127.0.0.1", MASTER_PORT=port))


def sent_to_store(user, *flags):
    return user.using(**user.run(MUSTER, "env", "--json", *flags).json["variables"])


def torchrun(host, *flags, **env):
    return host.start(*TORCHRUN, *flags, TRAIN, env=ON_LOOPBACK | env)


def test_env_twice_in_a_row_then_tcp_then_a_store_made_by_hand(user, store, stock_weights):
    user.run(MUSTER, "set", "mine", "kept")
    for method in ("env://", "env://", f"tcp://{store.address}", f"store://{store.address}"):
        assert weights(start_ranks(sent_to_store(user), INIT_METHOD=method)) == stock_weights
        user.await_status("1 key")
    assert user.run(MUSTER, "get", "mine").out == "kept"


def test_two_unchanged_jobs_at_once(user, stock_weights):
    jobs = [start_ranks(sent_to_store(user, "--job", name)) for name in "ab"]
    assert [weights(job) for job in jobs] == [stock_weights] * 2


@pytest.mark.torchrun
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
def test_c10d_torchrun_twice_under_one_id(user, stock_weights):
    flags = ["--rdzv-backend=c10d", "--rdzv-id=same", "--local-addr=127.0.0.1"]
    host = sent_to_store(user)
    assert weights([torchrun(host, *flags, "--nnodes=2") for _ in range(2)]) == stock_weights
    assert weights([torchrun(host, *flags, "--nproc-per-node=2")]) == stock_weights


def test_the_muster_scheme_assigns_ranks_and_leaves_nothing_stale(host, store, stock_weights):
    method = f"muster://{store.address}/llama"
    assert weights(start_ranks(host, INIT_METHOD=method)) == stock_weights
    assert weights(start_ranks(host, INIT_METHOD=method, RANK=None)) == stock_weights
    store.expect("attempt 2 of job `llama` ended: every rank exited")


def test_the_muster_scheme_names_a_missing_rank(user):
    env = {"RANK": 1, "WORLD_SIZE": 3, "INIT_METHOD": "muster://", "INIT_TIMEOUT": 1}
    assert "ranks 0,2 have not arrived" in user.run(PYTHON, TRAIN, env=env, code=1).err


def test_the_muster_scheme_names_a_size_mismatch_on_each_rank(user):
    ranks = [
        user.start(PYTHON, TRAIN, env={"RANK": r, "WORLD_SIZE": r + 2, "INIT_METHOD": "muster://"})
        for r in range(2)
    ]
    for rank in ranks:
        assert "said 3 ranks (from WORLD_SIZE)" in rank.finish(1).err


def test_two_spawned_processes_with_rank_0_are_told_exactly_that(user, tmp_path):
    script = tmp_path / "spawn.py"
    script.write_text(
        textwrap.dedent("""
        import os, torch, muster.torch

        def work(index):
            try:
                torch.distributed.init_process_group("gloo", init_method="muster://")
            except Exception as error:
                os.write(1, f"{error}\\n".encode())

        if __name__ == "__main__":
            torch.multiprocessing.spawn(work, nprocs=2)
        """)
    )
    run = user.run(PYTHON, script, env={"RANK": 0, "WORLD_SIZE": 2})
    assert run.out.count("rank 0 is claimed twice in job `default`") == 2
    assert "already in use" not in run.out + run.err


@pytest.mark.torchrun
@pytest.mark.parametrize(
    "run", [0, *(pytest.param(i, marks=pytest.mark.slow) for i in range(1, 20))]
)
def test_s25_the_torchrun_backend_restarts_on_fresh_keys(user, stock_weights, tmp_path, run):
    flags = ["--rdzv-backend=muster", "--nnodes=2", "--max-restarts=1"]
    assert weights([torchrun(user, *flags, ONCE=tmp_path) for _ in range(2)]) == stock_weights
    assert (tmp_path / "again").exists()


@pytest.mark.torchrun
def test_the_torchrun_backend_says_who_came(host, store):
    flags = ["--rdzv-backend=muster", f"--rdzv-endpoint={store.address}", "--rdzv-id=llama"]
    run = torchrun(host, *flags, "--nnodes=3", "--rdzv-conf=join_timeout=1")
    assert "job `llama` timed out after 1s: 1 of 3 nodes arrived" in run.finish(1).err


def test_random_operations_agree_with_the_stock_server(host, store):
    agreed = host.run(
        PYTHON, PROGRAMS / "compare_with_tcpstore.py", store.port, *range(5)
    ).out.split()
    assert {"compare_set", "multi_get", "DistNetworkError", "DistStoreError"} <= set(agreed)
