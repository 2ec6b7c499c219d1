"""The store that `muster run` serves to its workers at MASTER_ADDR and MASTER_PORT."""

import re
import socket
import sys

from support.launcher import WAIT_FOR_GO, await_up, final_error, launch
from support.processes import MUSTER


def test_the_workers_port_is_already_bound_and_on_loopback_alone(network):
    script = f"""ss -Hltn | awk '{{print "listens", $4}}'; {MUSTER} serve --port $MASTER_PORT; echo "code $?"; """
    out = (
        launch(network.add(), script=script + "echo master $MASTER_ADDR:$MASTER_PORT").finish().out
    )
    listening = re.findall(r"listens (\S+)", out)
    assert "code 5" in out
    assert re.search(r"master (\S+)", out)[1] in listening
    assert all(address.startswith("127.0.0.1:") for address in listening)


def test_a_master_port_that_is_taken_names_its_holder(host):
    with socket.create_server(("127.0.0.1", 0)) as server:
        error = final_error(launch(host, "--master-port", server.getsockname()[1]), 5)
    assert "held by pid" in error


def test_an_unreachable_rank_0_fails_every_node_and_lists_each_try(network):
    head, other = network.add(decoy="docker0"), network.add(decoy="docker0")
    flags = ["--nnodes=2", "--addr", other.serve(bind=None).address]
    head.firewall("tcp flags syn / syn,ack reject with tcp reset")
    for launcher in [launch(head, *flags), launch(other, *flags)]:
        error = final_error(launcher)
        assert "node2 cannot reach rank 0's host, node1" in error
        assert re.search(rf"{head.address}:\d+: connection refused\n.*172.17.0.1:\d+: ", error)
        assert launcher.out == ""


def test_the_workers_store_admits_only_the_jobs_nodes(network, tmp_path):
    head, other, stranger = (network.add() for _ in range(3))
    flags = ["--nnodes=2", "--master-addr", head.address, "--master-port=29500"]
    nodes = [
        launch(n, *flags, "--node-rank", i, script=WAIT_FOR_GO, cwd=tmp_path)
        for i, n in enumerate([head, other])
    ]
    await_up(nodes[0])
    ping = f"""import socket; s = socket.create_connection(("{head.address}", 29500))
s.sendall(bytes.fromhex("00cef7853c0d01000000")); assert s.recv(4)"""
    other.run(sys.executable, "-c", ping)
    stranger.run(sys.executable, "-c", ping, code=1)
