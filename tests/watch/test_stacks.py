"""`muster stacks` prints every rank's Python stack, from any machine."""

import re

from support.faults import run_on_double
from support.launcher import launch
from support.processes import MUSTER, eventually

SCRIPT = """
import threading
def load(): __import__("re").fullmatch("(x*)*y", "x" * 99)
def step(): idle()
def upload(): time.sleep(999)
threading.Thread(target=upload).start()
load() if rank == 3 else step()
"""


def await_stacks(user, pattern, *flags):
    def look():
        return re.search(pattern, user.run(MUSTER, "stacks", *flags, code=None).out)

    return eventually(look, repr(pattern))


def test_equal_stacks_are_grouped_and_the_odd_one_comes_first(network, tmp_path):
    nodes = [network.add() for _ in range(3)]
    address = nodes[2].serve(bind=None).address
    *workers, elsewhere = (node.using(MUSTER_ADDR=address) for node in nodes)
    for node in workers:
        run_on_double(node, tmp_path, SCRIPT, "--nnodes=2", "--no-watch", workers=2)
    await_stacks(
        elsewhere,
        r"\Arank 3 \(node2, pid \d+\)\n  .*/re/__init__.py:\d+ in fullmatch\n"
        r"  train.py:4 in load\n  train.py:8 in <module>\n\n"
        r"3 alike: ranks 0-2 \(node\[1-2\]\)\n  train.py:5 in step\n  train.py:8 in <module>\n\n",
    )
    one = elsewhere.run(MUSTER, "stacks", "--rank", 1).out
    assert re.search(r"another thread of rank 1 .*\n  train.py:6 in upload\n  .*threading.py", one)
    assert "rank 0" not in one
    stacks = elsewhere.run(MUSTER, "stacks", "--json").json["stacks"]
    assert [each["ranks"] for each in stacks] == ["3", "0-2"]
    assert stacks[0]["frames"][1] == {"file": "train.py", "line": 4, "function": "load"}


def test_the_command_in_the_warning_works_for_a_job_on_one_machine(host, tmp_path):
    launcher = run_on_double(host, tmp_path, "idle()", workers=2)
    command = launcher.expect(r"`muster (stacks [^`]*)`")[1]
    assert "2 alike: ranks 0-1" in host.run(MUSTER, *command.split()).out


def test_ranks_without_a_stack_are_listed_with_the_reason(user):
    script = "[ $RANK = 0 ] || exec sleep 999"
    launchers = [
        launch(user, "--nnodes=2", "--node-rank", i, script=script, workers=2) for i in (0, 1)
    ]
    await_stacks(user, r"rank 0 .*: exited with code 0\n\n3 alike: .* not a Python process")
    launchers[1].freeze()
    await_stacks(user, r"2 alike: ranks 2-3 .*: no answer from the launcher")
    launchers[0].freeze()
    error = user.run(MUSTER, "stacks", "--timeout=1s", code=3).err
    assert "the launcher of node 0 did not send the stacks" in error


def test_an_unknown_job_or_rank_is_refused(user):
    assert "has no workers running" in user.run(MUSTER, "stacks", code=1).err
    launch(user, script="echo up; exec sleep 999", workers=2).expect("up")
    error = user.run(MUSTER, "stacks", "--rank", "1-2", code=2).err
    assert "has no rank 2\n  note: it has ranks 0-1" in error
    assert "--rank" in user.run(MUSTER, "stacks", "--rank", "two", code=2).err


def test_another_jobs_token_cannot_read_them(user):
    launch(user, "--job=secret", script="echo up; exec sleep 999").expect("up")
    token = user.run(MUSTER, "token", "--job=other").out.strip()
    user.run(MUSTER, "stacks", "--job=secret", env={"MUSTER_TOKEN": token}, code=6)
