"""`muster check` finds what is wrong with a host apart from its GPUs: software, settings, memory
and limits."""

import pytest

from support.check_local import QUICK_CHECK, failure_text
from support.gpu_doubles import with_gpus
from support.processes import MUSTER, Host


@pytest.mark.parametrize(
    ("env", "flags", "finding"),
    [
        ({"DOUBLE_CUINIT": 803}, [], "cuInit failed with CUDA error 803"),
        ({"DOUBLE_NCCL_VERSION": 21205}, [], "is too old"),
        ({"NCCL_SOCKET_IFNAME": "nowhere"}, [], "matches no interface"),
        ({"GLOO_SOCKET_IFNAME": "^lo,docker"}, [], "`^lo` is no interface"),
        ({"GLOO_SOCKET_IFNAME": "lo,nowhere"}, ["--backend=tcp"], "`nowhere` is no interface"),
        ({"NCCL_NET": "Pigeon"}, [], "NCCL cannot run as it is installed or set up"),
        ({"CUDA_VISIBLE_DEVICES": ""}, ["--backend=nccl"], "CUDA_VISIBLE_DEVICES is ``"),
        ({"CUDA_VISIBLE_DEVICES": "0"}, ["--require-gpus=2"], "--require-gpus asks for 2"),
        ({}, ["--nccl-lib", "/nowhere/libnccl.so"], "NCCL cannot be loaded"),
        ({}, ["--nproc-per-node", 4], "2 usable GPUs, but --nproc-per-node asks for 4"),
        ({"DOUBLE_MIG": 1}, ["--size=8G"], "and the test needs 17 GiB"),
    ],
)
def test_a_fault_of_software_fails_and_blames_no_host(host, tmp_path, env, flags, finding):
    check = with_gpus(host, tmp_path, 2, **env).start(*QUICK_CHECK, "--json", *flags)
    assert finding in failure_text(check)
    report = check.json
    assert (report["verdict"], report["bad_hosts"], report["good_hosts"]) == (
        "BAD_SOFTWARE",
        "",
        "",
    )
    assert report["findings"][0]["hint"]


def test_an_inactive_infiniband_port_and_low_limits_are_reported(privileged, cleanup, tmp_path):
    for name, state in [("mlx5_0", "4: ACTIVE"), ("mlx5_1", "2: INIT")]:
        port = tmp_path / "infiniband" / name / "ports" / "1"
        port.mkdir(parents=True)
        (port / "state").write_text(state + "\n")
        (port / "rate").write_text("400 Gb/sec (4X NDR)\n")
    mounts = 'mount --bind "$0" /sys/class && mount -t tmpfs -o size=64m none /dev/shm && "$@"'
    limits = ["prlimit", "--memlock=65536", "--nofile=1024:1024"]
    host = Host(cleanup, ["unshare", "--mount", "sh", "-c", mounts, tmp_path, *limits])
    out = host.run(*QUICK_CHECK, "--backend=tcp").out
    for text in ("mlx5_1:1 is INIT", "64 MiB free", "limited to 64 KiB", "limited to 1024"):
        assert text in out


def test_a_size_beyond_the_control_groups_memory_limit_fails(privileged, cleanup, tmp_path):
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"{256 << 20}\n")
    mount = 'mount --bind "$0" /sys/fs/cgroup && "$@"'
    host = Host(cleanup, ["unshare", "--mount", "sh", "-c", mount, tmp_path])
    check = host.start(MUSTER, "check", "--backend=tcp", "--size=128M", "--json")
    assert "the control group allows 256 MiB" in failure_text(check)


def test_a_size_beyond_the_memory_is_reported_before_any_test(host):
    check = host.start(
        MUSTER, "check", "--backend=tcp", "--size=32G", "--nproc-per-node=999", "--json"
    )
    assert "host memory" in failure_text(check)
    assert (check.json["rounds"], check.json["bad_hosts"]) == (0, "")
