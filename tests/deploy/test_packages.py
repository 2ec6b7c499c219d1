"""What scripts/package makes, each used outside the checkout, and the build from conda-forge."""

import os
import platform
import re
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

from support.external_tools import from_conda, need_conda, packages
from support.processes import MUSTER, ROOT

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("packages")]

VERSION = (ROOT / "VERSION").read_text().strip()
NOBODY = 65534


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    return packages(tmp_path_factory.mktemp("dist"))


@pytest.fixture
def elsewhere(host):
    return host.using(PATH="/usr/bin:/bin:/usr/sbin:/sbin", LD_LIBRARY_PATH=None)


def only(folder, pattern):
    (path,) = folder.glob(pattern)
    return path


def try_out(host, prefix):
    assert host.run(prefix / "bin" / "muster", "--version").out == f"muster {VERSION}\n"
    check = [prefix / "bin" / "muster", "check", "--backend=tcp", "--nproc-per-node=2"]
    assert host.run(*check, cwd="/").out.startswith("healthy")
    completion = prefix / "share" / "bash-completion" / "completions" / "muster"
    assert completion.read_text() == host.run(MUSTER, "completion", "bash").out
    assert "libgrpc-dev" in (prefix / "share" / "doc" / "muster" / "third-party").read_text()


def test_the_checksums_cover_all_three(host, dist):
    assert host.run("sha256sum", "--check", "SHA256SUMS", cwd=dist).out.count(": OK") == 3


def test_the_tarball(elsewhere, dist, tmp_path):
    elsewhere.run("tar", "-xf", only(dist, "*.tar.gz"), "-C", tmp_path, "--strip-components=1")
    try_out(elsewhere, tmp_path)


def test_the_deb(elsewhere, dist, tmp_path):
    # test_install_in_vm.py installs it, on a machine of its own.
    deb = only(dist, "*.deb")
    assert re.fullmatch(
        r"libc6 \(>= 2\.(28|34)\)\n", elsewhere.run("dpkg-deb", "--field", deb, "Depends").out
    )
    elsewhere.run("dpkg-deb", "--extract", deb, tmp_path)
    try_out(elsewhere, tmp_path / "usr")


def test_the_wheel(elsewhere, dist, tmp_path):
    wheel = only(dist, "muster_store-*-py3-none-manylinux_2_*.whl")
    assert not [name for name in zipfile.ZipFile(wheel).namelist() if "systemd" in name]
    python = tmp_path / "bin" / "python"
    elsewhere.run(sys.executable, "-m", "venv", "--without-pip", tmp_path)
    elsewhere.run(sys.executable, "-m", "pip", "--python", python, "install", "--no-index", wheel)
    try_out(elsewhere, tmp_path)
    source = f"import muster; print(muster.Client('{elsewhere.serve().address}').add('n', 4))"
    assert elsewhere.run(python, "-c", source, cwd="/").out == "4\n"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
@pytest.mark.parametrize("version", ["2.28", "2.34"])
def test_the_packaged_executable_runs_on_the_glibc_of_rhel_8_and_9(
    elsewhere, dist, tmp_path, version
):
    glibc = from_conda(f"glibc-{version.replace('.', '-')}", f"sysroot_linux-64={version}")
    libraries = glibc / "x86_64-conda-linux-gnu/sysroot/lib64"
    patchelf = from_conda("patchelf", "patchelf") / "bin/patchelf"
    elsewhere.run("tar", "-xf", only(dist, "*.tar.gz"), "-C", tmp_path, "--strip-components=1")
    # muster starts copies of itself, so the file must name that glibc's loader.
    muster = tmp_path / "bin" / "muster"
    elsewhere.run(patchelf, "--set-interpreter", libraries / "ld-linux-x86-64.so.2", muster)
    elsewhere.run(patchelf, "--force-rpath", "--set-rpath", libraries, muster)
    try_out(elsewhere, tmp_path)
    # The parser of flags throws a C++ exception for each of these.
    assert "Usage:" in elsewhere.run(muster, "get", "--help").out
    assert "--timeout" in elsewhere.run(muster, "get", "k", "--timeout", code=2).err

    store = elsewhere.start(muster, "serve", "--bind=127.0.0.1", "--port=0", "--state", tmp_path)
    port = store.expect(r"MUSTER_ADDR='?127.0.0.1:(\d+)")[1]
    loaded = re.findall(r"/\S+\.so\S*", Path(f"/proc/{store.pid}/maps").read_text())
    assert {Path(file).parent for file in loaded} == {libraries.resolve()}
    user = elsewhere.using(MUSTER_ADDR=f"localhost:{port}")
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


# Hides the system's compiler, headers and package database, and becomes an ordinary user.
BARE = f"""
for folder in /usr/include /usr/local/include /usr/lib/gcc /usr/lib/*/pkgconfig /usr/lib/*/cmake \\
    /usr/share/cmake* /usr/share/pkgconfig /usr/local/cuda/ /var/lib/dpkg; do
  [ ! -d "$folder" ] || mount -t tmpfs none "$folder"
done
exec setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups --no-new-privs "$@"
"""


@pytest.mark.timeout(3000)
def test_the_demo_without_root_or_debians_packages(privileged, online_host, cleanup):
    need_conda()
    home = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    online_host.run("git", "clone", ROOT, home / "muster")
    online_host.run("chown", "-R", f"{NOBODY}:{NOBODY}", home)
    user = online_host.using(
        HOME=home, PATH=os.environ["PATH"], LD_LIBRARY_PATH=None, XDG_CONFIG_HOME=None
    )
    demo = user.start("unshare", "--mount", "sh", "-c", BARE, "-", home / "muster/scripts/demo")
    assert "healthy" in demo.finish(timeout=2900).out
    libraries = online_host.run("ldd", home / "muster/build/bin/muster").out
    assert f"{home}/muster/build/toolchain/lib/libgrpc" in libraries
