"""The operations and dimensions that growth.py measures.

A State fills a fresh store to a size. An operation then does some work on it, and only that is
measured. In a row whose work is as large as the size, the CPU time should grow tenfold. In one that
does the same work beside a larger state, it should not grow.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from growth_rig import Rig, Session, TorchClient, entries, field, key_list, names

# Fields of Request in store.proto.
GET, ADD, JOIN, END, WATCH = 11, 13, 30, 34, 35
# Operations of the TCPStore protocol.
TORCH_SET, TORCH_GET, TORCH_ADD, TORCH_CHECK, TORCH_WAIT = 1, 3, 4, 5, 6
TORCH_APPEND, TORCH_MULTI_GET, TORCH_MULTI_SET, TORCH_PUSH, TORCH_POP = 9, 10, 11, 14, 15
LONG_TIMEOUT = field(1, 600)
# How often a small operation is repeated.
TIMES = 50

Work = Callable[[], object]
# Prepares for a size, and returns the work to measure.
Prepare = Callable[[Rig, int], Work]


@dataclass(frozen=True)
class State:
    name: str
    size: int
    fill: Callable[[Rig, int], object]


@dataclass(frozen=True)
class Case:
    operation: str
    dimension: str
    size: int
    # By how much the work grows when the size grows tenfold.
    work_ratio: int
    prepare: Prepare
    cpu_ms: Callable[[Rig], float] = Rig.store_ms
    durable: bool = False


def _fill_keys(rig: Rig, count: int) -> None:
    keys = names(count)
    for start in range(0, count, 100_000):
        rig.call("Set", entries(keys[start : start + 100_000]))


def _fill_value(rig: Rig, size: int) -> None:
    rig.call("Set", entries(["k"], bytes(size)))


def _fill_jobs(rig: Rig, count: int) -> None:
    rig.call_all("Set", (field(1, job) + entries(["k"]) for job in names(count, "job")))


def _fill_sessions(rig: Rig, count: int) -> list[Session]:
    return [Session(rig, "default") for _ in range(count)]


def _fill_lost_sessions(rig: Rig, count: int) -> None:
    for _ in range(count):
        Session(rig, "default").close()


def _fill_waits(rig: Rig, count: int, key: str = "") -> Work:
    """Returns a function that waits for the last answer."""
    session = Session(rig, "default")
    for name in names(count, "awaited"):
        last = session.send(GET, field(2, key or name) + field(3, LONG_TIMEOUT))
    session.call(ADD, field(2, "ready") + field(3, 1))
    return lambda: session.receive(last)


def _fill_members(rig: Rig, count: int) -> list[Session]:
    sessions = _fill_sessions(rig, count)
    join = field(1, field(2, count) + field(3, count)) + field(2, LONG_TIMEOUT)
    for session, head in [(each, each.send(JOIN, join)) for each in sessions]:
        session.receive(head)
    return sessions


def _fill_history(rig: Rig, attempts: int) -> None:
    flags = ["--nnodes=1", f"--max-restarts={attempts - 1}", "--restart-delay-cap=0"]
    rig.run("run", *flags, "--no-python", "false", code=1)


def _fill_torch_clients(rig: Rig, count: int, key: str = "") -> list[TorchClient]:
    """Each client waits for `key`, or else for a key of its own."""
    clients = [TorchClient(rig) for _ in range(count)]
    for client, name in zip(clients, names(count, "/awaited"), strict=True):
        client.send(TORCH_WAIT, 1, key or name)
        client.sync()
    return clients


def _fill_appends(rig: Rig, count: int) -> None:
    for _ in range(max(count // 100, 1)):
        rig.call_all("Append", [field(2, "k") + field(3, bytes(1000))] * min(count, 100))


KEYS = State("keys stored", 20_000, _fill_keys)
VALUE = State("bytes in the value", 3 << 20, _fill_value)
JOBS = State("jobs", 500, _fill_jobs)
SESSIONS = State("open sessions", 100, _fill_sessions)
LOST_SESSIONS = State("disconnected sessions", 200, _fill_lost_sessions)
WAITS = State("pending waits", 1000, _fill_waits)
MEMBERS = State("members", 100, _fill_members)
HISTORY = State("attempts in the history", 15, _fill_history)
TORCH_CLIENTS = State("waiting TCPStore clients", 200, _fill_torch_clients)
APPENDS = State("appends of 1,000 bytes", 500, _fill_appends)


def _on(state: State, work: Callable[[Rig], object], rig: Rig, size: int) -> Work:
    state.fill(rig, size)
    return lambda: work(rig)


def _rows(
    operation: str, work: Callable[[Rig], object], same: list[State], tenfold: list[State]
) -> Iterator[Case]:
    """Yields a row for each state. The work is the same beside any of `same`, whatever its size."""
    cpu_ms = Rig.commands_ms if operation.startswith("`muster") else Rig.store_ms
    for state in (*same, *tenfold):
        prepare = functools.partial(_on, state, work)
        ratio = 1 if state in same else 10
        yield Case(
            operation, state.name, state.size, ratio, prepare, cpu_ms, "--state" in operation
        )


def _calls(method: str, request: bytes = b"", times: int = TIMES) -> Callable[[Rig], object]:
    return lambda rig: rig.call(method, request, times)


def _write_and_read(rig: Rig) -> None:
    for _ in range(TIMES // 2):
        rig.call("Set", entries(["small"]))
        rig.call("Get", key_list(["small"]))
        rig.call("CompareSet", field(2, "small") + field(3, "v") + field(4, "1"))
        rig.call("Add", field(2, "small") + field(3, 1))
        rig.call("Delete", key_list(["small"]))


def _with_keys(method: str) -> Prepare:
    def prepare(rig: Rig, count: int) -> Work:
        _fill_keys(rig, count)
        request = key_list(names(count))
        return lambda: rig.call(method, request)

    return prepare


def _set_keys(rig: Rig, count: int) -> Work:
    request = entries(names(count))
    return lambda: rig.call("Set", request)


def _set_value(rig: Rig, size: int) -> Work:
    return lambda: _fill_value(rig, size)


def _compare_set(rig: Rig, size: int) -> Work:
    _fill_value(rig, size)
    request = field(2, "k") + field(3, bytes(size)) + field(4, bytes(size))
    return lambda: rig.call("CompareSet", request)


def _append(rig: Rig, size: int) -> Work:
    _fill_value(rig, size)
    # The first appends make room in memory, and move the value out of SQLite's log.
    request = field(2, "k") + field(3, bytes(100))
    rig.call("Append", request, 2)
    return lambda: rig.call("Append", request, TIMES)


def _append_often(rig: Rig, count: int) -> Work:
    client = TorchClient(rig)

    def work() -> None:
        for number in range(count):
            client.send(TORCH_APPEND, "/k", bytes(100))
            if number % 20 == 0:
                client.sync()
        client.sync()

    return work


def _wait_for_keys(rig: Rig, count: int) -> Work:
    session, keys = Session(rig, "default"), names(count)
    head = session.send(GET, key_list(keys) + field(3, LONG_TIMEOUT))

    def work() -> None:
        for key in keys:
            rig.call("Set", entries([key]))
        session.receive(head)

    return work


def _wake_waits(key: str) -> Prepare:
    def prepare(rig: Rig, count: int) -> Work:
        await_answers = _fill_waits(rig, count, key)
        request = entries([key] if key else names(count, "awaited"))

        def work() -> None:
            rig.call("Set", request)
            await_answers()

        return work

    return prepare


def _wake_watchers(rig: Rig, count: int) -> Work:
    (member,) = _fill_members(rig, 1)
    for _ in range(count):
        member.send(WATCH, field(1, 1) + field(2, LONG_TIMEOUT))
    member.call(ADD, field(2, "ready") + field(3, 1))
    return lambda: member.call(END, field(1, 1) + field(2, field(1, 2) + field(2, "the end")))


def _add_without_acknowledging(rig: Rig, count: int) -> Work:
    session = Session(rig, "default")
    request = field(2, "n") + field(3, 1)
    session.receive([session.send(ADD, request) for _ in range(count)][-1])

    def work() -> None:
        for _ in range(TIMES):
            session.call(ADD, request)

    return work


def _torch_keys(operation: int, reply_bytes: int, bytes_per_key: int = 0) -> Prepare:
    def prepare(rig: Rig, count: int) -> Work:
        _fill_keys(rig, count)
        client, keys = TorchClient(rig), names(count, "/key")
        if operation == TORCH_MULTI_SET:
            keys = [each for key in keys for each in (key, "v")]

        def work() -> None:
            client.send(operation, count, *keys)
            client.read(reply_bytes + count * bytes_per_key)
            client.sync()

        return work

    return prepare


def _torch_value(rig: Rig, size: int) -> Work:
    client = TorchClient(rig)

    def work() -> None:
        client.send(TORCH_SET, "/k", bytes(size))
        client.send(TORCH_GET, "/k")
        client.read(8 + size)

    return work


def _torch_queue(rig: Rig, count: int) -> Work:
    client = TorchClient(rig)

    def work() -> None:
        for _ in range(count):
            client.send(TORCH_PUSH, "/queue", "v")
        for _ in range(count):
            client.send(TORCH_POP, "/queue")
            client.read(17)

    return work


def _torch_queue_waiters(rig: Rig, count: int) -> Work:
    waiters, client = _fill_torch_clients(rig, count, "/queue"), TorchClient(rig)

    def work() -> None:
        for waiter in waiters:
            client.send(TORCH_PUSH, "/queue", "v")
            waiter.read(1)

    return work


def _torch_disconnect(rig: Rig, count: int) -> Work:
    clients = _fill_torch_clients(rig, count)

    def work() -> None:
        for client in clients:
            client.close()
        TorchClient(rig)

    return work


def _torch_visits(rig: Rig) -> None:
    for _ in range(TIMES):
        client = TorchClient(rig)
        client.send(TORCH_ADD, "/n", 1)
        client.read(8)
        client.close()


def _python_value(rig: Rig, size: int) -> Work:
    client, value = rig.python_client(), bytes(size)

    def work() -> None:
        client.set("k", value)
        client.get("k")

    return work


def _python_keys(rig: Rig, count: int) -> Work:
    client, pairs = rig.python_client(), dict.fromkeys(names(count), "v")

    def work() -> None:
        client.multi_set(pairs)
        client.multi_get(client.list())
        client.delete(pairs)

    return work


def _python_calls(rig: Rig, count: int) -> Work:
    client = rig.python_client()
    return lambda: [client.add("n") for _ in range(count)]


def _command_set(rig: Rig, size: int) -> Work:
    return lambda: rig.run("set", "k", "-", stdin=bytes(size))


def _command_with_keys(command: str) -> Prepare:
    def prepare(rig: Rig, count: int) -> Work:
        _fill_keys(rig, count)
        return lambda: rig.run(command, *names(count))

    return prepare


def _store_cases() -> Iterator[Case]:
    keys, few = "keys in the request", 10_000
    small = "small set, get, compare-and-set, add and delete"
    yield from _rows(small, _write_and_read, [KEYS, JOBS, SESSIONS, WAITS], [])
    yield Case("set", keys, few, 10, _set_keys)
    yield Case("set", VALUE.name, VALUE.size, 10, _set_value)
    yield Case("set", "waits that it ends, for one key", WAITS.size, 10, _wake_waits("k"))
    yield Case("set", "waits that it ends, for a key each", WAITS.size, 10, _wake_waits(""))
    yield Case("get", keys, few, 10, _with_keys("Get"))
    yield Case("get", "keys, which are set one by one", 200, 10, _wait_for_keys)
    yield from _rows("get", _calls("Get", key_list(["k"]), 1), [], [VALUE])
    yield Case("compare-and-set", VALUE.name, VALUE.size, 10, _compare_set)
    yield Case("append", VALUE.name, VALUE.size, 1, _append)
    yield Case("delete", keys, few, 10, _with_keys("Delete"))
    yield from _rows("list, of a rare prefix", _calls("List", field(2, "rare")), [KEYS], [])
    yield from _rows("reset", _calls("Reset", times=1), [], [KEYS, WAITS])
    yield from _rows("reset, of another job", _calls("Reset", field(1, "j")), [JOBS], [])
    yield from _rows("hello", lambda rig: _fill_sessions(rig, TIMES), [SESSIONS, LOST_SESSIONS], [])
    yield Case("end of an attempt", "watchers", 1000, 10, _wake_watchers)
    yield from _rows("status", _calls("Status", times=10), [KEYS, JOBS], [WAITS, MEMBERS])
    yield from _rows("status, of all jobs", _calls("Status", field(2, 1), 10), [], [JOBS])
    yield from _rows("history", _calls("History", times=10), [], [HISTORY])
    page = [JOBS, WAITS, MEMBERS, HISTORY, TORCH_CLIENTS]
    yield from _rows("status page", lambda rig: rig.fetch("/page/data", 10), [KEYS], page)
    yield from _rows("metrics", lambda rig: rig.fetch("/metrics", 10), [KEYS, WAITS], [JOBS])


def _durable_cases() -> Iterator[Case]:
    durable = functools.partial(Case, durable=True)
    yield from _rows("--state: small writes", _write_and_read, [KEYS, SESSIONS], [])
    yield durable("--state: set", "keys in the request", 10_000, 10, _set_keys)
    yield durable("--state: set", VALUE.name, VALUE.size, 10, _set_value)
    yield durable("--state: append", VALUE.name, VALUE.size, 1, _append)
    yield durable("--state: append", "appends of 100 bytes", 2000, 10, _append_often)
    yield durable("--state: add", "replies not acknowledged", 400, 1, _add_without_acknowledging)
    yield from _rows("--state: reset", _calls("Reset", times=1), [], [KEYS, APPENDS])
    loaded = [KEYS, VALUE, APPENDS, JOBS, LOST_SESSIONS]
    yield from _rows("--state: loading", Rig.restart, [], loaded)


def _torch_cases() -> Iterator[Case]:
    keys, few = "keys in the request", 10_000
    yield from _rows("TCPStore: connect and add", _torch_visits, [KEYS, JOBS, TORCH_CLIENTS], [])
    yield Case("TCPStore: disconnect", TORCH_CLIENTS.name, 200, 10, _torch_disconnect)
    yield Case("TCPStore: set and get", VALUE.name, VALUE.size, 10, _torch_value)
    yield Case("TCPStore: multi-set", keys, few, 10, _torch_keys(TORCH_MULTI_SET, 0))
    yield Case("TCPStore: multi-get", keys, few, 10, _torch_keys(TORCH_MULTI_GET, 0, 9))
    yield Case("TCPStore: check", keys, few, 10, _torch_keys(TORCH_CHECK, 1))
    yield Case("TCPStore: wait", keys, few, 10, _torch_keys(TORCH_WAIT, 1))
    yield Case("TCPStore: append", "appends of 100 bytes", 5000, 10, _append_often)
    yield Case("TCPStore: queue", "values in it", 1000, 10, _torch_queue)
    yield Case("TCPStore: queue", "clients that wait for it", 300, 10, _torch_queue_waiters)


def _client_cases() -> Iterator[Case]:
    python = functools.partial(Case, cpu_ms=Rig.client_ms)
    yield python("Python: set and get", VALUE.name, VALUE.size, 10, _python_value)
    yield python("Python: set, list, get and delete", "keys in a call", 10_000, 10, _python_keys)
    yield python("Python: add", "calls", 200, 10, _python_calls)
    command = functools.partial(Case, cpu_ms=Rig.commands_ms)
    yield command("`muster set`", VALUE.name, VALUE.size, 10, _command_set)
    yield from _rows("`muster get`", lambda rig: rig.run("get", "k"), [], [VALUE])
    for name in ("wait", "delete"):
        yield command(f"`muster {name}`", "keys given", 2000, 10, _command_with_keys(name))
    yield from _rows("`muster list`", lambda rig: rig.run("list"), [], [KEYS])
    yield from _rows("`muster status`", lambda rig: rig.run("status"), [], [JOBS, MEMBERS])


CASES = [*_store_cases(), *_durable_cases(), *_torch_cases(), *_client_cases()]
