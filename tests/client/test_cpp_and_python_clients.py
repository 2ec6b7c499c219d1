"""The C++ client and the Python client behave alike. Each test runs with one, with the other, and
with both in one job."""

import itertools
import signal

import pytest

from support.processes import BIN, PYTHON_SCRIPTED_CLIENT, ScriptedClient, join_all

COMMANDS = {"c": [BIN / "scripted_client"], "p": PYTHON_SCRIPTED_CLIENT}


@pytest.fixture(params=["c", "p", "cp"], ids=["cpp", "python", "mixed"])
def clients(request, user):
    languages = itertools.cycle(request.param)

    def start(count, **env):
        commands = [COMMANDS[next(languages)] for _ in range(count)]
        return [ScriptedClient(user.start(*command, env=env, stdin=None)) for command in commands]

    return start


def test_every_key_operation_gives_its_documented_result(clients):
    a, b = clients(2)
    b.begin("multi_get", keys=["x", "y"])
    a.call("multi_set", entries={"x": "1", "y": "ü"})
    assert b.result() == ["1", "ü"]
    assert [c.call("set_if_absent", key="z", value="v") for c in (a, b)] == [True, False]
    assert b.call("compare_set", key="z", expected="w", desired="u") == [False, "v"]
    assert b.call("compare_set", key="z", expected="v", desired="") == [True, ""]
    assert b.call("compare_set", key="none", expected="", desired="u") == [False, None]
    assert b.call("compare_set", key="new", expected=None, desired="u") == [True, "u"]
    assert a.call("add", key="x", delta=2**62) == 2**62 + 1
    assert "overflow" in b.begin("add", key="x", delta=2**62).error("conflict")
    assert b.call("append", key="y", value="!") == 3
    assert b.call("delete", keys=["x", "none"]) == 1
    assert a.call("list") == b.call("list") == ["new", "y", "z"]
    assert "the key is empty" in b.begin("set", key="", value="v").error("invalid")
    assert "key `x`" in b.begin("wait", keys=["x"], timeout=0).error("timed_out")
    assert b.call("reset") == 3


def test_members_get_their_ranks_and_complete_each_collective(clients):
    members = clients(3)
    places = join_all(members)
    assert [(p["rank"], p["world_size"], p["attempt"]) for p in places] == [
        (rank, 3, 1) for rank in range(3)
    ]
    for rank, member in enumerate(members):
        member.begin("all_gather", name="g", value=str(rank))
        member.begin("broadcast", name="b", value=f"from {rank}", root=2)
    for member in members:
        assert (member.result(), member.result()) == (["0", "1", "2"], "from 2")
    members[1].begin("barrier", name="pair", group=[1, 2])
    members[2].call("barrier", name="pair", group=[1, 2])
    members[1].result()


def test_the_environment_gives_rank_and_size(clients):
    (one,), (other,) = clients(1, RANK=1, WORLD_SIZE=2), clients(1, WORLD_SIZE=2)
    one.begin("join")
    assert (other.call("join")["rank"], one.result()["rank"]) == (0, 1)


def test_a_timeout_names_the_missing_and_reaches_latecomers(clients):
    members = clients(3)
    join_all(members)
    answer = members[1].begin("barrier", name="b", timeout=0.2).answer()
    assert (answer["error"], answer["missing"]) == ("timed_out", [0, 2])
    assert f"pid {members[0].pid})" in answer["text"]
    assert members[0].begin("barrier", name="b").answer() == answer


def test_a_duplicate_is_refused_but_a_frozen_holder_is_replaced(clients):
    rival, holder, other = clients(3)
    holder.begin("join", world_size=2, rank=0).process.expect("waiting: .*1 of 2")
    assert f"pid {holder.pid}," in rival.begin("join", world_size=2, rank=0).error("conflict")
    holder.process.freeze()
    rival.begin("join", world_size=2, rank=0).process.expect("waiting: .*1 of 2")
    other.call("join", world_size=2, rank=1)
    assert rival.result()["rank"] == 0


def test_an_exit_is_told_from_a_crash(clients):
    stays, exits, also_stays, dies = members = clients(4)
    join_all(members)
    exits.exit()
    dies.process.signal(signal.SIGKILL)
    assert "exited" in stays.begin("barrier", name="b", group=[0, 1]).error("peer_failed")
    assert "was lost" in also_stays.begin("barrier", name="b", group=[2, 3]).error("peer_failed")


def test_a_restart_keeps_the_run(clients):
    members = clients(2)
    first = join_all(members)[0]
    members[0].begin("barrier", name="b")
    assert members[1].call("end_attempt", cause="out of memory")["cause"] == "out of memory"
    assert "out of memory" in members[0].error("peer_failed")
    second = join_all(members)[1]
    assert (second["attempt"], second["restart_count"], second["run_id"]) == (2, 1, first["run_id"])


def test_a_store_that_refuses_connections_is_reported_as_no_store(clients, port):
    for client in clients(2, MUSTER_ADDR=f"127.0.0.1:{port}"):
        assert "connection refused" in client.begin("get", key="k", timeout=1).error("no_store")
