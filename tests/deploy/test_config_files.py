"""The files in deploy/ pass systemd-analyze, shellcheck and cloud-init's schema.
test_install_in_vm.py runs them."""

import re
import socket

import pytest
import yaml

from support.external_tools import need, unpacked
from support.processes import MUSTER, PROGRAMS, ROOT, TIMEOUT, TOKEN

DEPLOY = ROOT / "deploy"


@pytest.fixture
def unit(tmp_path):
    need("systemd-analyze")
    text = (DEPLOY / "muster.service").read_text()
    (tmp_path / "muster.service").write_text(text.replace("=muster serve", f"={MUSTER} serve"))
    return tmp_path / "muster.service"


def test_systemd_accepts_the_unit_and_finds_it_hardened(host, unit):
    assert host.run("systemd-analyze", "verify", unit).err == ""
    # The threshold is an exposure score, on which a unit with no hardening gets 96.
    host.run("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)


def test_systemd_accepts_the_variant_for_etcd_and_hears_from_a_standby(host, unit, etcd, cleanup):
    text = (DEPLOY / "muster-etcd.conf").read_text()
    drop_in = unit.with_name("muster.service.d") / "etcd.conf"
    drop_in.parent.mkdir()
    for variant in (text, re.sub(r"(?m)^#(?=\w)", "", text)):
        drop_in.write_text(variant.replace("=muster serve", f"={MUSTER} serve"))
        assert host.run("systemd-analyze", "verify", unit).err == ""

    (command,) = re.findall(r"ExecStart=(.+)", text.replace("\\\n", ""))
    systemd = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    systemd.settimeout(TIMEOUT)
    systemd.bind("")
    (unit.parent / "token").touch(0o600)
    (unit.parent / "token").write_text(TOKEN)
    env = {"STATE_URL": etcd.url(), "CREDENTIALS_DIRECTORY": unit.parent}
    env["NOTIFY_SOCKET"] = "@" + systemd.getsockname()[1:].decode()
    for role in ("active", "a standby"):
        store = host.start("sh", "-c", f"exec {command} --bind 127.0.0.1 --port 0", env=env)
        assert systemd.recv(100) == b"READY=1"
        store.expect(f"this store is {role}")


def test_the_scripts_pass_shellcheck(host):
    need("shellcheck")
    config = yaml.safe_load((DEPLOY / "cloud-init.yaml").read_text())
    host.run("shellcheck", "--shell=sh", "-", stdin=config["runcmd"][0].encode())
    host.run("shellcheck", DEPLOY / "slurm.sbatch", PROGRAMS / "administer.sh")


@pytest.mark.slow
def test_cloud_init_accepts_its_file(network, tmp_path):
    root = unpacked("cloud-init", "cloud-init") / "usr"
    host = network.add().using(PYTHONPATH=root / "lib" / "python3" / "dist-packages")
    validate = [root / "bin" / "cloud-init", "schema", "--config-file"]
    assert "Valid" in host.run(*validate, DEPLOY / "cloud-init.yaml").out
    text = (DEPLOY / "cloud-init.yaml").read_text()
    (tmp_path / "wrong.yaml").write_text(text.replace("runcmd:\n  - |", "runcmd: |"))
    host.run(*validate, tmp_path / "wrong.yaml", code=1)
