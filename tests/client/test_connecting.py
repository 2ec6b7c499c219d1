"""A client that cannot reach its store keeps trying, and says what is in the way."""

import http.server
import signal
import socket
import threading

import pytest

from support.processes import MUSTER


def fail_to_reach(host, address):
    return host.run(MUSTER, "set", "k", "v", "--addr", address, "--timeout", "2s", code=4).err


def test_a_refused_connection_is_reported_with_the_address(host, port):
    error = fail_to_reach(host, f"127.0.0.1:{port}")
    assert f"cannot reach the store at 127.0.0.1:{port}: connection refused" in error


def test_a_name_that_does_not_resolve_is_reported(network):
    assert "the name does not resolve" in fail_to_reach(network.add(), "nowhere")


def test_a_firewall_that_drops_packets_is_reported_with_the_port_to_open(network):
    head, node = network.add(), network.add()
    head.firewall("tcp dport 29400 drop")
    error = fail_to_reach(node, head.address)
    assert "no answer" in error
    assert "port 29400 is open" in error


def test_an_http_server_at_the_address_is_reported_as_not_muster(host, cleanup):
    class Quiet(http.server.BaseHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

    server = cleanup.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Quiet))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    cleanup.callback(server.shutdown)
    where = host.using(MUSTER_ADDR=f"127.0.0.1:{server.server_port}", WORLD_SIZE=2)
    ranks = [where.start(MUSTER, "barrier", "b", "--rank", r, "--timeout", 3) for r in (0, 1)]
    for rank in ranks:
        assert "this is not a muster server: it speaks HTTP" in rank.finish(4).err


def test_a_listener_that_never_answers_is_reported(host):
    with socket.create_server(("127.0.0.1", 0)) as server:
        error = fail_to_reach(host, f"127.0.0.1:{server.getsockname()[1]}")
    assert "something is listening, but it does not answer" in error


def test_a_store_that_freezes_does_not_hold_a_call_past_its_deadline(user, store):
    waiter = user.start(MUSTER, "get", "k", "--timeout", "4s")
    user.await_status("key `k`")
    store.freeze()
    try:
        assert "gave no answer within 4s" in waiter.finish(4).err
    finally:
        store.signal(signal.SIGCONT)


def test_proxy_variables_are_ignored(network):
    head, node = network.add(), network.add()
    store = head.serve(bind=None)
    head.firewall("tcp dport 3128 counter drop")
    proxy = f"http://{head.address}:3128"
    names = ["http_proxy", "https_proxy", "grpc_proxy", "HTTP_PROXY", "HTTPS_PROXY"]
    node.using(**dict.fromkeys(names, proxy)).run(MUSTER, "check", "--addr", store.address)
    assert "counter packets 0 " in head.run("nft", "list", "ruleset").out


def test_a_client_waits_for_the_name_and_then_the_store_to_appear(network):
    head, node = network.add(), network.add()
    client = node.start(MUSTER, "add", "n", 5, "--addr", "head")
    client.expect("the name does not resolve")
    node.add_hosts_entry("head", head.address)
    client.expect("connection refused")
    head.serve(bind=None, port=29400)
    assert client.finish().out == "5\n"


def test_a_restarted_store_is_recognised(host):
    first = host.serve()
    client = host.scripted_client(MUSTER_ADDR=first.address)
    client.call("set", key="k", value="v")
    first.kill()
    host.serve(port=first.port)
    assert "its state is gone" in client.begin("get", key="k").error("state_lost")


@pytest.mark.parametrize(
    "form",
    ["{port}", ":{port}", "localhost:{port}", "tcp://127.0.0.1:{port}/", " 127.0.0.1:{port}"],
)
def test_an_address_is_accepted_in_each_usual_form(host, store, form):
    assert host.run(MUSTER, "add", "n", 1, "--addr", form.format(port=store.port)).out == "1\n"


def test_a_store_is_reached_over_ipv6(network):
    node = network.add()
    store = node.serve(bind="::1")
    assert store.address == f"[::1]:{store.port}"
    assert node.run(MUSTER, "add", "n", 1, "--addr", store.address).out == "1\n"
