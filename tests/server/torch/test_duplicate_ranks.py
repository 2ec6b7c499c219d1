"""When two PyTorch jobs use one port, the store notices the duplicate rank and does not let them
mix."""

import pytest

from support import tcpstore as op
from support.tcpstore import GLOO_PREFIX, RawTorchClient, gloo_address
from support.training import ON_LOOPBACK, PYTHON

NCCL_ID_KEY = "/default_pg/0//cuda//0"


@pytest.mark.parametrize("key", [f"{GLOO_PREFIX}0", NCCL_ID_KEY], ids=["gloo", "nccl"])
def test_a_second_rank_0_on_a_port_is_cut_off(store, user, key):
    first = RawTorchClient(store.port, 11).send(op.SET, key, gloo_address("a", 2)).sync()
    assert RawTorchClient(store.port, 21).send(op.SET, key, gloo_address("b", 2)).is_closed()
    assert first.send(op.GET, key).value() == gloo_address("a", 2)
    assert "rank 0 is claimed twice" in user.status()
    assert "a port serves one job at a time" in user.status()


def test_new_workers_are_cut_off_while_the_old_ones_are_connected(store, user):
    old = [
        RawTorchClient(store.port, 11 + r)
        .send(op.SET, f"{GLOO_PREFIX}{r}", gloo_address("a", 2))
        .sync()
        for r in (0, 1)
    ]
    old[1].socket.close()
    user.await_status("1 PyTorch client connected")
    assert (
        RawTorchClient(store.port, 22)
        .send(op.SET, f"{GLOO_PREFIX}1", gloo_address("a", 2))
        .is_closed()
    )
    assert "whose peers are still connected" in user.status()


def test_a_real_second_rank_0_fails_at_once(user):
    source = "import torch.distributed as d; d.init_process_group('gloo')"
    command = ["sh", "-c", 'eval "$(muster env)"; exec "$@"', "-", PYTHON, "-c", source]
    env = {"WORLD_SIZE": 2, **ON_LOOPBACK}
    first = user.start(*command, env=env | {"RANK": 0})
    user.await_status("1 of 2")
    user.run(*command, env=env | {"RANK": 0}, code=1)
    assert first.running


def test_two_ranks_0_that_are_about_to_start_stop_both_jobs(store, user):
    def shell(script):
        return user.start("bash", "-c", script, env={"RANK": 0}, stdin=None)

    ready = 'eval "$(muster env)" && echo "port $MASTER_PORT ."'
    first = shell(f"{ready}; bash -c '{ready}'; {ready}; read -r")
    first.expect(f"port {store.port} ", 3)
    RawTorchClient(store.port)
    first = shell(f"{ready}; read -r")
    first.expect("port ")
    assert "rank 0 is claimed twice" in shell("muster env; exit $?").finish(6).err
    rank = RawTorchClient(store.port, greeting=b"")
    rank.socket.sendall(op.VALIDATE)
    assert rank.is_closed()
    store.expect("closed the connection of a PyTorch client.*claimed twice")
    first.kill()
    shell(ready).expect(f"port {store.port} ")
    RawTorchClient(store.port)
