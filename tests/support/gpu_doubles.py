"""Gives hosts simulated GPUs and network adapters, through the test doubles in tests/gpu/doubles
and imitated files in /sys."""

import pytest

from support.processes import BUILD, ROOT

LIBNCCL = BUILD / "doubles" / "libnccl.so.2"
# scripts/setup installs this library from conda-forge.
REAL_LIBNCCL = ROOT / "build/env-nccl/lib/libnccl.so.2"


def with_gpus(host, folder, count, **env):
    """Returns `host` with `count` simulated GPUs. The doubles keep their files in `folder`."""
    settings = {"LD_LIBRARY_PATH": LIBNCCL.parent, "DOUBLE_DIR": folder, "DOUBLE_GPUS": count}
    if hasattr(host, "name"):
        settings["DOUBLE_HOST"] = host.name
    else:
        # Outside a namespace, the tests' traffic must stay on loopback.
        settings["NCCL_SOCKET_IFNAME"] = "lo"
    return host.using(**settings | env)


class Nccl:
    """NCCL's double, or the real NCCL over the doubles of CUDA and NVML."""

    def __init__(self, is_real, folder):
        if is_real and not REAL_LIBNCCL.exists():
            pytest.skip("needs conda-forge's NCCL, which scripts/setup installs on x86-64")
        self.is_real = is_real
        self.folder = folder
        self.library = REAL_LIBNCCL if is_real else LIBNCCL
        self.flags = ["--nccl-lib", self.library]

    def on(self, host, gpus=1, **env):
        return with_gpus(
            host,
            self.folder,
            gpus,
            NCCL_USER_LIBRARY=self.library,
            NCCL_TOPO_FILE=ROOT / "tests/gpu/doubles/topology.xml",
            **env,
        )


def add_rdma_port(node, name, state="4: ACTIVE", gigabits=400, efa=False):
    """Adds an RDMA adapter with one port, or replaces the one of that name."""
    node.write_sysfs(f"infiniband/{name}/device", vendor="0x1d0f" if efa else "0x15b3")
    node.write_sysfs(f"infiniband/{name}/ports/1", state=state, rate=f"{gigabits} Gb/sec (4X)")


def add_infiniband(node, count):
    """Adds `count` active ports, and one more that is down because it was never cabled."""
    for number in range(count):
        add_rdma_port(node, f"mlx5_{number}")
    add_rdma_port(node, f"mlx5_{count}", "1: DOWN", 10)


def add_ethernet(node, megabits):
    """Makes eth0 look like a physical interface."""
    node.write_sysfs("net/eth0/device")
    node.write_sysfs("net/eth0", speed=megabits)


def write_nccl_conf(node, text):
    """Writes the node's ~/.nccl.conf. NCCL looks the home folder up in /etc/passwd, so the node
    gets its own copy of that too."""
    (node.folder / ".nccl.conf").write_text(text)
    node.bind_mount("passwd", "/etc/passwd").write_text(f"root:x:0:0::{node.folder}:/bin/sh\n")
