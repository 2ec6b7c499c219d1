"""A fault planted in a script that uses FSDP2 or Hugging Face's Trainer is put down to its rank."""

import random

import pytest

from support.external_tools import python_with_frameworks
from support.faults import WORLD_SIZE, await_stall, marked_line, run_watched
from support.launcher import final_error
from support.processes import PROGRAMS

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("frameworks")]

SCRIPT = PROGRAMS / "faulty_framework.py"


@pytest.fixture(scope="module")
def environment():
    """The variables that make workers run in an environment that has transformers."""
    return {"PYTHON_EXEC": python_with_frameworks(), "HF_HUB_OFFLINE": 1}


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
