"""`muster check`: for real over TCP, and over NCCL's test double."""

import os
import pty
import shutil
import subprocess

import pytest
from doubles import LIBNCCL, with_gpus
from processes import MUSTER, PATIENCE, Host, clean_environment

CHECK = [MUSTER, "check", "--size", "64K", "--iterations", 2]
COLLECTIVES = ["all-reduce", "all-gather", "reduce-scatter", "broadcast"]


def findings(process):
    report = process.finish(1).json
    assert not report["passed"]
    return "\n".join(line for f in report["findings"] for line in [f["message"], *f["notes"]])


@pytest.mark.parametrize("workers", [1, 2, 3, 5])
def test_over_tcp_it_says_that_no_gpu_was_tested(host, workers):
    out = host.run(*CHECK, "--backend", "tcp", "--nproc-per-node", workers).out
    assert out.startswith(f"healthy: {workers} rank")
    assert "no GPU was tested" in out
    assert all(name in out for name in COLLECTIVES)


def test_bandwidth_follows_the_definitions_of_nccl_tests(host):
    report = host.run(*CHECK, "--backend", "tcp", "--nproc-per-node", 4, "--json").json
    phases = {phase["name"]: phase for phase in report["phases"]}
    for name, factor in zip(COLLECTIVES, [1.5, 0.75, 0.75, 1], strict=True):
        algbw = 65536 / phases[name]["seconds"] / 1e9
        assert phases[name]["algbw"] == pytest.approx(algbw)
        assert phases[name]["busbw"] == pytest.approx(algbw * factor)


def test_three_hosts_with_uneven_workers_and_a_decoy_interface(network):
    nodes = [network.add(decoy="docker0") for _ in range(3)]
    flags = ["--addr", nodes[0].serve(bind=None).address, "--nnodes", 3, "--backend", "tcp"]
    checks = [n.start(*CHECK, *flags, "--nproc-per-node", i + 1) for i, n in enumerate(nodes)]
    (report,) = {check.finish().out for check in checks}
    assert report.startswith("healthy: 6 ranks on 3 nodes")


def test_one_worker_per_gpu_over_nccl(host, tmp_path):
    report = with_gpus(host, tmp_path, 4).run(*CHECK, "--json").json
    assert (report["passed"], report["backend"], report["world_size"]) == (True, "nccl", 4)
    assert report["nodes"][0]["nccl_version"] == "2.28.9"
    assert [phase["name"] for phase in report["phases"]][-4:] == COLLECTIVES


@pytest.mark.parametrize(
    ("faults", "finding"),
    [
        ("no-id@0", "ncclGetUniqueId failed"),
        ("init-error@1", "GPU 1: "),
        ("async-error@1", "GPU 1: "),
        ("crash@1", "the worker was killed by SIG"),
        ("wrong-allreduce@1", "all-reduce gave wrong data in 1 of"),
        ("wrong-allgather@1", "all-gather gave wrong data in 1 of"),
        ("wrong-reducescatter@1", "reduce-scatter gave wrong data in 1 of"),
        ("wrong-broadcast@1,abort-hang@*", "broadcast gave wrong data in 1 of"),
        ("silent-allgather@1", "all-gather gave wrong data in 16384 of 16384"),
        ("init-hang@1,abort-hang@*", "NCCL's init did not finish within the 5s allowed"),
        ("stall@1", "did not finish within the 5s allowed"),
        ("freeze@1", "the worker hung"),
    ],
)
def test_faults_inside_nccl_fail_the_check_and_never_hang_it(host, tmp_path, faults, finding):
    gpus = with_gpus(host, tmp_path, 2, DOUBLE_FAULTS=faults)
    check = gpus.start(*CHECK, "--json", "--test-timeout", "5s")
    assert finding in findings(check)
    assert "double: misuse" not in check.err


def test_a_hung_teardown_only_warns(host, tmp_path):
    out = with_gpus(host, tmp_path, 2, DOUBLE_FAULTS="destroy-hang@1").run(*CHECK).out
    assert "a test passed, but its teardown failed" in out


@pytest.mark.parametrize(
    ("env", "flags", "finding"),
    [
        ({"DOUBLE_CUINIT": 803}, [], "cuInit failed with CUDA error 803"),
        ({"DOUBLE_NCCL_VERSION": 21205}, [], "is too old"),
        ({"DOUBLE_FAULTS": "ecc@1"}, [], "GPU 1, ECC: 3 uncorrected errors"),
        ({"DOUBLE_FAULTS": "remap@0"}, [], "GPU 0, remapped rows: a remapping is pending"),
        ({"DOUBLE_FAULTS": "lost@1"}, [], "GPU 1, GPU health: NVML says GPU is lost"),
        ({"DOUBLE_FAULTS": "fabric@1"}, [], "GPU 1, fabric manager"),
        ({"DOUBLE_FAULTS": "full@1"}, [], "GPU 1, free memory: 1 KiB, and the test needs 128 KiB"),
        ({"NCCL_SOCKET_IFNAME": "nowhere"}, [], "matches no interface"),
        ({}, ["--nccl-lib", "/nowhere/libnccl.so"], "NCCL cannot be loaded"),
        ({}, ["--require-gpus", 8], "2 usable GPUs, but --require-gpus asks for 8"),
        ({}, ["--nproc-per-node", 4], "2 usable GPUs, but --nproc-per-node asks for 4"),
    ],
)
def test_an_unfit_host_never_falls_back_to_tcp(host, tmp_path, env, flags, finding):
    assert finding in findings(with_gpus(host, tmp_path, 2, **env).start(*CHECK, "--json", *flags))


def test_gpus_on_the_bus_that_the_driver_cannot_see_fail(privileged, cleanup, tmp_path):
    device = tmp_path / "devices" / "0000:17:00.0"
    device.mkdir(parents=True)
    (device / "vendor").write_text("0x10de\n")
    (device / "class").write_text("0x030200\n")
    mount = 'mount -t tmpfs none /sys/bus && mkdir /sys/bus/pci && cp -r "$0" /sys/bus/pci && "$@"'
    host = Host(cleanup, ["unshare", "--mount", "sh", "-c", mount, device.parent])
    check = with_gpus(host, tmp_path, 0).start(*CHECK, "--json")
    assert "1 GPU installed, but none can be used" in findings(check)


def test_workers_may_share_a_gpu_when_asked(host, tmp_path):
    out = with_gpus(host, tmp_path, 1).run(*CHECK, "--nproc-per-node", 2, "--share-gpus").out
    assert "the bandwidths mean nothing" in out


@pytest.mark.parametrize(
    ("odd", "finding"),
    [
        ({"DOUBLE_GPUS": 0}, "node2: no GPU, though other nodes have them"),
        ({"DOUBLE_NCCL_VERSION": 22703}, "2.27.3"),
        ({"DOUBLE_HOST": "node1"}, "the same GPU"),
    ],
)
def test_an_odd_node_fails_the_check_on_every_node(network, tmp_path, odd, finding):
    nodes = [network.add() for _ in range(2)]
    flags = ["--addr", nodes[0].serve(bind=None).address, "--nnodes", 2, "--json"]
    checks = [
        with_gpus(node, tmp_path, 1, DOUBLE_HOST=node.name).start(*CHECK, *flags, env=env)
        for node, env in zip(nodes, [{}, odd], strict=True)
    ]
    for check in checks:
        assert finding in findings(check)


def test_warnings_do_not_fail_and_a_probe_that_cannot_run_is_skipped(host, tmp_path):
    out = with_gpus(host, tmp_path, 2, DOUBLE_FAULTS="hot@0,narrow@1,busy@1,old@0").run(*CHECK).out
    for text in (
        "GPU 0, throttling: slowed for heat or power (0x40)",
        "GPU 1, PCIe width: x4 of x16",
        "GPU 1, other users: in use by 2 processes",
        "ECC, remapped rows (NVML says Not Supported)",
    ):
        assert text in out
    assert "GPU 1, throttling" not in out


def test_infiniband_ports_and_limits(privileged, cleanup, tmp_path):
    for name, state in [("mlx5_0", "4: ACTIVE"), ("mlx5_1", "1: DOWN")]:
        port = tmp_path / "infiniband" / name / "ports" / "1"
        port.mkdir(parents=True)
        (port / "state").write_text(state + "\n")
        (port / "rate").write_text("400 Gb/sec (4X NDR)\n")
    mounts = 'mount --bind "$0" /sys/class && mount -t tmpfs -o size=64m none /dev/shm && "$@"'
    limits = ["prlimit", "--memlock=65536", "--nofile=1024:1024"]
    host = Host(cleanup, ["unshare", "--mount", "sh", "-c", mounts, tmp_path, *limits])
    out = host.run(*CHECK, "--backend=tcp").out
    for text in ("mlx5_1 port 1 is DOWN", "64 MiB free", "limited to 64 KiB", "limited to 1024"):
        assert text in out


def test_the_active_environments_nccl_is_the_one_tested(host, tmp_path):
    folder = tmp_path / "lib/python3.12/site-packages/nvidia/nccl/lib"
    folder.mkdir(parents=True)
    shutil.copy(LIBNCCL, folder)
    out = with_gpus(host, tmp_path, 1, VIRTUAL_ENV=tmp_path).run(*CHECK).out
    assert f"2.28.9 ({folder}/libnccl.so.2)" in out


def test_a_sweep(host):
    flags = ["--backend=tcp", "--nproc-per-node=2", "-b", 8, "-e", "32K", "-f", 16, "--json"]
    phases = host.run(MUSTER, "check", *flags).json["phases"]
    assert [p["bytes"] for p in phases if p["name"] == "sweep"] == [8, 128, 2048, 32768]


def test_a_size_beyond_the_memory_is_reported_before_any_test(host):
    check = host.start(
        MUSTER, "check", "--backend=tcp", "--size=32G", "--nproc-per-node=999", "--json"
    )
    assert "host memory" in findings(check)
    assert check.json["rounds"] == 0


def test_nodes_with_different_options_are_both_told(user):
    checks = [user.start(*CHECK, "--nnodes=2", *flags) for flags in ([], ["--all-pairs"])]
    for check in checks:
        assert "processes disagree on --all-pairs" in check.finish(6).err


def test_the_verdict_is_filed_under_the_job(user):
    user.run(*CHECK, "--job=llama", "--backend=tcp")
    assert user.run(MUSTER, "get", "muster/check", "--job=llama").json["verdict"] == "HEALTHY"


def test_a_terminal_shows_live_progress_in_one_line():
    ours, theirs = pty.openpty()
    command = [*map(str, CHECK), "--backend=tcp"]
    subprocess.run(command, env=clean_environment(), stderr=theirs, timeout=PATIENCE, check=True)
    shown = os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    assert b"round 1: 1 node alone\r" in shown
    assert b"\n" not in shown
