"""Tokens and TLS."""

import base64
import pickle
import socket
import sys
import urllib.error
import urllib.request
from pathlib import Path

import grpc
import muster
import pytest
from launching import HOLD, await_up, launch, ranks
from processes import MUSTER, join_all
from torch_wire import VALIDATE, Wire

TOKEN = "sesame-0123456789"
# A refusal that was retried would take this long, and fail the test.
PATIENT = "--timeout=1h"


@pytest.fixture
def token_file(tmp_path):
    (tmp_path / "token").write_text(TOKEN + "\n")
    return tmp_path / "token"


@pytest.fixture
def guarded(host, token_file):
    store = host.serve("--token-file", token_file)
    store.user = host.using(MUSTER_ADDR=store.address)
    yield store
    assert "sesame" not in store.out + store.err


def http_status(store, path, authorization=None):
    headers = {"Authorization": authorization} if authorization else {}
    request = urllib.request.Request(f"http://{store.address}{path}", headers=headers)
    try:
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).status
    except urllib.error.HTTPError as error:
        return error.code


def test_a_wrong_or_missing_token_is_named_at_once(guarded, token_file):
    user = guarded.user
    user.run(MUSTER, "set", "k", "v", "--token-file", token_file)
    assert user.using(MUSTER_TOKEN=TOKEN).run(MUSTER, "get", "k").out == "v"
    for command in (["get", "k"], ["check"], ["run", "--no-python", "true"]):
        words = [MUSTER, command[0], PATIENT, *command[1:]]
        assert "needs a token, and none was given" in user.run(*words, code=6).err
        for wrong in (TOKEN[:-1], TOKEN + "0"):
            error = user.using(MUSTER_TOKEN=wrong).run(*words, code=6).err
            assert "is not the store's" in error
            assert "sesame" not in error
    guarded.expect("a caller from 127.0.0.1 was refused: the token")


@pytest.mark.parametrize("text", ["", "sesame two words", "sesame\0", "sesame" * 200])
def test_a_file_that_holds_no_token_is_refused_and_not_shown(host, tmp_path, text):
    (tmp_path / "bad").write_text(text)
    for command in ("serve", "status"):
        error = host.run(MUSTER, command, "--token-file", tmp_path / "bad", code=2).err
        assert "a token is one word" in error
        assert "sesame" not in error
    assert "sesame" not in host.run(MUSTER, "status", "--token-file", TOKEN, code=2).err


def test_slips_of_the_shell_neither_open_the_store_nor_show_the_token(host):
    assert "MUSTER_TOKEN is empty" in host.using(MUSTER_TOKEN="").run(MUSTER, "serve", code=2).err
    for command in ("status", "run"):
        assert "sesame" not in host.run(MUSTER, command, f"--token={TOKEN}", code=2).err
        assert "sesame" not in host.run(MUSTER, command, f"--secret={TOKEN}", code=2).err


def test_http_needs_it_except_for_healthz(guarded):
    basic = "Basic " + base64.b64encode(f"anyone:{TOKEN}".encode()).decode()
    assert http_status(guarded, "/healthz") == 200
    for path in ("/", "/metrics", "/page/data"):
        given = [None, "Bearer wrong", "Basic !", TOKEN, f"Bearer {TOKEN}", basic]
        assert [http_status(guarded, path, each) for each in given] == [401] * 4 + [200] * 2


def test_plain_grpc_sends_it_as_metadata(guarded):
    with grpc.insecure_channel(guarded.address, [("grpc.enable_http_proxy", 0)]) as channel:
        status = channel.unary_unary("/muster.v1.Store/Status")
        assert b"needs a token" in status(b"")
        assert b"needs a token" not in status(b"", metadata=[("authorization", f"Bearer {TOKEN}")])


def test_python_keeps_it_out_of_arguments_and_in_copies(guarded):
    with muster.Client(guarded.address, token=TOKEN) as client:
        client.set("k", "v")
        with pickle.loads(pickle.dumps(client)) as copy:
            assert copy.get("k") == b"v"
        assert b"sesame" not in Path(f"/proc/{client._bridge._process.pid}/cmdline").read_bytes()
    with muster.Client(guarded.address) as client, pytest.raises(muster.DeniedError):
        client.get("k")


def test_pytorchs_wire_is_open_only_to_hosts_that_have_shown_it(guarded):
    stranger = socket.create_connection(("127.0.0.1", guarded.port))
    stranger.sendall(VALIDATE)
    guarded.expect("PyTorch's wire cannot prove who calls")
    member = guarded.user.puppet(MUSTER_TOKEN=TOKEN)
    join_all([member])
    Wire(guarded.port)


def test_across_hosts_the_token_replaces_the_address(network, token_file):
    head, member, named, other = (network.add(subnet="203.0.113") for _ in range(4))
    store = head.serve("--token-file", token_file, "--allow", named.address, bind=None)
    join_all([member.puppet(MUSTER_ADDR=store.address, MUSTER_TOKEN=TOKEN)])
    named.run(MUSTER, "status", "--addr", store.address, code=6)
    assert [speaks_torch(node, store.address) for node in (member, named, other, head)] == [
        True,
        True,
        False,
        False,
    ]


def speaks_torch(node, address):
    ping = f"""import socket
host, port = {address!r}.split(":")
call = socket.create_connection((host, int(port)), 60)
call.sendall({VALIDATE!r} + b"\\x0dping")
assert call.recv(4) == b"ping" """
    return node.start(sys.executable, "-c", ping).finish(None).popen.returncode == 0


def test_run_guards_the_store_that_it_hosts_and_its_workers_store(network, token_file, tmp_path):
    *nodes, other = (network.add() for _ in range(3))
    flags = ["--nnodes=2", "--rdzv-endpoint", f"{nodes[0].address}:29400", "--rdzv-backend=c10d"]
    script = 'muster set "k$RANK" v && echo "master $MASTER_ADDR:$MASTER_PORT ."' + HOLD
    launchers = [
        launch(node, *flags, "--token-file", token_file, script=script, cwd=tmp_path)
        for node in nodes
    ]
    workers_store = launchers[0].expect(r"master (\S+) \.")[1]
    pid = await_up(launchers[1])[2]
    assert b"sesame" not in Path(f"/proc/{pid}/cmdline").read_bytes()
    assert "needs a token" in other.run(MUSTER, "status", "--addr", nodes[0].address, code=6).err
    assert [speaks_torch(node, workers_store) for node in (nodes[1], other)] == [True, False]
    assert not speaks_torch(other, f"{nodes[0].address}:29400")
    (tmp_path / "fail1").touch()
    assert all("exited with code 7" in launcher.finish(1).err for launcher in launchers)


@pytest.fixture
def pki(host, tmp_path):
    """Makes NAME.crt and NAME.key in tmp_path, and returns the flags that name them."""

    def issue(name, *options):
        key, certificate = tmp_path / f"{name}.key", tmp_path / f"{name}.crt"
        curve = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-subj", f"/CN={name}", "-keyout", key, "-out", certificate]
        host.run("openssl", "req", "-x509", *curve, *files, *options)
        return ["--tls-cert", certificate, "--tls-key", key]

    issue("ca")
    signed = ["-CA", tmp_path / "ca.crt", "-CAkey", tmp_path / "ca.key"]
    return {
        "trust": ["--tls-ca", tmp_path / "ca.crt"],
        "store": issue("store", *signed, "-addext", "subjectAltName=IP:127.0.0.1"),
        "client": issue("client", *signed),
        "impostor": issue("impostor"),
    }


def test_tls_carries_large_values_and_survives_a_restart(durable, pki, tmp_path):
    user = durable.start(*pki["store"]).using(MUSTER_TLS_CA=tmp_path / "ca.crt")
    value = bytes(range(256)) * 40000
    user.run(MUSTER, "set", "k", "-", stdin=value)
    members = [user.puppet(), user.python_puppet()]
    join_all(members)
    members[0].begin("barrier", name="b")
    durable.crash(*pki["store"])
    assert members[1].call("barrier", name="b") == members[0].result()
    assert user.run(MUSTER, "get", "k").out_bytes == value
    assert ranks([launch(user, "--job=j", script="muster list && echo rank=0/1")]) == [["0/1"]]

    trust = grpc.ssl_channel_credentials((tmp_path / "ca.crt").read_bytes())
    with grpc.secure_channel(durable.process.address, trust, [("grpc.enable_http_proxy", 0)]) as c:
        assert b"default" in c.unary_unary("/muster.v1.Store/Status")(b"")
    assert http_status(durable.process, "/healthz") == 200


def test_each_mismatch_of_tls_is_named_at_once(host, pki, tmp_path):
    plain, tls = host.serve(), host.serve(*pki["store"])
    mutual = host.serve(*pki["store"], "--tls-client-ca", tmp_path / "ca.crt")
    trust = pki["trust"]
    for address, flags, cause in [
        (plain.address, trust, "this client speaks TLS, and the store does not"),
        (tls.address, [], "the store speaks TLS, and this client does not"),
        (tls.address, ["--tls-ca", tmp_path / "impostor.crt"], "certificate is not trusted"),
        (f"localhost:{tls.port}", trust, "hostname mismatch"),
        (mutual.address, [], "give --tls-cert and --tls-key"),
        (mutual.address, trust, "wants a TLS certificate from this client"),
        (mutual.address, trust + pki["impostor"], "got none that it trusts"),
    ]:
        assert cause in host.run(MUSTER, "list", PATIENT, "--addr", address, *flags, code=6).err
    host.run(MUSTER, "list", "--addr", mutual.address, *trust, *pki["client"])


def test_faulty_tls_settings_are_refused_before_anything_starts(host, pki, tmp_path):
    certificate = pki["store"][:2]
    for words, cause in [
        (["serve", *certificate], "must be given together"),
        (["serve", *certificate, "--tls-key", tmp_path / "ca.key"], "does not hold the key of"),
        (["serve", "--tls-client-ca", tmp_path / "ca.crt"], "needs --tls-cert"),
        (["list", "--tls-ca", tmp_path / "ca.key"], "does not hold certificates"),
        (["list", "--tls-ca", tmp_path / "none"], "no such file"),
        (["list", *pki["client"]], "no authority"),
        (["check", "--nnodes=2", "--master-addr=127.0.0.1", *pki["trust"]], "does not speak it"),
    ]:
        assert cause in host.run(MUSTER, *words, code=2).err
    assert ranks([launch(host, *pki["trust"], script="muster list && echo rank=0/1")]) == [["0/1"]]
