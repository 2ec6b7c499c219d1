"""scripts/test-gpu: on a real GPU if there is one, and always on the test doubles."""

import os

import pytest

from support.gpu_doubles import with_gpus
from support.processes import BIN, ROOT, clean_environment

TEST_GPU = ROOT / "scripts" / "test-gpu"


@pytest.mark.gpu
def test_the_script_passes_on_a_real_gpu(host):
    run = host.start(TEST_GPU, BIN).finish(None, timeout=590)
    if run.popen.returncode == 77:
        pytest.skip("needs a GPU")
    assert "the GPU tests passed" in run.finish(0).out


@pytest.fixture
def gpu_host(host, tmp_path):
    """A host with a simulated GPU, and a test double of nvidia-smi that lists it."""
    smi = tmp_path / "nvidia-smi"
    smi.write_text('#!/bin/sh\n[ "$1" = -L ] && echo "GPU 0: Test Double" || echo GPU-00000000\n')
    smi.chmod(0o755)
    return with_gpus(host, tmp_path, 1, PATH=f"{tmp_path}:{clean_environment()['PATH']}")


@pytest.mark.unsanitized
@pytest.mark.parametrize(("faults", "failed"), [("", []), ("glitch@0", ["--deep"])])
def test_the_script_runs_every_step_and_names_those_that_fail(gpu_host, tmp_path, faults, failed):
    # The example is left out, since it links the real CUDA runtime.
    for program in ("muster", "nccl_user"):
        os.symlink(BIN / program, tmp_path / program)
    run = gpu_host.run(TEST_GPU, tmp_path, env={"DOUBLE_FAULTS": faults}, code=1 if failed else 0)
    summary = run.out.partition("== summary\n")[2].splitlines()
    assert len(summary) == 15
    assert [line.split()[2].rstrip(":") for line in summary if "FAILED" in line] == failed
