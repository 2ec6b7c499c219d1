"""The commands `muster barrier`, `muster broadcast` and `muster allgather`."""

import re

import pytest

from support.processes import MUSTER, eventually, join_all


def test_broadcast_defaults_to_the_stores_world_size(host):
    user = host.using(MUSTER_ADDR=host.serve("--world-size", 3).address)
    ranks = [
        user.start(MUSTER, "broadcast", "v", f"from {r}", "--root", 1, env={"RANK": r})
        for r in range(3)
    ]
    assert [rank.finish().out for rank in ranks] == ["from 1"] * 3


def test_a_timeout_as_json_lists_the_missing_ranks(user):
    barrier = ["barrier", "b", "--rank", 1, "--world_size=4", "--timeout", "200ms", "--json"]
    error = user.run(MUSTER, *barrier, code=3).json["error"]
    assert (error["code"], error["arrived"], error["expected"]) == ("TIMED_OUT", 1, 4)
    assert [(m["ranks"], m["presence"]) for m in error["missing"]] == [("0,2-3", "NOT_SEEN")]


@pytest.mark.parametrize(
    ("call", "command"),
    [
        ("barrier", ["barrier", "b"]),
        ("all_gather", ["allgather", "b", "v"]),
        ("barrier", ["broadcast", "b"]),
    ],
)
def test_a_member_and_a_guest_at_one_name_are_each_told_of_the_mix(user, call, command):
    members = [user.scripted_client(), user.scripted_client()]
    join_all(members)
    as_guest = [MUSTER, *command, "--rank=1", "--world-size=2"]
    patient_guest = user.start(*as_guest)
    user.await_status("`b`")
    told = members[0].begin(call, name="b", timeout=0).error("timed_out")
    assert re.search(rf"pid {patient_guest.pid}\) called \S+ `b` as a guest, but members and", told)
    assert "hint: have every rank join first" in told

    patient_guest.kill()
    eventually(lambda: "`b`" not in user.status(), "the guest to be withdrawn")
    members[0].begin(call, name="b")
    user.await_status("`b`")
    told = user.run(*as_guest, "--timeout=0", code=3).err
    assert re.search(rf"pid {members[0].pid}\) called \S+ `b` as a member, but members and", told)
    assert (
        "as a member"
        not in user.run(MUSTER, "barrier", "c", *as_guest[-2:], "--timeout=0", code=3).err
    )
