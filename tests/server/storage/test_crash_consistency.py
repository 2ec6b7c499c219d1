"""The store is killed again and again while clients write and pass barriers. What the clients saw
must be linearizable."""

import random

import pytest

from support.linearizability import Call, is_linearizable
from support.workload import Workload


def test_the_linearizability_checker_tells_good_histories_from_bad():
    write = Call(1, 4, "set", {"value": "1"}, None)

    def reads(*pairs):
        return [Call(at, at + 0.5, "get", {}, seen) for at, seen in pairs]

    assert is_linearizable([write, *reads((2, "0"), (3, "1"))], "0")
    assert not is_linearizable([write, *reads((2, "1"), (3, "0"))], "0")
    assert not is_linearizable([write, *reads((5, "0"))], "0")
    assert not is_linearizable([Call(1, 2, "add", {"delta": 1}, 1), *reads((3, "2"))], "0")


@pytest.mark.parametrize("kills", [10, pytest.param(100, marks=pytest.mark.slow)])
def test_crashes_lose_no_write_repeat_none_and_release_no_barrier_early(durable, kills):
    workload = Workload(durable.start())
    rng = random.Random(0)
    with workload.running():
        for _ in range(kills):
            workload.await_calls(rng.randrange(1, 80))
            durable.crash()
    durable.crash()
    workload.check()
