"""How launchers agree on a job before its workers start: the numbers of nodes and workers, and
their ranks."""

import re
import sys

import pytest

from support.gpu_doubles import with_gpus
from support.launcher import PRINT_RANK, final_error, launch, ranks
from support.processes import BIN, MUSTER


def test_one_worker_starts_per_gpu_unless_the_command_line_is_torchruns(host, tmp_path):
    gpus = with_gpus(host, tmp_path, 3)
    run = gpus.start(MUSTER, "run", "--no-python", "sh", "-c", PRINT_RANK)
    assert ranks([run]) == [["0/3", "1/3", "2/3"]]
    assert "starting 3 workers, one for each visible GPU" in run.err
    assert ranks(
        [gpus.start(MUSTER, "run", "--standalone", "--no-python", "sh", "-c", PRINT_RANK)]
    ) == [["0/1"]]


def test_workers_act_for_their_ranks_in_both_clients_and_the_shell(host):
    script = f"""{BIN}/rendezvous && muster allgather g $RANK &&
        {sys.executable} -c 'import muster, os; print("shared", muster.share(os.environ["RANK"]))'"""
    out = launch(host, script=script, workers=2).finish().out
    assert sorted(re.findall(r"rank (\d) of 2", out)) == ["0", "1"]
    assert (out.count("0\n1\n"), out.count("shared")) >= (2, 2)
    assert "shared 1" not in out


def test_uneven_nodes_add_up_and_node_ranks_are_honoured(user):
    second = launch(user, "--nnodes=2", "--node-rank=1", workers=2)
    user.await_status("1 of 2 nodes")
    first = launch(user, "--nnodes=2", "--node-rank=0")
    assert ranks([first, second]) == [["0/3"], ["1/3", "2/3"]]
    assert "nodes have different numbers of workers" in first.err


def test_nodes_that_disagree_are_refused_with_both_values(user, tmp_path):
    user = user.using(MUSTER_JOB="llama")
    for name in ("a.py", "b.py"):
        (tmp_path / name).write_text("print('ran')")

    def run(*words, **env):
        return user.start(MUSTER, "run", *words, cwd=tmp_path, env=env)

    first = run("--nnodes=2", "a.py", "--lr=1")
    user.await_status("1 of 2 nodes")
    error = final_error(run("a.py", PET_NNODES=3), 6)
    assert "said 2 nodes (from --nnodes)" in error
    assert "said 3 nodes (from PET_NNODES)" in error
    assert re.search("said `a.py`\n.*said `b.py`", final_error(run("--nnodes=2", "b.py"), 6))
    second = run("--nnodes=2", "a.py", "--lr=2")
    assert first.finish().out == second.finish().out == "ran\n"
    assert "nodes pass the script different arguments" in second.err


def test_a_job_split_over_two_names_is_pointed_out(user):
    launch(user, "--nnodes=2", "--rdzv-id=1234")
    launch(user, "--nnodes=2", "--rdzv-id=5678").expect(
        "job `1234` waits here too, with 1 of 2 nodes"
    )


@pytest.mark.parametrize("embedded", [False, True])
def test_a_check_and_then_a_run_succeed_on_nodes_that_start_at_different_times(
    network, tmp_path, embedded
):
    nodes = [network.add() for _ in range(3)]
    address = f"file://{tmp_path}/job" if embedded else nodes[2].serve(bind=None).address
    script = f"muster check --nnodes 3 --size 64K >&2 && muster run --nnodes 3 --no-python sh -c '{PRINT_RANK}'"
    shells = []
    for count, node in enumerate(nodes, 1):
        shells.append(node.start("sh", "-c", script, env={"MUSTER_ADDR": address}))
        if count < 3:
            shells[-1].expect(f"{count} of 3 nodes arrived")
    assert ranks(shells) == [["0/3"], ["1/3"], ["2/3"]]


def test_nodes_on_one_host_meet_when_they_listen_on_one_address(network):
    node = network.add()
    flags = ["--nnodes=2", "--addr", node.serve(bind=None).address, "--bind", node.address]
    assert sorted(ranks([launch(node, *flags), launch(node, *flags)])) == [["0/2"], ["1/2"]]


def test_every_node_learns_why_another_could_not_start_its_workers(user, tmp_path):
    for name, first_line in [("good", "#!/bin/sh"), ("bad", "#!/no/such/shell")]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "train").write_text(f"{first_line}\nsleep 500\n")
        (tmp_path / name / "train").chmod(0o755)
    command = [MUSTER, "run", "--job=llama", "--nnodes=2", "--no-python", "./train"]
    for launcher in [user.start(*command, cwd=tmp_path / name) for name in ("good", "bad")]:
        assert "no such file" in final_error(launcher)
