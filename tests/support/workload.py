"""Clients that write, read and pass barriers while a test causes faults, and a check of what they
saw."""

import collections
import contextlib
import itertools
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from support.linearizability import Call, is_linearizable
from support.processes import eventually, join_all

KEYS = ("counter", "register", "mark")


def choose_call(rng, unique, last_seen):
    name = rng.choice(["add", "add", "get", "get", "set", "compare_set"])
    if name == "add":
        return name, {"key": "counter", "delta": 1}
    if name == "get":
        return name, {"key": rng.choice(["counter", "register"])}
    if name == "set":
        return name, {"key": "register", "value": unique}
    return name, {"key": "register", "expected": last_seen, "desired": unique}


class Workload:
    """Six members of one job, of which one is in Python. None of their calls may fail."""

    def __init__(self, user, readers=(), check_servers=lambda: None):
        """`readers` are addresses. A further client at each reads the key that mark() writes, and
        may find no store. `check_servers` is called again and again during every wait."""
        self._check_servers = check_servers
        self._marker = user.scripted_client(MUSTER_JOB="marks")
        self._marker.call("set", key="mark", value="0")
        self._readers = [user.scripted_client(MUSTER_ADDR=a, MUSTER_JOB="marks") for a in readers]
        self._read_began = dict.fromkeys(self._readers, 0)
        self.clients = [user.scripted_client() for _ in range(5)] + [user.python_scripted_client()]
        join_all(self.clients)
        self.clients[0].call("multi_set", entries={"counter": "0", "register": "0"})
        self.calls = []
        # For each barrier, the times at which each rank entered and left it.
        self.barriers = collections.defaultdict(list)
        self._over = threading.Event()
        self._workers = []

    @contextlib.contextmanager
    def running(self):
        with ThreadPoolExecutor(len(self.clients) + len(self._readers)) as pool:
            self._workers = [pool.submit(self._work, rank) for rank in range(len(self.clients))]
            self._workers += [pool.submit(self._read, reader) for reader in self._readers]
            try:
                yield
                self._over.set()
                for worker in self._workers:
                    worker.result()
            except BaseException:
                self._over.set()
                for client in self.clients:
                    client.process.kill()
                raise

    def _await(self, condition):
        def is_met():
            self._check_servers()
            for worker in self._workers:
                if worker.done():
                    worker.result()
            return condition()

        eventually(is_met, "the clients")

    def await_calls(self, count):
        goal = len(self.calls) + count
        self._await(lambda: len(self.calls) >= goal)

    def await_laps(self, count):
        """Waits until every member has been answered in that many more barriers."""
        goal = len(self.barriers) + count
        self._await(lambda: len(self.barriers) > goal)

    def mark(self):
        """Writes a new value, and returns once every reader has begun a read that must show it. The
        key is in a job of its own, so that those reads wait for no commit."""
        began = time.monotonic()
        arguments = {"key": "mark", "value": str(began)}
        self._marker.call("set", **arguments)
        ended = time.monotonic()
        self.calls.append(Call(began, ended, "set", arguments, None))
        self._await(lambda: min(self._read_began.values()) > ended)

    def _work(self, rank):
        client, rng, last_seen = self.clients[rank], random.Random(rank), "0"
        for lap in itertools.count():
            for step in range(4):
                name, arguments = choose_call(rng, f"{rank}.{lap}.{step}", last_seen)
                began = time.monotonic()
                result = client.call(name, **arguments)
                self.calls.append(Call(began, time.monotonic(), name, arguments, result))
                if name in ("get", "compare_set") and arguments["key"] == "register":
                    last_seen = result if name == "get" else result[1]
            began = time.monotonic()
            client.call("barrier", name="lap", timeout=100)
            self.barriers[lap].append((began, time.monotonic()))
            mine = json.dumps([rank, lap, self._over.is_set()])
            votes = [json.loads(vote) for vote in client.call("all_gather", name="g", value=mine)]
            assert [vote[:2] for vote in votes] == [
                [each, lap] for each in range(len(self.clients))
            ]
            if any(vote[2] for vote in votes):
                return

    def _read(self, reader):
        while not self._over.is_set():
            began = time.monotonic()
            reader.begin("get", key="mark", timeout=0.25)
            self._read_began[reader] = began
            if "result" in (answer := reader.answer()):
                call = Call(began, time.monotonic(), "get", {"key": "mark"}, answer["result"])
                self.calls.append(call)
            else:
                assert answer["error"] == "no_store", answer["text"]

    def _is_linearizable(self):
        by_key = [[call for call in self.calls if call.arguments["key"] == key] for key in KEYS]
        return all(is_linearizable(calls, "0") for calls in by_key)

    def check(self):
        """Asserts that no write was lost or repeated, and no barrier released early."""
        adds = sum(call.name == "add" for call in self.calls)
        assert self.clients[0].call("get", key="counter") == str(adds)
        assert self._is_linearizable(), "the history is not linearizable"
        for times in self.barriers.values():
            assert max(began for began, _ in times) <= min(ended for _, ended in times)
        print(f"{len(self.calls)} calls, {adds} adds, {len(self.barriers)} barriers")
