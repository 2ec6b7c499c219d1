"""The packages, the systemd unit and cloud-init's script, on a minimal Debian booted in QEMU. The
machine has no network card, and its own systemd starts the store with all of the unit's
hardening."""

import shutil

import pytest
import yaml

from support.external_tools import installed, packages, unpacked
from support.processes import PROGRAMS, ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]

# This unit runs administer.sh in place of an administrator who logs in, and then powers off.
ADMINISTER_UNIT = """
[Unit]
SuccessAction=poweroff-force
FailureAction=poweroff-force
[Service]
Type=oneshot
WorkingDirectory=/root
ExecStart=/bin/sh -eux /root/administer.sh
StandardOutput=tty
TTYPath=/dev/ttyS0
"""


def first_boot_script(tarball, checksums):
    script = yaml.safe_load((ROOT / "deploy" / "cloud-init.yaml").read_text())["runcmd"][0]
    (checksum,) = (line.split()[0] for line in checksums.splitlines() if tarball in line)
    url = f"file:///root/{tarball}"
    return script.replace("URL-OF-THE-TARBALL", url).replace("ITS-SHA256", checksum)


def test_the_packages_turn_a_new_machine_into_a_store_that_systemd_keeps_running(host, tmp_path):
    installed("debootstrap", "e2fsprogs", "qemu-system-x86")
    (kernel,) = unpacked("kernel", "linux-image-cloud-amd64").glob("boot/vmlinuz-*")
    root, disk = tmp_path / "root", tmp_path / "disk"
    host.cleanup.callback(shutil.rmtree, root)
    host.cleanup.callback(disk.unlink, missing_ok=True)
    bootstrap = ["debootstrap", "--variant=minbase", "--include=systemd,curl", "bookworm", root]
    # debootstrap runs in a mount namespace, so that its mounts cannot be left behind.
    host.start("unshare", "--mount", *bootstrap).finish(timeout=600)

    home = packages(root / "root")
    (tarball,) = home.glob("*.tar.gz")
    script = first_boot_script(tarball.name, (home / "SHA256SUMS").read_text())
    (home / "first-boot.sh").write_text(script)
    shutil.copy(PROGRAMS / "administer.sh", home)
    (root / "etc/systemd/system/administer.service").write_text(ADMINISTER_UNIT)
    host.run("mke2fs", "-q", "-t", "ext4", "-d", root, disk, "1G")

    machine = host.start(
        *["qemu-system-x86_64", "-m", "1G", "-nographic", "-no-reboot", "-nic", "none"],
        *["-drive", f"file={disk},format=raw,if=none,id=disk"],
        *["-device", "nvme,drive=disk,serial=1", "-kernel", kernel, "-append"],
        "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet panic=-1 init=/lib/systemd/systemd "
        "systemd.unit=administer.service",
    )
    print(machine.finish(timeout=800).out)
    assert "+ echo all went well" in machine.out
