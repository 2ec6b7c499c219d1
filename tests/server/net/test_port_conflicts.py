"""When the store cannot listen on its port, the error says why and names the process that holds the
port."""

import os
import shutil
import socket
import sys
import tempfile
from pathlib import Path

import pytest

from support.processes import MUSTER, ROOT

PORT_HOLDER = """
import socket, sys
s = socket.socket(getattr(socket, sys.argv[1]))
s.bind((sys.argv[2], 0))
if sys.argv[3] == "listen":
    s.listen()
print("port", s.getsockname()[1], flush=True)
sys.stdin.read()
"""
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
AS_NOBODY += ["env", "MUSTER_TOKEN=nobodys"]


def hold_port(host, family="AF_INET", address="127.0.0.1", mode="listen"):
    holder = host.start(sys.executable, "-c", PORT_HOLDER, family, address, mode, stdin=None)
    return holder, int(holder.expect(r"port (\d+)\n")[1])


def serve_on(host, port):
    error = host.run(MUSTER, "serve", "--bind", "127.0.0.1", "--port", port, code=5).err
    assert f"cannot listen on 127.0.0.1:{port}: address already in use" in error
    return error


@pytest.fixture
def public_muster(privileged, cleanup):
    """A copy of the executable that any user can run."""
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    folder.chmod(0o755)
    return shutil.copy(MUSTER, folder)


def test_the_holder_is_named_by_pid_user_age_and_command(host):
    holder, port = hold_port(host)
    error = serve_on(host, port)
    assert f"held by pid {holder.pid} (user " in error
    assert "s ago): " + sys.executable + " -c" in error
    assert "--port (0 picks a free one)" in error


def test_a_stopped_store_that_holds_the_port_is_named_and_left_alone(host):
    leftover = host.serve()
    leftover.freeze()
    os.waitid(os.P_PID, leftover.pid, os.WSTOPPED)
    error = serve_on(host, leftover.port)
    assert f"held by pid {leftover.pid} " in error
    assert ", stopped): " in error
    assert leftover.running


def test_two_stores_never_share_a_port(host, store):
    error = serve_on(host, store.port)
    version = (ROOT / "VERSION").read_text().strip()
    assert f"that is a muster store: version {version}, pid {store.pid}" in error


def test_a_socket_that_is_only_bound_is_found(privileged, host):
    holder, port = hold_port(host, mode="bind")
    error = serve_on(host, port)
    assert f"held by pid {holder.pid} " in error
    assert "does not listen yet" in error


def test_the_local_end_of_a_connection_is_found(host):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connection = socket.create_connection(server.getsockname())
        with connection:
            error = serve_on(host, connection.getsockname()[1])
    assert f"held by pid {os.getpid()} " in error
    assert "the local end of one of its connections" in error


def test_a_holder_on_the_ipv6_wildcard_is_found(network):
    node = network.add()
    holder, port = hold_port(node, "AF_INET6", "::")
    assert f"held by pid {holder.pid} " in node.run(MUSTER, "serve", "--port", port, code=5).err


def test_another_users_process_is_named_as_far_as_it_can_be(host, public_muster):
    _, port = hold_port(host)
    serve = [public_muster, "serve", "--bind", "127.0.0.1", "--port", port]
    error = host.run(*AS_NOBODY, *serve, code=5).err
    assert "held by a process of user root that cannot be inspected from here" in error
    assert f"sport = :{port}" in error


def test_a_privileged_port_has_its_own_cause(network, public_muster):
    error = network.add().run(*AS_NOBODY, public_muster, "serve", "--port", 80, code=6).err
    assert "ports below 1024 are privileged" in error


def test_an_address_of_another_host_has_its_own_cause(network):
    node = network.add()
    error = node.run(MUSTER, "serve", "--bind", "10.7.0.99", code=2).err
    assert "that address is not on this host" in error
    assert f"{node.address} (eth0)" in error


def test_a_store_can_restart_on_its_port_at_once(host):
    first = host.serve()
    waiter = host.start(MUSTER, "get", "k", "--addr", first.address)
    host.using(MUSTER_ADDR=first.address).await_status("key `k`")
    first.kill()
    waiter.kill()
    assert host.serve(port=first.port).address == first.address
