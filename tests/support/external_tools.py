"""Finds the programs that some tests need besides muster, or skips the test. Slow tests fetch or
build theirs on first use."""

import fcntl
import importlib.metadata
import os
import shutil
import subprocess
import sys

import pytest

from support.processes import BUILD, ROOT, clean_environment

SETUP_TIMEOUT = 500
FRAMEWORKS = ["accelerate", "deepspeed", "jax", "lightning", "transformers"]


def run_script(name, *arguments, **env):
    with (ROOT / "scripts" / "setup").open() as lock:
        # Tests run in parallel, but only one process at a time can use apt.
        fcntl.flock(lock, fcntl.LOCK_EX)
        command = [ROOT / "scripts" / name, *arguments]
        subprocess.run(command, env=os.environ | env, check=True, timeout=SETUP_TIMEOUT)


def need(*programs):
    for program in programs:
        if not shutil.which(program, path=clean_environment()["PATH"]):
            pytest.skip(f"needs {program}")


def need_apt():
    need("apt-get")
    if os.geteuid() != 0:
        pytest.skip("needs root, to fetch Debian's packages")


def need_conda():
    if not any(map(shutil.which, ["micromamba", "mamba", "conda"])):
        pytest.skip("needs micromamba, mamba or conda")


def need_static_build():
    if (BUILD / "toolchain").exists():
        pytest.skip("needs a build from Debian's packages: conda-forge's libraries are shared")


def installed(*packages):
    """Installs these Debian packages, if they are missing."""
    need_apt()
    run_script("setup", "with", *packages)


def unpacked(name, *packages):
    """Unpacks these Debian packages without setting up their services, and returns the folder."""
    need_apt()
    run_script("setup", "unpack", name, *packages)
    return ROOT / "build" / f"unpacked-{name}"


def from_conda(name, *packages):
    """Installs these conda-forge packages in an environment, and returns its folder."""
    need_conda()
    run_script("setup", "env", name, *packages)
    return ROOT / "build" / f"env-{name}"


def python_with_frameworks():
    """Returns a Python that has the tests' own PyTorch, and FRAMEWORKS from PyPI."""
    folder = ROOT / "build" / "env-frameworks"
    python, marker = folder / "bin/python", folder / ".installed"
    # The pin keeps pip from replacing this PyTorch with a build for CUDA.
    wanted = [f"torch=={importlib.metadata.version('torch')}", *FRAMEWORKS]
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not marker.exists() or marker.read_text().split() != wanted:
            create = [sys.executable, "-m", "venv", "--clear", "--system-site-packages", folder]
            for command in (create, [python, "-m", "pip", "install", "-q", *wanted]):
                env = os.environ | {"DS_ACCELERATOR": "cpu"}
                subprocess.run(command, env=env, check=True, timeout=SETUP_TIMEOUT)
            marker.write_text(" ".join(wanted))
    return python


def packages(folder):
    """Puts the tarball, the .deb and the wheel of this build in `folder`."""
    need_apt()
    need_static_build()
    run_script("package", folder, MUSTER_BUILD=str(BUILD))
    return folder
