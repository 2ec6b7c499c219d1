"""The credentials that flags give reach every process that the command starts."""

from support.processes import MUSTER

SHOW_TLS = ["--no-python", "sh", "-c", 'echo "tls=$MUSTER_TLS_CA$MUSTER_TLS_CERT$MUSTER_TLS_KEY."']


def test_workers_and_the_check_follow_the_flags(host, tmp_path):
    key, certificate, token = tmp_path / "key", tmp_path / "certificate", tmp_path / "token"
    files = ["-subj", "/CN=store", "-keyout", key, "-out", certificate]
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    host.run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *files, *names)
    token.write_text("sesame")
    store = host.serve("--tls-cert", certificate, "--tls-key", key, "--token-file", token)
    flags = ["--addr", store.address, "--tls-ca", certificate, "--token-file", token]

    assert f"tls={certificate}." in host.run(MUSTER, "run", *flags, *SHOW_TLS).out
    assert f"tls={certificate}." in host.run(MUSTER, "run", *flags, "--check", *SHOW_TLS).out
    host.run(MUSTER, "check", *flags, "--backend", "tcp", "--nproc-per-node", "2")


def test_a_node_that_is_alone_keeps_tls_from_its_workers(host):
    user = host.using(MUSTER_TLS_CA="/no/ca", MUSTER_TLS_KEY="/no/key")
    assert "tls=." in user.run(MUSTER, "run", "--tls-cert", "/no/certificate", *SHOW_TLS).out
    assert "tls=." in user.run(MUSTER, "run", "--check", *SHOW_TLS).out
