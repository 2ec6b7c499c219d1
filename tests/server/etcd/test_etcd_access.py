"""etcd's TLS and users, under the names that torchrun and etcdctl give their settings."""

import pytest

from support.certificates import issue_certificate
from support.etcd import Etcd, Stores, refusal_to_serve
from support.processes import MUSTER


def assert_works(host, url):
    stores = Stores([host], url)
    stores.user.run(MUSTER, "add", "n", 1)
    stores.stop()


@pytest.fixture
def tls_etcd(host, tmp_path):
    """An etcd that wants a client's certificate. Its `admin` has etcdctl's variables."""
    signed = ["-CA", tmp_path / "ca.crt", "-CAkey", tmp_path / "ca.key"]
    for name, options in {
        "ca": [],
        "impostor": [],
        "etcd": [*signed, "-addext", "subjectAltName=IP:127.0.0.1"],
        "client": signed,
    }.items():
        issue_certificate(host, tmp_path, name, *options)
    admin = host.using(
        ETCDCTL_CACERT=tmp_path / "ca.crt",
        ETCDCTL_CERT=tmp_path / "client.crt",
        ETCDCTL_KEY=tmp_path / "client.key",
    )
    flags = [f"--cert-file={tmp_path}/etcd.crt", f"--key-file={tmp_path}/etcd.key"]
    flags += [f"--trusted-ca-file={tmp_path}/ca.crt", "--client-cert-auth"]
    return Etcd([host], tmp_path, *flags, admin=admin, scheme="https").start()


def test_tls_works_under_either_tools_names(host, tls_etcd, tmp_path):
    files = [tmp_path / name for name in ("ca.crt", "client.crt", "client.key")]
    for names in (["ca_cert", "ssl_cert", "ssl_cert_key"], ["cacert", "cert", "key"]):
        settings = [f"{name}={file}" for name, file in zip(names, files, strict=True)]
        assert_works(host, tls_etcd.url("protocol=https", *settings))
    assert_works(tls_etcd.admin, tls_etcd.url())


def test_each_mistake_with_tls_is_refused(host, tls_etcd, tmp_path):
    quick = "read_timeout=1"
    assert "for TLS, add `?ca_cert=FILE`" in refusal_to_serve(host, tls_etcd.url(quick), 4)
    for url, user in [
        (tls_etcd.url(quick, f"ca_cert={tmp_path}/ca.crt"), host),
        (tls_etcd.url(quick, f"ca_cert={tmp_path}/impostor.crt"), tls_etcd.admin),
        (tls_etcd.url(quick).replace("127.0.0.1", "localhost"), tls_etcd.admin),
    ]:
        assert "`ca_cert`" in refusal_to_serve(user, url, 4)
    assert "nowhere.crt" in refusal_to_serve(
        host, tls_etcd.url(f"ca_cert={tmp_path}/nowhere.crt"), 2
    )
    assert tls_etcd.keys() == {}


@pytest.fixture
def guarded_etcd(host, tmp_path):
    """An etcd whose user `store` may use only the keys under /muster/."""
    etcd = Etcd([host], tmp_path, "--bcrypt-cost=4").start()
    etcd.ctl("user", "add", "root:root-secret")
    etcd.ctl("user", "add", "store:se:same")
    etcd.ctl("role", "add", "muster")
    etcd.ctl("role", "grant-permission", "--prefix", "muster", "readwrite", "/muster/")
    etcd.ctl("user", "grant-role", "store", "muster")
    etcd.ctl("auth", "enable")
    etcd.admin = host.using(ETCDCTL_USER="root:root-secret")
    return etcd


def test_a_user_who_may_use_only_the_prefix_is_enough(host, guarded_etcd):
    assert_works(host.using(ETCDCTL_USER="store:se:same"), guarded_etcd.url())
    assert_works(host.using(ETCDCTL_USER="store", ETCDCTL_PASSWORD="se:same"), guarded_etcd.url())
    assert_works(host.using(ETCDCTL_PASSWORD="se:same"), guarded_etcd.url("user=store"))


def test_a_store_logs_in_again_when_etcd_has_dropped_its_token(host, guarded_etcd):
    stores = Stores([host.using(ETCDCTL_USER="store:se:same")], guarded_etcd.url("lease=60"))
    client = stores.user.scripted_client()
    assert client.call("add", key="n", delta=1) == 1
    guarded_etcd.ctl("user", "passwd", "store", "--interactive=false", stdin=b"se:same\n")
    assert client.call("add", key="n", delta=1) == 2
    assert "no longer the active one" not in stores.events()


def test_a_missing_or_wrong_login_is_named(host, guarded_etcd):
    assert "wants a user" in refusal_to_serve(host, guarded_etcd.url(), 6)
    error = refusal_to_serve(host.using(ETCDCTL_USER="store:wrong-word"), guarded_etcd.url(), 6)
    assert "refuses user `store`" in error
    assert "wrong-word" not in error
    error = refusal_to_serve(
        host.using(ETCDCTL_USER="store:se:same"), guarded_etcd.url(prefix="other"), 6
    )
    assert "the keys that start with `/other/`" in error
