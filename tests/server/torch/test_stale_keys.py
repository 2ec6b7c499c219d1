"""The keys that PyTorch wrote for one run or attempt are not seen by the next."""

import muster

from support import tcpstore as op
from support.processes import MUSTER, eventually
from support.tcpstore import GLOO_PREFIX


def test_only_pytorchs_own_keys_are_deleted_and_only_once_their_users_are_gone(user, connect):
    own = [f"{GLOO_PREFIX}0", "/default_pg/0//cuda//0", "/exception_dump"]
    writer, reader, agent = connect(), connect(), connect()
    for key in [*own, "/mine", "/default_pg/mine"]:
        writer.send(op.SET, key, "v")
    agent.send(op.SET, "/torch.rendezvous.a.b", "v").send(op.SET, "/torch.rendezvous.a.b.0/X", "")
    writer.sync()
    assert reader.send(op.GET, own[0]).value() == b"v"
    writer.socket.close()
    user.await_status("2 PyTorch clients")
    assert len(user.run(MUSTER, "list").out.split()) == 7
    reader.socket.close()
    eventually(lambda: len(user.run(MUSTER, "list").out.split()) == 4)
    agent.socket.close()
    eventually(lambda: user.run(MUSTER, "list").out == "default_pg/mine\nmine\n")


def test_an_attempt_has_keys_of_its_own_even_outside_its_prefix(store, connect):
    with muster.Client(store.address, "job") as client:
        client.join(1, 0)
        old = f"/{client._membership_json['torch_prefix']}/k"
        connect(7).send(op.SET, old, "v").sync()
        clone = connect(7).send(op.SET, "/exception_dump", "0")
        assert clone.send(op.CHECK, 1, "/exception_dump").read(1) == b"\0"
        client.join(1, 0)
        new = connect(8).send(op.CHECK, 1, f"/{client._membership_json['torch_prefix']}/k")
        assert new.send(op.CHECK, 1, "/exception_dump").read(2) == b"\1\1"
        assert connect(9).send(op.CHECK, 1, "/exception_dump").read(1) == b"\1"
        assert connect(10).send(op.SET, old, "late").is_closed()
        store.expect("left from an attempt that is over")
