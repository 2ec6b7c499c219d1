"""The packages, the unit and cloud-init's script on a minimal Debian, booted in QEMU.

The machine has no network card. Its own systemd starts the store, with all of the unit's hardening.
"""

import shutil

import pytest
import yaml

from support.external_tools import installed, packages, unpacked
from support.processes import PROGRAMS, ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]

# It takes the place of a user who logs in.
USER = """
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


def test_a_new_machine_becomes_a_master(host, tmp_path):
    installed("debootstrap", "e2fsprogs", "qemu-system-x86")
    (kernel,) = unpacked("kernel", "linux-image-cloud-amd64").glob("boot/vmlinuz-*")
    root, disk = tmp_path / "root", tmp_path / "disk"
    host.cleanup.callback(shutil.rmtree, root)
    host.cleanup.callback(disk.unlink, missing_ok=True)
    bootstrap = ["debootstrap", "--variant=minbase", "--include=systemd,curl", "bookworm", root]
    # What it mounts goes away with the namespace.
    host.start("unshare", "--mount", *bootstrap).finish(timeout=600)

    home = packages(root / "root")
    (tarball,) = home.glob("*.tar.gz")
    script = first_boot_script(tarball.name, (home / "SHA256SUMS").read_text())
    (home / "first-boot.sh").write_text(script)
    shutil.copy(PROGRAMS / "administer.sh", home)
    (root / "etc/systemd/system/administer.service").write_text(USER)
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
