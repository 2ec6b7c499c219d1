"""`muster check --deep`, which runs kernels on each GPU. The test double of libcuda interprets
them."""

import signal
import subprocess

import pytest

from support.check_cluster import Cluster, blamed, findings_text, report_of
from support.gpu_doubles import add_infiniband, with_gpus
from support.processes import MUSTER, ROOT, TIMEOUT

pytestmark = pytest.mark.unsanitized

PTXAS = ROOT / "build/env-cuda-tools/bin/ptxas"


def deep(host, folder, gpus, faults="", code=1):
    command = [MUSTER, "check", "--deep", "--size=64K", "--json"]
    return with_gpus(host, folder, gpus, DOUBLE_FAULTS=faults).run(*command, code=code).json


def results(report, name):
    return [probe["result"] for probe in report["nodes"][0]["probes"] if probe["name"] == name]


@pytest.mark.parametrize("kernel", ["arithmetic", "memory", "tensor"])
@pytest.mark.parametrize("gpu", ["sm_75", "sm_80", "sm_90", "sm_100", "sm_120"])
def test_the_real_ptxas_assembles_each_kernel(tmp_path, kernel, gpu):
    if not PTXAS.exists():
        pytest.skip("needs conda-forge's ptxas, which scripts/setup installs on x86-64")
    source = ROOT / f"check/deep/{kernel}.ptx"
    assert source.read_bytes() in MUSTER.read_bytes()
    command = [PTXAS, "--warning-as-error", "--gpu-name", gpu, source, "-o", tmp_path / "cubin"]
    subprocess.run(command, check=True, timeout=TIMEOUT)


def test_healthy_gpus_pass_every_test_and_show_their_speeds(host, tmp_path):
    report = deep(host, tmp_path, 3, code=0)
    assert report["warnings"] == []
    for name in ("arithmetic", "tensor cores", "throttling under load", "memory pattern"):
        assert results(report, name) == ["PASSED"] * 3
    speeds = {speed["test"].partition(",")[0]: speed for speed in report["gpu_speeds"]}
    assert speeds["copy from the host"]["median"] == pytest.approx(50, rel=0.01)
    assert speeds["copy between GPUs"]["median"] == pytest.approx(40, rel=0.01)


@pytest.mark.parametrize(
    ("fault", "verdict", "cause"),
    [
        ("weak", "SLOW", "TFLOP/s, where others reach"),
        ("glitch", "BAD_NODE", "arithmetic: it miscalculates: blocks 0 and 2"),
        ("miscalculates", "BAD_NODE", "its results differ from most GPUs of its model"),
        ("stuck-bit", "BAD_NODE", "memory pattern: 1 word of 126 KiB came back wrong"),
        ("kernel-fault", "BAD_NODE", "the kernel failed with CUDA error 700"),
        ("hot-under-load", "SLOW", "throttling under load: slowed for heat or power"),
        ("slow-pcie", "SLOW", "copy from the host: 25 GB/s, where others reach 50"),
        ("slow-peer", "SLOW", "copy between GPUs: 10 GB/s, where others reach 40"),
        ("nvlink-flaps", "BAD_NODE", "NVLink errors: link 3 recoveries rose by 1"),
    ],
)
def test_the_one_bad_gpu_is_named(host, tmp_path, fault, verdict, cause):
    report = deep(host, tmp_path, 4, f"{fault}@2")
    assert (report["verdict"], bool(report["bad_hosts"])) == (verdict, True)
    assert cause in findings_text(report)
    assert {gpu["bus_id"] for f in report["findings"] for gpu in f["devices"]} == {"0000:12:00.0"}


def test_a_copy_that_fails_names_both_ends_and_blames_neither_gpu(host, tmp_path):
    (finding,) = deep(host, tmp_path, 3, "lost-peer@2")["findings"]
    assert "0000:11:00.0), copy between GPUs: the data arrived changed" in finding["message"]
    assert (finding["message"].endswith("0000:12:00.0)"), finding["gpus"]) == (True, [])


@pytest.mark.parametrize(
    ("gpus", "faults"),
    [(1, "glitch@0"), (3, "kernel-fault@*"), (3, "stuck-bit@*"), (2, "miscalculates@1")],
)
def test_no_gpu_is_blamed_unless_another_shows_the_test_to_be_right(host, tmp_path, gpus, faults):
    report = deep(host, tmp_path, gpus, faults)
    assert (report["verdict"], report["bad_hosts"], report["good_hosts"]) == ("CANNOT_TELL", "", "")


def test_a_driver_that_cannot_compile_the_kernels_is_a_fault_of_software(host, tmp_path):
    report = deep(host, tmp_path, 2, "no-compiler@*")
    assert (report["verdict"], report["bad_hosts"]) == ("BAD_SOFTWARE", "")


def test_what_cannot_be_run_or_compared_is_skipped(host, tmp_path):
    report = deep(host, tmp_path, 2, "volta@*,weak@1,busy@1,nvlink-crc@0", code=0)
    assert results(report, "tensor cores") == ["SKIPPED"] * 2
    assert results(report, "the speed of arithmetic") == ["SKIPPED"] * 2
    assert "link 3 data CRC errors rose by 1" in "".join(report["warnings"])


def test_deep_never_passes_without_a_gpu(host, tmp_path):
    assert "--deep needs one" in findings_text(deep(host, tmp_path, 0))
    host.run(MUSTER, "check", "--deep", "--backend=tcp", code=2)


def xid(record, bus, number):
    return f"4,{record},5000,-;NVRM: Xid (PCI:0000:{bus}:00): {number}, pid=7, name=python\n"


def test_errors_that_arise_during_the_check_are_told_from_earlier_ones(network, tmp_path):
    cluster = Cluster(network, 3)
    for node in cluster.nodes:
        add_infiniband(node, 2)
        node.write_sysfs("infiniband/mlx5_1/ports/1/counters", link_downed=4, symbol_error=9)
        node.bind_mount("kmsg", "/dev/kmsg").write_text(xid(1, 10, 13) + xid(2, 77, 79))
    first, second, third = cluster.nodes
    (third.folder / "kmsg").write_text(xid(1, 10, 48).replace("00)", "00 GPU-I:05)"))
    checks = cluster.start("--deep", hosts=[with_gpus(node, tmp_path, 2) for node in cluster.nodes])
    # Every node has read its counters once the third has the first stage's results. It cannot get
    # to the last stage while the second is stopped.
    checks[2].expect("deep: copies")
    checks[1].freeze()
    first.write_sysfs("infiniband/mlx5_1/ports/1/counters", link_downed=5)
    (second.folder / "kmsg").write_text(xid(2, 77, 79) + xid(3, 11, 79))
    checks[1].signal(signal.SIGCONT)
    report = report_of(checks)
    assert sorted(blamed(report)) == [("BAD_NODE", "node1"), ("BAD_NODE", "node2")]
    assert "mlx5_1:1 link_downed rose by 1" in findings_text(report)
    assert "0000:11:00.0), Xid lines: Xid 79 during the check" in findings_text(report)
    assert [w[:5] for w in report["warnings"] if "Xid" in w] == ["node3"]
    assert report["good_hosts"] == "node3"
