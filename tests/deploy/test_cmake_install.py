"""A user's CMake project builds against the installed package, and the executable needs only
glibc."""

import platform
import re
import shutil

import pytest

from support.external_tools import need_static_build
from support.processes import BUILD, MUSTER, ROOT

PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(mine CXX)
find_package(muster 0.1 REQUIRED)
add_executable(mine rendezvous.cc)
target_link_libraries(mine muster::client muster::nccl)
"""


@pytest.mark.unsanitized
@pytest.mark.slow
def test_a_project_builds_against_the_installed_package(user, tmp_path):
    prefix, build = tmp_path / "prefix", tmp_path / "build"
    user.run("cmake", "--install", BUILD, "--prefix", prefix)
    assert (prefix / "share/muster/proto/muster/v1/store.proto").is_file()
    shutil.copy(ROOT / "examples" / "rendezvous.cc", tmp_path)
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    user.run("cmake", "-G", "Ninja", "-S", tmp_path, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    user.run("cmake", "--build", build)
    assert user.run(build / "mine", env={"WORLD_SIZE": 1}).out.startswith("rank 0 of 1")
    for header in (prefix / "include" / "muster").glob("*.h"):
        assert not re.search(r"#include.*(grpc|proto)", header.read_text())


@pytest.mark.unsanitized
def test_the_executable_needs_only_the_glibc_of_rhel_9(host):
    need_static_build()
    needed = set(re.findall(r"(lib[\w+]+)\.so", host.run("ldd", MUSTER).out))
    assert "libc" in needed
    assert needed <= {"libc", "libm", "libdl", "libpthread"}
    # This holds only for a build on Debian 12. One on a newer system needs that system's glibc.
    if platform.libc_ver() == ("glibc", "2.36"):
        versions = host.run("readelf", "--version-info", MUSTER).out
        assert max(map(int, re.findall(r"Name: GLIBC_2\.(\d+)", versions))) <= 34
