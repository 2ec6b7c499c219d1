"""A fault planted in a script that uses FSDP2 or Hugging Face's Trainer is put down to its rank."""

import contextlib
import os
import random
import sys

import pytest

from support.faults import WORLD_SIZE, await_stall, marked_line, run_watched
from support.launcher import final_error
from support.processes import PROGRAMS, Host

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("frameworks")]

SCRIPT = PROGRAMS / "faulty_framework.py"


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """The variables that make workers run in a new environment, which has transformers."""
    folder = tmp_path_factory.mktemp("venv")
    with contextlib.ExitStack() as cleanup:
        host = Host(cleanup, env=dict(os.environ))
        host.run(sys.executable, "-m", "venv", "--system-site-packages", folder)
        host.start(folder / "bin/pip", "install", "transformers", "accelerate").finish(timeout=500)
    return {"PYTHON_EXEC": folder / "bin/python", "HF_HUB_OFFLINE": 1}


@pytest.mark.parametrize("framework", ["fsdp2", "trainer"])
@pytest.mark.parametrize("fault", ["sleep", "uneven", "none"])
def test_the_right_rank_is_named(host, environment, tmp_path, framework, fault):
    culprit = random.Random(framework + fault).randrange(WORLD_SIZE)
    words = ["--stall-warning=3s", SCRIPT, framework, fault, culprit]
    launcher = run_watched(host, *words, env=environment, cwd=tmp_path)
    if fault == "sleep":
        site = f"{SCRIPT.name}:{marked_line(fault, SCRIPT)} in `forward`"
        await_stall(launcher, rf"rank {culprit} .* holds up 3 ranks: it is idle at \S*{site}")
    elif fault == "uneven":
        assert final_error(launcher).startswith(f"error: rank {culprit} (")
    else:
        assert "cannot watch" not in launcher.finish(0).err
