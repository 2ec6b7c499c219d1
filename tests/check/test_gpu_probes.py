"""`muster check` finds a broken GPU from what the driver and NVML report, here through their test
doubles."""

import pytest

from support.check_local import QUICK_CHECK, failure_text
from support.gpu_doubles import with_gpus
from support.processes import Host

GPU_1 = "GPU 1 (GPU-00000000-0000-0000-0000-000000000001, 0000:11:00.0)"


@pytest.mark.parametrize(
    ("faults", "finding"),
    [
        ("ecc@1", "ECC: 3 uncorrected errors"),
        ("remap@1", "remapped rows: a remapping is pending"),
        ("sram@1", "SRAM errors: above NVIDIA's threshold"),
        ("retired@1", "retired pages: a bad page is still in use"),
        ("recovery@1", "recovery action: the driver asks for the GPU to be drained or reset"),
        ("lost@1", "GPU health: NVML says GPU is lost"),
        ("no-power@1", "GPU health: NVML says Insufficient External Power"),
        ("fabric@1", "fabric manager"),
        ("full@1", "free memory: 1 KiB, and the test needs 1 GiB"),
    ],
)
def test_a_broken_gpu_is_named_by_uuid_and_bus_id(host, tmp_path, faults, finding):
    check = with_gpus(host, tmp_path, 2, DOUBLE_FAULTS=faults).start(*QUICK_CHECK, "--json")
    assert f"{GPU_1}, {finding}" in failure_text(check)
    assert (check.json["verdict"], bool(check.json["bad_hosts"])) == ("BAD_NODE", True)
    assert [gpu["bus_id"] for gpu in check.json["findings"][0]["devices"]] == ["0000:11:00.0"]


def test_the_bus_id_is_the_cards_own_when_cuda_counts_differently(host, tmp_path):
    gpus = with_gpus(host, tmp_path, 4, DOUBLE_FAULTS="ecc@3", CUDA_VISIBLE_DEVICES="3,1")
    assert "GPU 0 (GPU-00000000-0000-0000-0000-000000000003, 0000:13:00.0), ECC" in failure_text(
        gpus.start(*QUICK_CHECK, "--json")
    )


@pytest.mark.parametrize(
    ("faults", "flags", "finding"),
    [
        ("dropped@1", [], "lost GPUs: nvidia-smi's GPU 1 (NVML says Unknown Error)"),
        ("nvlink@1", [], f"{GPU_1} has 16 of 18"),
        ("no-nvlinks@1", [], f"{GPU_1} has 0 of 18"),
        ("slow@*", ["--size=64M"], "where the links that NCCL used are rated for 360.00 GB/s"),
        ("", ["--require-gpus", 8], "3 usable GPUs, but --require-gpus asks for 8"),
    ],
)
def test_missing_gpus_and_nvlinks_and_low_speed_are_found_without_peers(
    host, tmp_path, faults, flags, finding
):
    check = with_gpus(host, tmp_path, 3, DOUBLE_FAULTS=faults).start(*QUICK_CHECK, "--json", *flags)
    assert finding in failure_text(check)
    assert check.json["bad_hosts"]


def test_gpus_on_the_bus_that_the_driver_cannot_see_fail(privileged, cleanup, tmp_path):
    device = tmp_path / "devices" / "0000:17:00.0"
    device.mkdir(parents=True)
    (device / "vendor").write_text("0x10de\n")
    (device / "class").write_text("0x030200\n")
    mount = 'mount -t tmpfs none /sys/bus && mkdir /sys/bus/pci && cp -r "$0" /sys/bus/pci && "$@"'
    host = Host(cleanup, ["unshare", "--mount", "sh", "-c", mount, device.parent])
    check = with_gpus(host, tmp_path, 0).start(*QUICK_CHECK, "--json")
    assert "1 GPU installed, but none can be used" in failure_text(check)
    assert check.json["verdict"] == "BAD_NODE"


def test_warnings_do_not_fail_and_a_probe_that_cannot_run_is_skipped(host, tmp_path):
    out = (
        with_gpus(host, tmp_path, 2, DOUBLE_FAULTS="hot@0,narrow@1,busy@1,inforom@1,old@0")
        .run(*QUICK_CHECK)
        .out
    )
    for text in (
        "0000:10:00.0), throttling: slowed for heat or power (0x40)",
        f"{GPU_1}, PCIe width: x4 of x16",
        f"{GPU_1}, other users: in use by 2 processes",
        f"{GPU_1}, InfoROM: corrupt",
        "ECC, remapped rows, retired pages (NVML says Not Supported)",
    ):
        assert text in out
    assert f"{GPU_1}, throttling" not in out


def test_a_gpu_by_itself_works_without_the_fabric_manager(host, tmp_path):
    out = with_gpus(host, tmp_path, 1, DOUBLE_FAULTS="fabric@0").run(*QUICK_CHECK).out
    assert "fabric manager: the GPU has not registered" in out
