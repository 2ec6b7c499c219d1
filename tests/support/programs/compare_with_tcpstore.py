"""Sends the same random operations to PyTorch's own TCPStore server and to muster, through
PyTorch's client, and fails at the first result that differs.

Usage: compare_with_tcpstore.py PORT SEED...
"""

import random
import sys
from datetime import timedelta

import torch.distributed as dist

BRIEF = timedelta(milliseconds=20)
LONG = timedelta(seconds=100)
KEYS = ["a", "b", "c/d", "c//d", "", "\u00e9", "n", "m"]
VALUES = [b"", b"0", b"7", b" +7", b"-3", b"12abc", b"abc", b"\0\xff", b"9223372036854775807"]
VALUES += [b"99999999999999999999", b"x" * 70_000]


def choose(rng):
    key, keys = rng.choice(KEYS), rng.choices(KEYS, k=rng.randrange(4))
    value, queue = rng.choice(VALUES), rng.choice(["q", "r", "a"])
    return rng.choice(
        [
            ("set", key, value),
            ("append", key, value),
            ("get", key),
            ("add", key, rng.choice([0, 1, -5, 2**62])),
            ("compare_set", key, rng.choice(["", "0", "7", "abc"]), rng.choice(["", "7", "z"])),
            ("check", keys),
            ("wait", keys),
            ("delete_key", key),
            ("delete_key", key),
            ("multi_get", keys),
            ("multi_set", keys, [rng.choice(["", "1", "w"]) for _ in keys]),
            ("num_keys",),
            ("list_keys",),
            ("queue_push", queue, value),
            ("queue_pop", queue, False),
            ("queue_len", queue),
            ("barrier", rng.choice(["b1", "b2"]), rng.randrange(1, 6)),
        ]
    )


class Side:
    def __init__(self, port):
        self.port = port
        self.store = dist.TCPStore("127.0.0.1", port, timeout=LONG)

    def perform(self, name, *arguments):
        # Only a wait that is sure to time out gets the brief timeout, so that a slow machine cannot
        # change a result.
        awaited = {"get": [*arguments[:1]], "wait": None, "multi_get": None}.get(name, [])
        ready = self.store.check(arguments[0] if awaited is None else awaited)
        if name == "barrier":
            arrived = self.store.get(arguments[0]) if self.store.check([arguments[0]]) else 0
            ready = int(arrived) + 1 >= arguments[1]
        self.store.set_timeout(LONG if ready else BRIEF)
        try:
            result = getattr(self.store, name)(*arguments)
        except RuntimeError as error:
            if isinstance(error, dist.DistNetworkError):
                self.store = dist.TCPStore("127.0.0.1", self.port, timeout=LONG)
            return type(error).__name__
        return sorted(result) if name == "list_keys" else result


server = dist.TCPStore("127.0.0.1", 0, is_master=True)
stock, ours = Side(server.port), Side(int(sys.argv[1]))
seen = set()
for seed in sys.argv[2:]:
    rng = random.Random(seed)
    for step in range(400):
        operation = choose(rng)
        if not hasattr(stock.store, operation[0]):
            continue
        expected, got = stock.perform(*operation), ours.perform(*operation)
        assert got == expected, f"seed {seed}, step {step}: {operation!r:.200}: {got} != {expected}"
        seen.add(operation[0])
        seen.update([got] if isinstance(got, str) and got.endswith("Error") else [])
print("agreed on", *sorted(seen))
