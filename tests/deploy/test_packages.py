"""The tarball, the .deb and the wheel that scripts/package makes each work outside the checkout."""

import platform
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from support.external_tools import from_conda, packages
from support.processes import MUSTER, ROOT

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("packages")]

VERSION = (ROOT / "VERSION").read_text().strip()


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    return packages(tmp_path_factory.mktemp("dist"))


@pytest.fixture
def bare_host(host):
    """This machine, with nothing from the checkout on PATH or LD_LIBRARY_PATH."""
    return host.using(PATH="/usr/bin:/bin:/usr/sbin:/sbin", LD_LIBRARY_PATH=None)


def only(folder, pattern):
    (path,) = folder.glob(pattern)
    return path


def assert_installation_works(host, prefix):
    assert host.run(prefix / "bin" / "muster", "--version").out == f"muster {VERSION}\n"
    check = [prefix / "bin" / "muster", "check", "--backend=tcp", "--nproc-per-node=2"]
    assert host.run(*check, cwd="/").out.startswith("healthy")
    completion = prefix / "share" / "bash-completion" / "completions" / "muster"
    assert completion.read_text() == host.run(MUSTER, "completion", "bash").out
    assert "1 GiB" in (prefix / "share/muster/proto/muster/v1/store.proto").read_text()
    assert "libgrpc-dev" in (prefix / "share" / "doc" / "muster" / "third-party").read_text()


def test_the_checksums_cover_all_three_packages(host, dist):
    assert host.run("sha256sum", "--check", "SHA256SUMS", cwd=dist).out.count(": OK") == 3


def test_the_tarball_holds_a_working_installation(bare_host, dist, tmp_path):
    bare_host.run("tar", "-xf", only(dist, "*.tar.gz"), "-C", tmp_path, "--strip-components=1")
    assert_installation_works(bare_host, tmp_path)


def test_the_deb_depends_only_on_glibc_and_holds_a_working_installation(bare_host, dist, tmp_path):
    # The .deb is only unpacked here. test_install_in_vm.py installs it.
    deb = only(dist, "*.deb")
    assert re.fullmatch(
        r"libc6 \(>= 2\.(28|34)\)\n", bare_host.run("dpkg-deb", "--field", deb, "Depends").out
    )
    bare_host.run("dpkg-deb", "--extract", deb, tmp_path)
    assert_installation_works(bare_host, tmp_path / "usr")


def test_the_wheel_installs_a_working_executable_and_client(bare_host, dist, tmp_path):
    wheel = only(dist, "muster_store-*-py3-none-manylinux_2_*.whl")
    assert not [name for name in zipfile.ZipFile(wheel).namelist() if "systemd" in name]
    python = tmp_path / "bin" / "python"
    bare_host.run(sys.executable, "-m", "venv", "--without-pip", tmp_path)
    bare_host.run(sys.executable, "-m", "pip", "--python", python, "install", "--no-index", wheel)
    assert_installation_works(bare_host, tmp_path)
    source = f"import muster; print(muster.Client('{bare_host.serve().address}').add('n', 4))"
    assert bare_host.run(python, "-c", source, cwd="/").out == "4\n"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
@pytest.mark.parametrize("version", ["2.28", "2.34"])
def test_the_packaged_executable_runs_on_the_glibc_of_rhel_8_and_9(
    bare_host, dist, tmp_path, version
):
    glibc = from_conda(f"glibc-{version.replace('.', '-')}", f"sysroot_linux-64={version}")
    libraries = glibc / "x86_64-conda-linux-gnu/sysroot/lib64"
    patchelf = from_conda("patchelf", "patchelf") / "bin/patchelf"
    bare_host.run("tar", "-xf", only(dist, "*.tar.gz"), "-C", tmp_path, "--strip-components=1")
    # muster starts copies of itself, so the file must name that glibc's loader.
    muster = tmp_path / "bin" / "muster"
    bare_host.run(patchelf, "--set-interpreter", libraries / "ld-linux-x86-64.so.2", muster)
    bare_host.run(patchelf, "--force-rpath", "--set-rpath", libraries, muster)
    assert_installation_works(bare_host, tmp_path)
    # The parser of flags throws a C++ exception for each of these.
    assert "Usage:" in bare_host.run(muster, "get", "--help").out
    assert "--timeout" in bare_host.run(muster, "get", "k", "--timeout", code=2).err

    store = bare_host.start(muster, "serve", "--bind=127.0.0.1", "--port=0", "--state", tmp_path)
    port = store.expect(r"MUSTER_ADDR='?127.0.0.1:(\d+)")[1]
    loaded = re.findall(r"/\S+\.so\S*", Path(f"/proc/{store.pid}/maps").read_text())
    assert {Path(file).parent for file in loaded} == {libraries.resolve()}
    user = bare_host.using(MUSTER_ADDR=f"localhost:{port}")
    assert user.run(muster, "add", "n", 4).out == "4\n"
    user.run(muster, "get", "absent", "--timeout=0.2", code=3)
    run = user.run(muster, "run", "--no-python", "sh", "-c", "kill -USR2 $$$$", code=1)
    assert "was killed by SIGUSR2" in run.err


def test_an_executable_that_needs_other_libraries_is_not_packaged(host, tmp_path):
    (tmp_path / "bin").mkdir()
    shutil.copy("/bin/bash", tmp_path / "bin" / "muster")
    command = [ROOT / "scripts" / "package", tmp_path / "dist"]
    refusal = host.run(*command, env={"MUSTER_BUILD": tmp_path}, code=1)
    assert "needs shared libraries besides glibc" in refusal.err
    assert not (tmp_path / "dist").exists()
