"""TLS and mutual TLS, for gRPC and for HTTP, and the error for each mistake in setting them up."""

import functools
import json
import socket
import ssl

import grpc
import pytest

from support.certificates import issue_certificate
from support.launcher import launch, ranks
from support.processes import BEARER, MUSTER, TOKEN, join_all
from support.raw_requests import LONG_TIMEOUT_FLAG, http, page


@pytest.fixture
def pki(host, tmp_path):
    """Certificates in tmp_path, as NAME.crt and NAME.key, with the flags that name each of them.
    The entry "issue" is a function that makes another."""

    issue = functools.partial(issue_certificate, host, tmp_path)
    issue("ca")
    signed = ["-CA", tmp_path / "ca.crt", "-CAkey", tmp_path / "ca.key"]
    return {
        "issue": issue,
        "signed": signed,
        "trust": ["--tls-ca", tmp_path / "ca.crt"],
        "store": issue("store", *signed, "-addext", "subjectAltName=IP:127.0.0.1"),
        "client": issue("client", *signed),
        "impostor": issue("impostor"),
    }


def test_tls_carries_large_values_and_survives_a_restart(durable, pki, tmp_path):
    user = durable.start(*pki["store"]).using(MUSTER_TLS_CA=tmp_path / "ca.crt")
    value = bytes(range(256)) * 40000
    user.run(MUSTER, "set", "k", "-", stdin=value)
    members = [user.scripted_client(), user.python_scripted_client()]
    join_all(members)
    members[0].begin("barrier", name="b")
    durable.crash(*pki["store"])
    assert members[1].call("barrier", name="b") == members[0].result()
    assert user.run(MUSTER, "get", "k").out_bytes == value
    assert ranks([launch(user, "--job=j", script="muster list && echo rank=0/1")]) == [["0/1"]]

    trust = grpc.ssl_channel_credentials((tmp_path / "ca.crt").read_bytes())
    with grpc.secure_channel(durable.process.address, trust, [("grpc.enable_http_proxy", 0)]) as c:
        assert b"default" in c.unary_unary("/muster.v1.Store/Status")(b"", metadata=BEARER)
    assert http(f"http://{durable.process.address}/healthz")[0] == 200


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
        assert (
            cause
            in host.run(MUSTER, "list", LONG_TIMEOUT_FLAG, "--addr", address, *flags, code=6).err
        )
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


def test_pem_files_may_have_a_byte_order_mark_and_crlf(host, pki, tmp_path):
    for file in [*tmp_path.glob("*.crt"), *tmp_path.glob("*.key")]:
        file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    store = host.serve(*pki["store"], "--tls-client-ca", tmp_path / "ca.crt")
    host.run(MUSTER, "list", "--addr", store.address, *pki["trust"], *pki["client"])


@pytest.mark.parametrize("name", ["store.crt", "store.key"])
def test_a_pem_file_that_was_saved_wrongly_is_refused_with_the_cause(host, pki, tmp_path, name):
    text = (tmp_path / name).read_text()
    for saved, cause in [
        (b"\r\n", "the file is empty"),
        (text.encode("utf-16"), "save UTF-16 as UTF-8"),
        (text.replace("\n", "\r").encode(), "no line feeds"),
        (text.replace("\n", "\\n").encode(), "no line feeds"),
    ]:
        (tmp_path / name).write_bytes(saved)
        assert cause in host.run(MUSTER, "serve", *pki["store"], code=2).err


def test_the_status_page_and_the_metrics_require_tls_too(host, pki, tmp_path):
    store = host.serve(*pki["store"])
    host.run(MUSTER, "set", "k", "v", "--job=llama", "--addr", store.address, *pki["trust"])
    assert f"https://{store.address}/" in store.err
    # curl offers HTTP/2 and HTTP/1.1, as browsers and Prometheus do.
    curl = ["curl", "--fail", "--cacert", tmp_path / "ca.crt", "--user", f":{TOKEN}"]
    assert "muster_keys 1" in host.run(*curl, f"https://{store.address}/metrics").out
    trust = ssl.create_default_context(cafile=tmp_path / "ca.crt")
    assert "llama" in http(f"https://{store.address}/page/data", f"Bearer {TOKEN}", trust)[1]
    assert http(f"https://{store.address}/page/data", None, trust)[0] == 401
    for headers in ([], [f"Authorization: Bearer {TOKEN}"]):
        answer = page(host, store.address, "/page/data", *headers)
        assert answer.startswith("HTTP/1.1 403")
        assert "use https://" in answer
        assert "WWW-Authenticate" not in answer


def test_under_mutual_tls_a_certificate_takes_the_tokens_place(host, pki, tmp_path):
    store = host.serve(*pki["store"], "--tls-client-ca", tmp_path / "ca.crt")
    elsewhere = host.using(XDG_CONFIG_HOME=tmp_path)
    elsewhere.run(MUSTER, "list", "--addr", store.address, *pki["trust"], *pki["client"])
    trust = ssl.create_default_context(cafile=tmp_path / "ca.crt")
    assert http(f"https://{store.address}/metrics", None, trust)[0] == 401
    trust.load_cert_chain(tmp_path / "client.crt", tmp_path / "client.key")
    assert http(f"https://{store.address}/metrics", None, trust)[0] == 200


def test_the_printed_address_is_one_that_the_certificate_is_for(network, pki):
    head, node = network.add(), network.add()
    names = "subjectAltName=DNS:localhost,DNS:*.example,DNS:store.example"
    store = head.serve(*pki["issue"]("named", *pki["signed"], "-addext", names), bind=None)
    assert store.address == f"store.example:{store.port}"
    node.add_hosts_entry("store.example", head.address)
    node.run(MUSTER, "list", "--addr", store.address, *pki["trust"])


def test_an_intermediate_authority_is_trusted_or_named_as_the_cause(host, pki, tmp_path):
    pki["issue"]("middle", *pki["signed"])
    middle = ["-CA", tmp_path / "middle.crt", "-CAkey", tmp_path / "middle.key"]
    leaf = pki["issue"]("leaf", *middle, "-addext", "subjectAltName=IP:127.0.0.1")
    user = host.using(MUSTER_ADDR=host.serve(*leaf).address)
    user.run(MUSTER, "list", "--tls-ca", tmp_path / "middle.crt")
    assert "intermediate" in user.run(MUSTER, "list", *pki["trust"], code=6).err
    error = host.run(MUSTER, "serve", *leaf, "--tls-client-ca", tmp_path / "middle.crt", code=2).err
    assert "holds only an intermediate authority" in error


def test_failed_handshakes_give_a_few_lines_of_json(host, pki):
    store = host.serve(*pki["store"], "--log-format=json")
    distrustful = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    distrustful.set_alpn_protocols(["h2"])
    for _ in range(50):
        with socket.create_connection(("127.0.0.1", store.port)) as c, pytest.raises(ssl.SSLError):
            distrustful.wrap_socket(c, server_hostname="store")
    store.signal(15)
    lines = [json.loads(line) for line in store.finish().err.splitlines()]
    assert sum(line["message"].startswith("gRPC: ") for line in lines) <= 5
