"""Trainer, Accelerate, Lightning and DeepSpeed train unchanged on two nodes, and a run that resumes
after a failure or a preemption reaches the same weights as one that was never interrupted."""

import json
import re
import signal
from pathlib import Path

import pytest

from support.external_tools import python_with_frameworks
from support.processes import MUSTER, eventually
from support.training import weights

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("frameworks"), pytest.mark.timeout(1500)]

SCRIPT = Path(__file__).parent / "programs/train_and_resume.py"


def start(nodes, *arguments, more_flags=(), script=SCRIPT, **options):
    python = python_with_frameworks()
    env = {"PYTHON_EXEC": python, "HF_HUB_OFFLINE": 1, "DS_ACCELERATOR": "cpu"}
    flags = ["--nnodes=2", f"--master-addr={nodes[0].address}", "--max-restarts=1"]
    env |= {"OMP_NUM_THREADS": 1, **options.pop("env", {})}
    command = [MUSTER, "run", *flags, *more_flags, script, *arguments]
    return [node.start(*command, env=env, **options) for node in nodes]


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


def test_a_seeded_trainer_gives_the_same_losses_with_and_without_preloading(network, tmp_path):
    nodes = [network.add(), network.add()]
    # `auto` goes by a script's opening imports, and this program has its own inside functions.
    script = tmp_path / "train.py"
    script.write_text(f"from transformers import Trainer\nexec(open({str(SCRIPT)!r}).read())\n")
    options = {"as_typed": True, "script": script, "env": {"XDG_CACHE_HOME": tmp_path / "cache"}}

    def train(name, *more_flags):
        launchers = start(nodes, "trainer", tmp_path / name, more_flags=more_flags, **options)
        reached = weights(launchers)
        state = json.loads((tmp_path / name / "checkpoint-6/trainer_state.json").read_text())
        losses = [entry["loss"] for entry in state["log_history"]]
        assert len(set(losses)) == 6
        forked = [" with preloaded transformers" in each.out for each in launchers]
        return (reached, losses), forked

    expected, forked = train("fresh")
    assert forked == [False, False]
    assert train("learning", "--preload=auto") == (expected, [False, False])
    assert train("forked", "--preload=auto") == (expected, [True, True])
