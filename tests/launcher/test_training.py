"""Real PyTorch training under `muster run`, also through failures and restarts."""

import re

import pytest

from support.external_tools import python_with_frameworks
from support.processes import MUSTER, PROGRAMS
from support.training import ON_LOOPBACK, TRAIN, weights

pytestmark = pytest.mark.xdist_group("training")


def train(host, *flags, script=TRAIN, **env):
    return host.start(MUSTER, "run", *flags, script, env=env)


def test_three_uneven_hosts_train_after_a_worker_has_died(network, tmp_path):
    nodes = [network.add(decoy="docker0") for _ in range(3)]
    flags = ["--addr", nodes[2].serve(bind=None).address, "--nnodes=3", "--max-restarts=1"]
    launchers = [
        train(n, *flags, "--nproc-per-node", i + 1, ONCE=tmp_path) for i, n in enumerate(nodes)
    ]
    weights(launchers, world_size=6)
    for launcher in launchers:
        assert re.search(r"warning: rank 5 \(node3, pid \d+\) exited with code 3", launcher.err)


def test_training_goes_on_after_a_node_is_lost(network, tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        TRAIN.read_text().replace(
            "torch.manual_seed(0)",
            'print("meeting", flush=True)\nwhile os.environ["WORLD_SIZE"] == "3": dist.barrier()\ntorch.manual_seed(0)',
        )
    )
    nodes = [network.add(decoy="docker0") for _ in range(3)]
    flags = ["--addr", nodes[2].serve(bind=None).address, "--nnodes=2:3"]
    launchers = [train(node, *flags, script=script) for node in nodes]
    for launcher in launchers:
        launcher.expect("meeting")
    launchers[0].kill()
    weights(launchers[1:])
    assert "the launcher of node 0 (node1) was killed or crashed" in launchers[2].err


@pytest.mark.parametrize("method", ["env://", "muster://"])
def test_a_restart_on_a_given_port_starts_on_empty_keys(host, port, tmp_path, method):
    flags = ["--nnodes=2", "--max-restarts=1", "--master-port", port]
    env = {"ONCE": tmp_path, "INIT_METHOD": method, **ON_LOOPBACK}
    weights([train(host, *flags, "--node-rank", i, **env) for i in range(2)])
    assert (tmp_path / "again").exists()


def test_a_rank_that_never_connects_is_named_on_any_backend(user, tmp_path):
    script = tmp_path / "absent.py"
    script.write_text(
        "import os, time\n"
        "if os.environ['RANK'] != '1':\n"
        "    import torch\n"
        "    store = torch.distributed.TCPStore(os.environ['MASTER_ADDR'], int(os.environ['MASTER_PORT']))\n"
        "time.sleep(500)\n"
    )
    for launcher in [train(user, "--nnodes=2", script=script) for _ in range(2)]:
        launcher.expect(r"1 of 2 ranks arrived\n  note: rank 1 \(expected on \S+\) has not arrived")
    user.await_status("rank 1 (expected on")


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["accelerate", "lightning"])
def test_accelerate_and_lightning_scripts_train_unchanged(host, tmp_path, framework):
    run = [MUSTER, "run", "--nproc-per-node=2", PROGRAMS / "train_with_framework.py", framework]
    env = {"PYTHON_EXEC": python_with_frameworks(), **ON_LOOPBACK}
    weights([host.start(*run, env=env, cwd=tmp_path)])
