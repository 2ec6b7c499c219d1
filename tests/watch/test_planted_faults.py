"""Each way in which a real PyTorch job hangs or fails is put down to the right rank and line."""

import random
import re

import pytest

from support.faults import (
    FAULTS,
    FAULTY_TRAINING,
    WORLD_SIZE,
    await_stall,
    culprit_pattern,
    job_status,
    marked_line,
    run_watched,
    warnings_after_planting,
)
from support.launcher import final_error
from support.processes import eventually

# The rest run with --full.
QUICK = {"gil", "loader", "before_init", "irecv", "uneven", "slow_cleanup"}


def cases(names, quick=()):
    return [pytest.param(each, marks=[] if each in quick else pytest.mark.slow) for each in names]


def check_fault(name, culprit, launchers, user):
    fault, headline = FAULTS[name], culprit_pattern(name, culprit)
    culprits = "0-3" if name == "cycle" else str(culprit)
    if fault.fails:
        (text,) = {final_error(launcher).removeprefix("error: ") for launcher in launchers}
        ending = job_status(user)["attempt"]["ending"]
        assert (ending["diagnosis"], ending["culprits"]) == (fault.kind, culprits), text
    else:
        # A slow start may have been reported before the fault.
        wanted = headline + f"(?s:(?={fault.says}))"
        texts = [await_stall(launcher, wanted) for launcher in launchers]
        text = texts[0]
        stall = eventually(lambda: job_status(user).get("stall"), "the stall to reach the store")
        assert (stall["kind"], stall["culprits"]) == (fault.kind, culprits), text
        if name != "before_init":
            assert all(re.match(headline, each) for each in warnings_after_planting(launchers)[-1:])
        assert all(launcher.running for launcher in launchers)
    assert re.match(headline + fault.says, text, re.DOTALL), text
    if line := marked_line(name):
        assert f"{FAULTY_TRAINING.name}:{line} " in text


def flags_for(name):
    return ["--shutdown-timeout=1s", *([] if FAULTS[name].fails else ["--stall-warning=3s"])]


@pytest.mark.parametrize("name", cases(FAULTS, QUICK))
def test_the_right_rank_is_named_on_one_node(user, tmp_path, name):
    culprit = random.Random(name).randrange(WORLD_SIZE)
    launcher = run_watched(user, *flags_for(name), FAULTY_TRAINING, name, culprit, cwd=tmp_path)
    check_fault(name, culprit, [launcher], user)


@pytest.mark.parametrize("name", cases(FAULTS, {"stop", "skip"}))
def test_every_one_of_three_nodes_names_the_right_rank(network, tmp_path, name):
    culprit = random.Random(f"three nodes, {name}").randrange(WORLD_SIZE)
    nodes = [network.add() for _ in range(3)]
    address = nodes[2].serve(bind=None).address
    launchers = [
        run_watched(
            node.using(MUSTER_ADDR=address),
            *("--nnodes=3", "--node-rank", i, *flags_for(name), FAULTY_TRAINING, name, culprit),
            workers=2 if i == 1 else 1,
            env={"GLOO_SOCKET_IFNAME": "eth0"},
            cwd=tmp_path,
        )
        for i, node in enumerate(nodes)
    ]
    check_fault(name, culprit, launchers, nodes[0].using(MUSTER_ADDR=address))


PAUSES = {
    "pause_save": "is busy .* reads or writes .* a second",
    "pause_eval": "is busy",
    "pause_compile": "is ",
    "pause_gil": "holds the GIL",
    "pause_remote": "is idle",
    "pause_start": "is idle .* in init_process_group",
}


@pytest.mark.parametrize("name", cases(PAUSES, {"pause_save"}))
def test_a_pause_is_described_and_ends_in_success(host, tmp_path, name):
    launcher = run_watched(host, "--stall-warning=3s", FAULTY_TRAINING, name, 0, cwd=tmp_path)
    launcher.expect("planted")
    await_stall(launcher, rf"rank 0 \S+ pid \d+\) holds up 3 ranks: it (?s:(?={PAUSES[name]}))")
    (tmp_path / "go").touch()
    assert not re.search("hang|dead|error", launcher.finish(0).err.replace(str(tmp_path), ""))


def test_a_hang_timeout_ends_the_attempt_and_a_restart_follows(user, tmp_path):
    script = tmp_path / "once.py"
    script.write_text(
        "import os, time, torch.distributed as dist\n"
        "dist.init_process_group('gloo')\n"
        "dist.barrier()\n"
        "if dist.get_rank() == 1 and not os.path.exists('hung'):\n"
        "    open('hung', 'w').close()\n"
        "    time.sleep(999)\n"
        "dist.barrier()\n"
        "dist.destroy_process_group()\n"
    )
    flags = ["--hang-timeout=6s", "--max-restarts=3"]
    launcher = run_watched(user, *flags, script, workers=2, cwd=tmp_path).finish(0)
    assert re.search(
        r"warning: rank 1 .* holds up 1 rank: it is idle at once.py:6\n(  .*\n)*"
        r"  note: the job made no progress for --hang-timeout \(6s\)\n  note: restart \d of 3",
        launcher.err,
    )


@pytest.mark.slow
def test_a_link_that_drops_packets_points_at_the_network(network, tmp_path):
    script = tmp_path / "loop.py"
    script.write_text(
        "import torch, torch.distributed as dist\n"
        "dist.init_process_group('gloo')\n"
        "dist.barrier()\n"
        "print('training')\n"
        "while True: dist.all_reduce(torch.zeros(4))\n"
    )
    nodes = [network.add() for _ in range(3)]
    flags = ["--addr", nodes[0].serve(bind=None).address, "--nnodes=3", "--stall-warning=3s"]
    env = {"GLOO_SOCKET_IFNAME": "eth0"}
    launchers = [
        run_watched(node, *flags, "--node-rank", i, script, workers=1, env=env)
        for i, node in enumerate(nodes)
    ]
    for launcher in launchers:
        launcher.expect("training")
    nodes[1].firewall(f"ip saddr {nodes[2].address} drop")
    for launcher in launchers:
        await_stall(launcher, "every rank has made its part of a call .* the network or a GPU")
