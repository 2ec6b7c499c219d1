"""The store is killed again and again while clients write and pass barriers. What the clients saw
must be linearizable."""

import collections
import itertools
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.linearizability import Call, is_linearizable
from support.processes import eventually, join_all


def test_the_linearizability_checker_tells_good_histories_from_bad():
    write = Call(1, 4, "set", {"value": "1"}, None)

    def reads(*pairs):
        return [Call(at, at + 0.5, "get", {}, seen) for at, seen in pairs]

    assert is_linearizable([write, *reads((2, "0"), (3, "1"))], "0")
    assert not is_linearizable([write, *reads((2, "1"), (3, "0"))], "0")
    assert not is_linearizable([write, *reads((5, "0"))], "0")
    assert not is_linearizable([Call(1, 2, "add", {"delta": 1}, 1), *reads((3, "2"))], "0")


def choose_call(rng, unique, last_seen):
    name = rng.choice(["add", "add", "get", "get", "set", "compare_set"])
    if name == "add":
        return name, {"key": "counter", "delta": 1}
    if name == "get":
        return name, {"key": rng.choice(["counter", "register"])}
    if name == "set":
        return name, {"key": "register", "value": unique}
    return name, {"key": "register", "expected": last_seen, "desired": unique}


@pytest.mark.parametrize("kills", [10, pytest.param(100, marks=pytest.mark.slow)])
def test_crashes_lose_no_write_repeat_none_and_release_no_barrier_early(durable, kills):
    user = durable.start()
    clients = [user.scripted_client() for _ in range(5)] + [user.python_scripted_client()]
    join_all(clients)
    clients[0].call("multi_set", entries={"counter": "0", "register": "0"})
    over = threading.Event()
    calls = []
    # For each barrier, the times at which each rank entered and left it.
    barriers = collections.defaultdict(list)

    def work(rank):
        client, rng, last_seen = clients[rank], random.Random(rank), "0"
        for lap in itertools.count():
            for step in range(4):
                name, arguments = choose_call(rng, f"{rank}.{lap}.{step}", last_seen)
                began = time.monotonic()
                result = client.call(name, **arguments)
                calls.append(Call(began, time.monotonic(), name, arguments, result))
                if name in ("get", "compare_set") and arguments["key"] == "register":
                    last_seen = result if name == "get" else result[1]
            began = time.monotonic()
            client.call("barrier", name="lap", timeout=100)
            barriers[lap].append((began, time.monotonic()))
            mine = json.dumps([rank, lap, over.is_set()])
            votes = [json.loads(vote) for vote in client.call("all_gather", name="g", value=mine)]
            assert [vote[:2] for vote in votes] == [[each, lap] for each in range(len(clients))]
            if any(vote[2] for vote in votes):
                return

    rng = random.Random(0)
    with ThreadPoolExecutor(len(clients)) as pool:
        workers = [pool.submit(work, rank) for rank in range(len(clients))]
        try:
            for _ in range(kills):
                goal = len(calls) + rng.randrange(1, 80)
                eventually(lambda g=goal: len(calls) >= g or any(w.done() for w in workers))
                durable.crash()
        finally:
            over.set()
        for worker in workers:
            worker.result()

    adds = sum(call.name == "add" for call in calls)
    durable.crash()
    assert clients[0].call("get", key="counter") == str(adds)
    for key in ("counter", "register"):
        assert is_linearizable([call for call in calls if call.arguments["key"] == key], "0")
    for times in barriers.values():
        assert max(began for began, _ in times) <= min(ended for _, ended in times)
    print(f"{kills} kills, {len(calls)} calls, {adds} adds, {len(barriers)} barriers")
