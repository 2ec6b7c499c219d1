"""`muster check` finds and loads the NCCL library that training would use."""

import ctypes.util
import shutil
import subprocess
import sys
import sysconfig

import pytest

from support.check_cluster import Cluster, blamed, evidence
from support.check_local import JSON_CHECK
from support.gpu_doubles import (
    LIBNCCL,
    Nccl,
    add_ethernet,
    with_gpus,
)
from support.processes import MUSTER, TIMEOUT


def test_one_rank_passes_and_the_report_names_the_library(host, nccl):
    run = nccl.on(host, NCCL_DEBUG="INFO").run(MUSTER, "check", "--backend=nccl", *nccl.flags)
    assert run.out.startswith("healthy: 1 rank on 1 node")
    assert "Socket, GPUDirect RDMA off" in run.out
    assert f"{'2.14.3' if nccl.is_real else '2.28.9'} ({nccl.library})" in run.out
    assert "Destroy COMPLETE" in run.err


def test_the_real_nccl_connects_two_hosts_and_its_wrong_data_is_caught(network, tmp_path):
    """NCCL's kernels need a GPU, so here the first all-reduce of two ranks writes nothing."""
    nccl = Nccl(True, tmp_path)
    cluster = Cluster(network, 2)
    for node in cluster.nodes:
        add_ethernet(node, 10_000)
    checks = cluster.start(
        *nccl.flags, hosts=[nccl.on(n, NCCL_DEBUG="INFO") for n in cluster.nodes]
    )
    for check in checks:
        assert "nranks 2" in check.finish(1).err
        assert "Abort COMPLETE" in check.err
        assert blamed(check.json) == [("CANNOT_TELL", "node1", "node2")]
        assert "all-reduce gave wrong data in 262144 of 262144" in evidence(check.json)
        # The rating comes from the real library's log: its rings, its channels and its adapters.
        assert check.json["links"][0]["rated_busbw"] == pytest.approx(1.2, rel=0.05)


def test_a_driver_too_old_for_the_systems_real_nccl_blames_no_host(host, tmp_path):
    """The double of libcuda claims CUDA 11.2."""
    if not ctypes.util.find_library("nccl"):
        pytest.skip("needs libnccl")
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        shutil.copy(LIBNCCL.parent / name, tmp_path)
    report = with_gpus(host, tmp_path, 1, LD_LIBRARY_PATH=tmp_path).run(*JSON_CHECK, code=1).json
    assert (report["verdict"], report["bad_hosts"]) == ("BAD_SOFTWARE", "")
    assert "the NVIDIA driver is too old for NCCL" in evidence(report)


def install_nccl(folder):
    folder.mkdir(parents=True, exist_ok=True)
    return shutil.copy(LIBNCCL, folder)


@pytest.fixture
def venv(tmp_path):
    """An empty virtual environment. Returns its folder and its site-packages."""
    prefix = tmp_path / "venv"
    command = [sys.executable, "-m", "venv", "--without-pip", prefix]
    subprocess.run(command, check=True, timeout=TIMEOUT)
    return prefix, prefix / f"lib/python{sysconfig.get_python_version()}/site-packages"


def activated(prefix):
    return {"VIRTUAL_ENV": prefix, "PATH": f"{prefix}/bin:/usr/bin:/bin"}


def node_checked(host, tmp_path, muster=MUSTER, **env):
    return with_gpus(host, tmp_path, 1, **env).run(muster, *JSON_CHECK[1:]).json["nodes"][0]


@pytest.mark.parametrize("way", ["activated", "on PATH", "beside muster", "PYTHON_EXEC"])
def test_pips_nccl_is_found_however_its_environment_is_used(host, tmp_path, venv, way):
    prefix, packages = venv
    library = install_nccl(packages / "nvidia/nccl/lib")
    settings = {
        "activated": lambda: activated(prefix),
        "on PATH": lambda: {"PATH": f"{prefix}/bin:/usr/bin:/bin"},
        "beside muster": lambda: {"muster": shutil.copy(MUSTER, prefix / "bin")},
        "PYTHON_EXEC": lambda: {"PYTHON_EXEC": prefix / "bin/python"},
    }
    assert node_checked(host, tmp_path, **settings[way]())["nccl_path"] == library


def test_an_environment_whose_python_cannot_run_is_still_searched(host, tmp_path):
    library = install_nccl(tmp_path / "lib/python3.12/site-packages/nvidia/nccl/lib")
    assert node_checked(host, tmp_path, VIRTUAL_ENV=tmp_path)["nccl_path"] == library


def install_torch(packages, *link_flags):
    (packages / "torch/lib").mkdir(parents=True)
    (packages / "torch/__init__.py").write_text("raise SystemExit('PyTorch was imported')")
    output = ["-o", packages / "torch/lib/libtorch_cuda.so"]
    command = ["cc", "-shared", "-x", "c", "/dev/null", "-x", "none", "-Wl,--no-as-needed", "-lc"]
    subprocess.run([*command, *output, *link_flags], check=True, timeout=TIMEOUT)


def test_the_nccl_that_pytorch_is_linked_with_comes_first(host, tmp_path, venv):
    prefix, packages = venv
    install_nccl(packages / "nvidia/nccl/lib")
    library = install_nccl(tmp_path / "vendor")
    install_torch(packages, library, f"-Wl,--disable-new-dtags,-rpath,{tmp_path}/vendor")
    assert node_checked(host, tmp_path, **activated(prefix))["nccl_path"] == library


def test_a_pytorch_with_nccl_built_in_is_listed_as_not_tested(host, tmp_path, venv):
    prefix, packages = venv
    install_torch(packages)
    probes = {p["name"]: p for p in node_checked(host, tmp_path, **activated(prefix))["probes"]}
    assert probes["training's NCCL"]["result"] == "SKIPPED"


@pytest.mark.unsanitized
def test_a_preloaded_nccl_comes_before_pips(host, tmp_path, venv):
    prefix, packages = venv
    install_nccl(packages / "nvidia/nccl/lib")
    library = install_nccl(tmp_path / "preloaded")
    assert (
        node_checked(host, tmp_path, LD_PRELOAD=library, **activated(prefix))["nccl_path"]
        == library
    )


def test_a_python_that_hangs_is_not_blamed_on_the_gpus(host, tmp_path):
    python = tmp_path / "python"
    python.write_text("#!/bin/sh\nexec sleep 500\n")
    python.chmod(0o755)
    out = with_gpus(host, tmp_path, 1, PYTHON_EXEC=python).run(*JSON_CHECK, "--test-timeout=8s").out
    assert "did not answer" in out
