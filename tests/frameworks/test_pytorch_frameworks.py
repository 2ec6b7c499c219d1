"""Trainer, Accelerate, Lightning and DeepSpeed train unchanged on two nodes, and a run that resumes
after a failure or a preemption reaches the same weights as one that was never interrupted."""

import re
import signal
from pathlib import Path

import pytest

from support.external_tools import python_with_frameworks
from support.processes import MUSTER, eventually
from support.training import weights

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("frameworks"), pytest.mark.timeout(1500)]

SCRIPT = Path(__file__).parent / "programs/train_and_resume.py"


def start(nodes, *arguments):
    python = python_with_frameworks()
    env = {"PYTHON_EXEC": python, "HF_HUB_OFFLINE": 1, "DS_ACCELERATOR": "cpu"}
    flags = ["--nnodes=2", f"--master-addr={nodes[0].address}", "--max-restarts=1"]
    return [
        node.start(MUSTER, "run", *flags, SCRIPT, *arguments, env=env | {"OMP_NUM_THREADS": 1})
        for node in nodes
    ]


def steps_and_data(launchers):
    return [re.search(r"in (\d+) steps on (\w+)", each.out).groups() for each in launchers]


@pytest.mark.parametrize("framework", ["trainer", "accelerate", "lightning", "deepspeed"])
def test_two_nodes_train_together_and_resume_to_the_same_weights(network, tmp_path, framework):
    nodes = [network.add(), network.add()]
    plain = start(nodes, framework, tmp_path / "plain")
    expected = weights(plain)
    # The ranks reach the same weights from different data only by exchanging gradients.
    (steps, data), (other_steps, other_data) = steps_and_data(plain)
    assert (steps, other_steps) == ("6", "6")
    assert data != other_data
    assert not re.search("the script|cannot watch|restart 1", "".join(each.err for each in plain))

    failed = start(nodes, framework, tmp_path / "failed", "fail")
    assert weights(failed) == expected
    assert all("restart 1 of 1 follows" in each.err for each in failed)
    assert [steps for steps, _ in steps_and_data(failed)] == ["3", "3"]


def test_a_job_that_is_preempted_and_started_again_reaches_the_same_weights(network, tmp_path):
    nodes = [network.add(), network.add()]
    expected = weights(start(nodes, "trainer", tmp_path / "plain"))
    preempted = start(nodes, "trainer", tmp_path / "preempted", "wait")
    eventually(lambda: "waiting to be preempted" in preempted[1].out, "step 4", timeout=400)
    for launcher in preempted:
        launcher.signal(signal.SIGTERM)
    for launcher in preempted:
        launcher.finish(1)
    again = start(nodes, "trainer", tmp_path / "preempted", "wait")
    assert weights(again) == expected
    assert [steps for steps, _ in steps_and_data(again)] == ["3", "3"]
