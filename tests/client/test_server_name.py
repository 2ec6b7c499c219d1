"""A TLS client says which host it wants (SNI), since a proxy may route by that name."""

import socket
import ssl

import pytest

from support.processes import MUSTER, TIMEOUT


@pytest.mark.parametrize(("address", "sent"), [("localhost", "localhost"), ("127.0.0.1", None)])
def test_a_host_name_is_sent_and_an_ip_address_is_not(host, tmp_path, address, sent):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    files = ["-subj", "/CN=localhost", "-keyout", key, "-out", certificate]
    names = ["-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"]
    host.run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *files, *names)
    received = set()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    context.sni_callback = lambda _socket, name, _context: received.add(name)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(TIMEOUT)
        port = listener.getsockname()[1]
        host.start(MUSTER, "list", "--addr", f"{address}:{port}", "--tls-ca", certificate)
        connection, _ = listener.accept()
        connection.settimeout(TIMEOUT)
        context.wrap_socket(connection, server_side=True).close()
    assert received == {sent}
