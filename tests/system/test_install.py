"""What users take away from a build: the CMake package and the files in deploy/."""

import re
import shutil

import pytest
import yaml
from processes import BUILD, MUSTER, ROOT

PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(mine CXX)
find_package(muster 0.1 REQUIRED)
add_executable(mine rendezvous.cc)
target_link_libraries(mine muster::client muster::nccl)
"""


@pytest.mark.unsanitized
def test_a_project_builds_against_the_installed_package(user, tmp_path):
    prefix, build = tmp_path / "prefix", tmp_path / "build"
    user.run("cmake", "--install", BUILD, "--prefix", prefix)
    shutil.copy(ROOT / "examples" / "rendezvous.cc", tmp_path)
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    user.run("cmake", "-G", "Ninja", "-S", tmp_path, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    user.run("cmake", "--build", build)
    assert user.run(build / "mine", env={"WORLD_SIZE": 1}).out.startswith("rank 0 of 1")
    for header in (prefix / "include" / "muster").glob("*.h"):
        assert not re.search(r"#include.*(grpc|proto)", header.read_text())


@pytest.mark.unsanitized
def test_the_executable_needs_only_glibc(host):
    needed = set(re.findall(r"(lib[\w+]+)\.so", host.run("ldd", MUSTER).out))
    assert "libc" in needed
    assert needed <= {"libc", "libm"}


def test_systemd_accepts_the_unit(host, tmp_path):
    unit = (ROOT / "deploy" / "muster.service").read_text()
    (tmp_path / "muster.service").write_text(unit.replace("/usr/local/bin/muster", str(MUSTER)))
    assert host.run("systemd-analyze", "verify", tmp_path / "muster.service").err == ""


def test_cloud_init_writes_that_same_unit(host):
    config = yaml.safe_load((ROOT / "deploy" / "cloud-init.yaml").read_text())
    unit = (ROOT / "deploy" / "muster.service").read_text()
    assert config["write_files"][0]["content"] == unit[unit.index("[Unit]") :]
    host.run("shellcheck", "--shell=sh", "-", stdin=config["runcmd"][0].encode())
