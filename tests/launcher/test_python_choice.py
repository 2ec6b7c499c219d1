"""Which Python runs the workers. Each environment here is a test double that prints its name."""

import shutil
import sys

import pytest

from support.processes import MUSTER

SYSTEM = "/usr/bin:/bin"


def write_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\necho {text}\n")
    path.chmod(0o755)


@pytest.fixture(scope="module")
def envs(tmp_path_factory):
    """`torch` has muster and torchrun, `venv` has muster, and `links` leads to that as pipx's do."""
    folder = tmp_path_factory.mktemp("environments")
    for name in ("torch", "venv", "conda", "other"):
        write_program(folder / name / "bin/python", name)
    write_program(folder / "shims/python", "shim")
    write_program(folder / "torch/bin/torchrun", "")
    (folder / "venv/pyvenv.cfg").touch()
    shutil.copy(MUSTER, folder / "torch/bin")
    (folder / "venv/bin/muster").hardlink_to(folder / "torch/bin/muster")
    # This is what `pip install --user` leaves.
    (folder / "user/bin").mkdir(parents=True)
    (folder / "user/bin/muster").hardlink_to(folder / "torch/bin/muster")
    (folder / "user/bin/torchrun").write_text(f"#!{folder}/torch/bin/python\n")
    (folder / "user/bin/torchrun").chmod(0o755)
    (folder / "links/bin").mkdir(parents=True)
    (folder / "links/bin/muster").symlink_to(folder / "venv/bin/muster")
    return folder


@pytest.mark.parametrize(
    ("muster", "path", "env", "chosen", "passed_over"),
    [
        ("links", "other/bin", {}, "other", None),
        ("links", "conda/bin", {"CONDA_PREFIX": "conda"}, "conda", None),
        ("links", "other/bin", {"VIRTUAL_ENV": "other", "CONDA_PREFIX": "conda"}, "other", None),
        ("links", "shims", {"VIRTUAL_ENV": "other"}, "other", None),
        ("links", "other/bin", {"CONDA_PREFIX": "conda"}, "other", "conda"),
        ("links", "conda/bin", {"VIRTUAL_ENV": "other", "CONDA_PREFIX": "conda"}, "conda", "other"),
        ("torch", "torch/bin", {"CONDA_PREFIX": "conda"}, "torch", "conda"),
        ("torch", "conda/bin", {"CONDA_PREFIX": "conda"}, "conda", "torch"),
        ("links", "shims", {"CONDA_PREFIX": "conda"}, "shim", None),
        ("user", "other/bin", {}, "torch", None),
        ("torch", "other/bin", {}, "torch", None),
        ("venv", "other/bin", {}, "venv", None),
        ("venv", "conda/bin", {"CONDA_PREFIX": "conda", "CONDA_DEFAULT_ENV": ""}, "venv", "conda"),
        ("venv", "other/bin", {"PYTHON_EXEC": "conda/bin/python"}, "conda", None),
    ],
)
def test_workers_run_under_the_python_that_the_user_means(
    host, envs, muster, path, env, chosen, passed_over
):
    env = {name: envs / value if value else "base" for name, value in env.items()}
    env["PATH"] = f"{envs / path}:{SYSTEM}"
    run = host.run(f"{muster}/bin/muster", "run", "-m", "x", env=env, cwd=envs)
    assert run.out == chosen + "\n"
    warnings = [line for line in run.err.splitlines() if line.startswith("warning: ")]
    assert len(warnings) == bool(passed_over)
    if passed_over:
        assert f"under {envs}/{chosen}/bin/python, and not under " in warnings[0]
        assert f"{envs}/{passed_over}/bin/python; set PYTHON_EXEC" in warnings[0]


def test_python_dash_m_muster_runs_the_workers_under_that_python(host, envs, tmp_path):
    (tmp_path / "which.py").write_text("import sys; print(sys.executable)")
    env = {"PATH": f"{envs}/conda/bin:{SYSTEM}", "CONDA_PREFIX": envs / "conda"}
    run = host.run(sys.executable, "-m", "muster", "run", tmp_path / "which.py", env=env)
    assert run.out == sys.executable + "\n"
    host.run(sys.executable, "-m", "muster", "run", code=2)


def test_a_failed_import_names_the_interpreter(host, tmp_path):
    (tmp_path / "train.py").write_text("import no_such_framework")
    run = host.run(
        MUSTER, "run", tmp_path / "train.py", env={"PYTHON_EXEC": sys.executable}, code=1
    )
    assert f"note: it ran under {sys.executable}\n" in run.err
