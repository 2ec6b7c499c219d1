"""The Python package installs from a wheel or a git URL, and does not disturb `import torch`."""

import shutil
import sys
import zipfile

import pytest

from support.processes import BUILD, ROOT


def test_importing_torch_does_not_import_muster_and_survives_a_broken_one(host, tmp_path):
    (tmp_path / "muster.py").write_text("raise ImportError('broken')")
    source = "import sys, torch; print('muster' in sys.modules, '_muster_hooks' in sys.modules)"
    assert host.run(sys.executable, "-c", source, cwd=tmp_path).out == "False True\n"


def try_installation(host, folder, source, timeout=500):
    host.run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    install = [sys.executable, "-m", "pip", "--python", folder / "venv/bin/python", "install"]
    host.start(*install, source).finish(timeout=timeout)
    assert "1 GiB" in (folder / "venv/share/muster/proto/muster/v1/store.proto").read_text()
    away = host.using(PATH="/usr/bin:/bin")
    assert "healthy" in away.run(folder / "venv/bin/muster", "check", "--backend=tcp", cwd="/").out
    source = f"import muster; print(muster.Client('{host.serve().address}').add('n', 4))"
    assert away.run(folder / "venv/bin/python", "-c", source, cwd="/").out == "4\n"


@pytest.mark.unsanitized
def test_the_wheel_holds_the_package_and_the_executable(host, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    host.run(*build, cwd=ROOT, env={"MUSTER_BUILD": BUILD})
    (wheel,) = tmp_path.glob("muster_store-*-py3-none-linux_*.whl")
    assert "muster/py.typed" in zipfile.ZipFile(wheel).namelist()
    try_installation(host, tmp_path, wheel)


def test_pip_compiles_in_its_build_step_and_not_while_it_prepares_metadata(host, tmp_path):
    (tmp_path / "cmake").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "cmake").chmod(0o755)
    source = tmp_path / "source"
    shutil.copytree(ROOT / "python", source / "python")
    for name in ("pyproject.toml", "README.md", "VERSION"):
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip", "wheel", "--no-index", "--no-build-isolation", source]
    failed = host.run(*pip, env={"PATH": tmp_path}, cwd=tmp_path, code=1)
    assert "Preparing metadata (pyproject.toml): finished with status 'done'" in failed.out
    assert "(pyproject.toml): finished with status 'error'" in failed.out.partition("Building")[2]
    assert "muster's executable cannot be built here" in failed.err


@pytest.mark.slow
@pytest.mark.timeout(3000)
def test_pip_builds_the_package_from_a_git_url(online_host, tmp_path):
    try_installation(online_host, tmp_path, f"git+file://{ROOT}", timeout=2900)
