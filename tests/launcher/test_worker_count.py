"""How many workers start on a machine whose GPUs are not NVIDIA's. No such GPU is at hand, so the
tests use a test double of PyTorch and a /sys/class/drm of their own."""

import os

import pytest

from support.launcher import PRINT_RANK
from support.processes import MUSTER, Host

AMD = ("0000:c1:00.0", "0x1002")
INTEL = ("0000:18:00.0", "0x8086")
INTEL_IN_CPU = ("0000:00:02.0", "0x8086")
CPUS = len(os.sched_getaffinity(0))
# torch.cuda, torch.xpu and torch.accelerator each have these two functions.
TORCH_DOUBLE = """
import types
print("a warning on import")
for name, count in {}.items():
    globals()[name] = types.SimpleNamespace(is_available=count.__bool__, device_count=count.__int__)
"""


@pytest.fixture
def run_on(privileged, cleanup, tmp_path):
    def run(card, devices, *flags, code=0):
        address, vendor = card
        (tmp_path / "drm/renderD128").mkdir(parents=True)
        (tmp_path / address).mkdir()
        (tmp_path / address / "vendor").write_text(vendor + "\n")
        (tmp_path / "drm/renderD128/device").symlink_to(tmp_path / address)
        source = TORCH_DOUBLE.format(devices) if devices else "raise ImportError('no libamdhip64')"
        (tmp_path / "torch.py").write_text(source)
        mount = 'mount -t tmpfs none /sys/class && ln -s "$0" /sys/class/drm && exec "$@"'
        host = Host(cleanup, ["unshare", "--mount", "sh", "-c", mount, tmp_path / "drm"])
        env = {"PYTHONPATH": tmp_path, "CUDA_VISIBLE_DEVICES": ""}
        return host.run(
            MUSTER, "run", *flags, "--no-python", "sh", "-c", PRINT_RANK, env=env, code=code
        )

    return run


@pytest.mark.parametrize(
    ("card", "devices", "kind", "workers"),
    [
        (AMD, {"accelerator": 5, "cuda": 5, "xpu": 0}, "auto", 5),
        (AMD, {"cuda": 5}, "AUTO", 5),
        (AMD, {"accelerator": 5, "cuda": 5, "xpu": 0}, "gpu", 5),
        (AMD, {"accelerator": 5, "cuda": 5, "xpu": 0}, None, 5),
        (INTEL, {"accelerator": 3, "cuda": 0, "xpu": 3}, "xpu", 3),
        (INTEL, {"cuda": 0, "xpu": 3}, None, 3),
        (INTEL_IN_CPU, {"accelerator": 7, "cuda": 0, "xpu": 0}, "auto", 7),
        (INTEL_IN_CPU, {"accelerator": 0, "cuda": 0, "xpu": 0}, "auto", CPUS),
        (INTEL_IN_CPU, None, "auto", CPUS),
        # PyTorch is not asked here, or there would be seven.
        (INTEL_IN_CPU, {"accelerator": 7}, None, 1),
    ],
)
def test_a_worker_starts_for_each_gpu_of_any_maker(run_on, card, devices, kind, workers):
    run = run_on(card, devices, *(["--nproc-per-node", kind] if kind else []))
    assert run.out.count("rank=") == workers


def test_gpus_that_cannot_be_counted_never_become_a_worker_for_each_cpu(run_on):
    run = run_on(AMD, None, "--nproc-per-node=auto", code=1)
    assert "cannot count this machine's AMD or Intel GPUs" in run.err
    assert "no libamdhip64" in run.err
