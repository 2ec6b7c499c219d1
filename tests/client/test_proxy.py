"""Clients that reach the store through a real nginx, which ends their HTTP/2 connections and so
answers their pings itself."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from support.external_tools import unpacked
from support.processes import MIB, MUSTER, accepts_connections, eventually, join_all, reserve_port

pytestmark = pytest.mark.slow
SHORT_SILENCE = "--silence-limit=5"


@pytest.fixture
def nginx(host, port, tmp_path):
    """A function that starts nginx with these `server` blocks, in which LISTEN stands for its
    address. It returns a host whose MUSTER_ADDR points at nginx."""
    program = unpacked("nginx", "nginx") / "usr/sbin/nginx"

    def start(*servers):
        kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        folders = "".join(f"{kind}_temp_path {tmp_path};" for kind in kinds)
        blocks = "".join(f"server {{ {server} }}" for server in servers)
        (tmp_path / "nginx.conf").write_text(
            f"daemon off; master_process off; pid {tmp_path}/pid; error_log stderr; events {{}}"
            f"http {{ access_log off; {folders} {blocks.replace('LISTEN', f'127.0.0.1:{port}')} }}"
        )
        process = host.start(program, "-e", "stderr", "-c", tmp_path / "nginx.conf")
        process.until(lambda: accepts_connections(port), "a listening port")
        user = host.using(MUSTER_ADDR=f"127.0.0.1:{port}")
        user.proxy = process
        return user

    return start


def passing_to(address, settings="", listen="http2"):
    return f"listen LISTEN {listen}; {settings} location / {{ grpc_pass grpc://{address}; }}"


@pytest.mark.parametrize("tls", [False, True])
def test_a_proxy_routes_by_the_stores_name(host, nginx, store, port, tmp_path, tls):
    default, settings, listen, flags = "", "server_name localhost;", "http2", []
    if tls:
        key, certificate = tmp_path / "key", tmp_path / "certificate"
        files = ["-subj", "/CN=localhost", "-keyout", key, "-out", certificate]
        host.run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *files)
        default, listen, flags = "ssl_reject_handshake on;", "ssl http2", ["--tls-ca", certificate]
        settings += f"ssl_certificate {certificate}; ssl_certificate_key {key};"
    nginx(
        f"listen LISTEN {listen} default_server; {default} return 404;",
        passing_to(store.address, settings, listen),
    )
    added = host.run(MUSTER, "add", "n", 1, "--addr", f"localhost:{port}", "--timeout=30", *flags)
    assert added.out == "1\n"


def test_a_proxy_that_cannot_reach_the_store_is_named(nginx, cleanup, host):
    store_port = reserve_port(cleanup)
    client = nginx(passing_to(f"127.0.0.1:{store_port}")).start(MUSTER, "add", "n", 1)
    client.expect("(?s)a proxy or a web server answers in its place.*502")
    host.serve(port=store_port)
    assert client.finish().out == "1\n"


def test_a_frozen_member_is_lost_and_an_idle_one_is_not(host, nginx):
    store = host.serve(SHORT_SILENCE)
    user = nginx(passing_to(store.address, "grpc_read_timeout 5s; client_body_timeout 5s;"))
    waiting, idle, frozen = (user.scripted_client() for _ in range(3))
    join_all([waiting, idle, frozen])
    frozen.process.freeze()
    told = waiting.begin("barrier", name="b", timeout=60).error("peer_failed")
    assert re.search(rf"rank 2 \(\S+, pid {frozen.pid}\) was lost", told)
    idle.begin("barrier", name="two", group=[0, 1])
    assert waiting.call("barrier", name="two", group=[0, 1]) == idle.result()


def test_a_frozen_store_is_noticed_and_loses_nobody_when_it_runs_again(host, nginx):
    store = host.serve(SHORT_SILENCE)
    user = nginx(passing_to(store.address))
    first, second = user.scripted_client(), user.python_scripted_client()
    join_all([first, second])
    store.freeze()
    first.begin("barrier", name="b")
    first.process.expect("lost contact with the store at .*: it has stopped answering")
    store.signal(signal.SIGCONT)
    assert second.call("barrier", name="b") == first.result()


def test_a_value_that_the_proxy_refuses_fails_once_with_the_cause(nginx, store):
    user = nginx(passing_to(store.address))
    client = user.scripted_client()
    client.call("join", world_size=1)
    told = client.begin("set", key="k", value="x" * 2_000_000).error("limit")
    assert "does not get through the proxy" in told
    assert "client_max_body_size" in told
    eventually(lambda: user.proxy.err.count("too large") == 3, "nginx to log three refusals")
    # nginx's limit of 1 MiB is for a whole stream, so it also breaks the connection during these.
    for count in range(1, 9):
        assert client.call("append", key="k", value="x" * 400_000) == count * 400_000
    client.call("barrier", name="still a member")


def test_large_values_pass_once_the_limit_is_lifted(nginx, store):
    user = nginx(passing_to(store.address, "client_max_body_size 0;"))
    value = bytes(range(256)) * (20 * MIB // 256)
    user.run(MUSTER, "set", "k", "-", stdin=value)
    assert user.run(MUSTER, "get", "k").out_bytes == value


class Relay(grpc.GenericRpcHandler):
    """A proxy made with gRPC itself, which refuses a message of over 4 MiB in either direction."""

    def __init__(self, channel):
        self.channel = channel

    def service(self, details):
        def relay(requests, context):
            metadata = [("muster-login", "1")]
            replies = self.channel.stream_stream(details.method)(requests, metadata=metadata)
            context.send_initial_metadata(replies.initial_metadata())
            yield from replies

        return grpc.stream_stream_rpc_method_handler(relay)


def test_a_reply_that_a_proxy_refuses_fails_with_the_cause(user, store, cleanup):
    channel = grpc.insecure_channel(store.address, [("grpc.enable_http_proxy", 0)])
    relay = grpc.server(ThreadPoolExecutor(8), [Relay(cleanup.enter_context(channel))])
    address = f"127.0.0.1:{relay.add_insecure_port('127.0.0.1:0')}"
    relay.start()
    cleanup.callback(relay.stop, None)
    user.run(MUSTER, "set", "k", "-", stdin=bytes(5 * MIB))
    refused = user.run(MUSTER, "get", "k", "--addr", address, "--timeout=60", code=6)
    assert "does not get through the proxy" in refused.err
