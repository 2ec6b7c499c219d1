"""Real PyTorch jobs at stores that fail over."""

import os
import signal

import pytest

from support.etcd import Etcd, Stores
from support.launcher import history
from support.processes import MUSTER, PROGRAMS
from support.training import PYTHON, start_ranks, torchrun, weights

SCRIPT = PROGRAMS / "train_with_checkpoints.py"


def test_ddp_loses_the_active_stores_host_and_then_a_worker_and_finishes(network, tmp_path):
    nodes, heads = [network.add() for _ in range(2)], [network.add() for _ in range(3)]
    etcd = Etcd(heads, tmp_path, admin=nodes[0]).start()
    stores = Stores(heads, etcd.url(), client_host=nodes[0])
    env = {"PYTHON_EXEC": PYTHON, "OMP_NUM_THREADS": 1}
    calm = nodes[0].start(MUSTER, "run", "--nproc-per-node=2", SCRIPT, tmp_path / "calm", env=env)
    expected = weights([calm])

    flags = ["--nnodes=2", "--nproc-per-node=1", "--max-restarts=1", "--job=llama"]
    words = [MUSTER, "run", *flags, SCRIPT, tmp_path / "rough", "--wait-to-be-killed"]
    launchers = [node.start(*words, env=env | stores.user.env) for node in nodes]
    pids = [int(launcher.expect(r"pid (\d+) waits to be killed")[1]) for launcher in launchers]
    # The host goes without a word, and takes a member of etcd with it.
    active = stores.active()
    heads[active].ip("link", "set", "eth0", "down")
    stores[active].kill()
    etcd.members[active].kill()
    os.kill(pids[1], signal.SIGKILL)

    assert weights(launchers) == expected
    attempts = history(stores.user, "--job=llama")["attempts"]
    assert [attempt["result"] for attempt in attempts] == ["FAILED", "SUCCEEDED"]
    assert f"pid {pids[1]}) was killed by SIGKILL" in launchers[0].err


@pytest.fixture
def standby_first(host, etcd):
    stores = Stores([host] * 2, etcd.url("lease=60"))
    return ",".join(reversed(stores.addresses))


def test_the_url_scheme_takes_a_list_of_stores(host, standby_first, stock_weights):
    assert weights(start_ranks(host, INIT_METHOD=f"muster://{standby_first}/j")) == stock_weights


@pytest.mark.slow
@pytest.mark.torchrun
def test_torchruns_backend_takes_a_list_of_stores(host, standby_first, stock_weights):
    flags = [
        "--rdzv-backend=muster",
        f"--rdzv-endpoint={standby_first}",
        "--rdzv-id=j",
        "--nnodes=2",
    ]
    assert weights([torchrun(host, *flags) for _ in range(2)]) == stock_weights
