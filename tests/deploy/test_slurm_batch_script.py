"""deploy/slurm.sbatch, submitted to a real Slurm cluster of three nodes."""

import re

import pytest

from support.processes import MUSTER, ROOT, eventually
from support.training import TRAIN

pytestmark = pytest.mark.slow


def test_the_batch_script_checks_then_trains(slurm):
    slurm.submit(TRAIN).finish(timeout=400)
    report, _, training = slurm.output.partition(" trained to ")
    assert "healthy" in report
    assert training.count(" of 3 trained to ") == 2
    slurm.await_no_store()


def test_a_batch_job_can_be_watched_by_its_owner_alone(slurm):
    token = "s" * 32
    worker = "touch up; until [ -e go ]; do sleep 0.05; done"
    job = slurm.submit("--no-python", "sh", "-c", worker, MUSTER_TOKEN=token)
    eventually((slurm.folder / "up").exists, "the workers")
    status = [MUSTER, "status", "--addr", slurm.store_address(), "--job", "slurm-1"]
    slurm.run(*status, code=6)
    assert "gpu-10" in slurm.start(*status, MUSTER_TOKEN=token).finish().out
    (slurm.folder / "go").touch()
    job.finish()
    assert token not in slurm.output


def test_the_batch_script_runs_under_a_team_members_token(slurm):
    token = slurm.run(MUSTER, "token", "--job=alice").out.strip()
    slurm.submit("--no-python", "printenv", "MUSTER_JOB", MUSTER_TOKEN=token).finish()
    assert slurm.output.count("alice/slurm-1\n") == 3


def test_the_batch_script_names_a_bad_node_and_does_not_train(slurm):
    # Slurm's own port stays open, so Slurm thinks the node is well.
    slurm.nodes[1].firewall("tcp dport != 6818 tcp flags syn / syn,ack reject with tcp reset")
    slurm.submit("--no-python", "touch", "trained").finish(1)
    assert "bad node: gpu-09" in slurm.output
    assert (slurm.folder / "bad-hosts-1.txt").read_text() == "gpu-09\n"
    assert not (slurm.folder / "trained").exists()
    slurm.await_no_store()

    without = ["--nodes", 2, "--exclude", "./bad-hosts-1.txt"]
    slurm.submit("--no-python", "touch", "trained", flags=without).finish()
    assert (slurm.folder / "trained").exists()


def test_the_batch_job_fails_with_its_worker(slurm):
    worker = '[ "$RANK" != 1 ] || exit 7; exec sleep 100'
    slurm.submit("--no-python", "sh", "-c", worker).finish(1)
    assert re.search(r"error: rank 1 \(gpu-09, pid \d+\) exited with code 7", slurm.output)


def test_the_batch_script_can_be_submitted_from_a_shell_under_srun(slurm):
    shell = slurm.shell("-N1", "-n2")
    script = ROOT / "deploy" / "slurm.sbatch"
    shell.send(f"sbatch --nodes 3 -o out {script} --no-python printenv MUSTER_JOB; exit")
    eventually(lambda: slurm.output.count("slurm-2\n") == 3 or "error" in slurm.output, "the job")
    assert "error" not in slurm.output
