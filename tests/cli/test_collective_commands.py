"""The commands `muster barrier` and `muster broadcast`."""

from support.processes import MUSTER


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
