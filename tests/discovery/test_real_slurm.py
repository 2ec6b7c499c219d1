"""`srun muster run` on a real Slurm cluster of three nodes."""

import re

import pytest

from support.launcher import PRINT_RANK
from support.processes import MUSTER, eventually
from support.training import TRAIN, weights

pytestmark = pytest.mark.slow


def test_srun_muster_run_finds_its_peers_with_no_flags(slurm):
    weights([slurm.start("srun", "-N3", MUSTER, "run", TRAIN)], world_size=3)


def test_two_steps_at_once_on_the_same_nodes_do_not_mix(slurm):
    script = f'{PRINT_RANK}; touch "$SLURM_JOB_ID.up"; until [ -e go ]; do sleep 0.05; done'
    command = [MUSTER, "run", "--no-python", "sh", "-c", script]
    steps = {nodes: slurm.start("srun", f"-N{nodes}", *command) for nodes in (2, 3)}
    eventually(lambda: len(list(slurm.folder.glob("*.up"))) == 2, "both jobs")
    (slurm.folder / "go").touch()
    for nodes, step in steps.items():
        ranks = sorted(re.findall(r"rank=(\S+)", step.finish().out))
        assert ranks == [f"{rank}/{nodes}" for rank in range(nodes)]


def test_a_task_for_each_gpu_is_refused_with_the_remedy(slurm):
    step = slurm.run("srun", "-N2", "--ntasks-per-node=2", MUSTER, "run", TRAIN, code=2)
    assert "4 tasks (from SLURM_STEP_NUM_TASKS), but 2 nodes" in step.err
    assert "srun --ntasks-per-node=1" in step.err
