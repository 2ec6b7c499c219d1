"""The files in deploy/ pass systemd-analyze, shellcheck and cloud-init's schema.
test_install_in_vm.py runs them."""

import pytest
import yaml

from support.external_tools import need, unpacked
from support.processes import MUSTER, PROGRAMS, ROOT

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
