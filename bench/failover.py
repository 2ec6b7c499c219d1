"""Measures stores that keep their state in an etcd of three members: how soon a standby takes over,
and how many writes a second they commit beside that etcd's own."""

import contextlib
import json
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Iterator

import servers
from driver import Figures, drive
from servers import HOST, MUSTER, TIMEOUT, Server, require
from workloads import ETCD, RANKS_PER_NODE, Samples, Sizes
from workloads import MUSTER as MUSTER_SIDE

LOSSES = {
    "the store is killed": signal.SIGKILL,
    "its host goes silent": signal.SIGSTOP,
    "a clean stop": signal.SIGTERM,
}
ON_ETCD = "muster on etcd"


def failing_over(sizes: Sizes) -> str:
    return f"Failing over with {sizes.huge:,} ranks"


def writing(writers: int) -> str:
    return f"Writes of {writers} client{'s' if writers > 1 else ''}"


def url_of(members: list[Server]) -> str:
    return f"etcd://{','.join(f'{HOST}:{member.port}' for member in members)}/muster"


@contextlib.contextmanager
def counter(address: str) -> Iterator[Callable[[], object]]:
    """Starts a real client. Yields a function that adds 1 to a key, and returns the sum."""
    command = [MUSTER.with_name("scripted_client")]
    env = os.environ | {"MUSTER_ADDR": address, "MUSTER_JOB": "probe"}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=env, bufsize=0) as client:

        def add() -> object:
            assert client.stdin is not None
            assert client.stdout is not None
            client.stdin.write(b'{"call": "add", "key": "n", "delta": 1}\n')
            require(bool(select.select([client.stdout], [], [], TIMEOUT)[0]), "no store answers")
            return json.loads(client.stdout.readline()).get("result")

        try:
            yield add
        finally:
            client.kill()


def fail_over(ranks: int, loss: signal.Signals) -> Figures:
    with contextlib.ExitStack() as stack:
        url = url_of(stack.enter_context(servers.etcd_cluster()))
        active, standby = (stack.enter_context(servers.muster(url)) for _ in range(2))
        address = f"{HOST}:{active.port},{HOST}:{standby.port}"
        nodes = ranks // RANKS_PER_NODE
        stack.enter_context(drive(active, MUSTER_SIDE.recipe, nodes, RANKS_PER_NODE)).run("start")
        add = stack.enter_context(counter(address))
        require(add() == 1, "the first sum is wrong")
        began = time.monotonic()
        os.kill(active.pid, loss)
        if loss == signal.SIGTERM:
            servers.await_closed(active)
        require(add() == 2, "the sum after the failover is wrong")
        wall_ms = (time.monotonic() - began) * 1000
        command = [str(MUSTER), "status", "--json", "--job=bench", f"--addr={address}"]
        status = json.loads(subprocess.check_output(command, timeout=TIMEOUT))
        require(status["replication"]["active"].endswith(f":{standby.port}"), "nothing failed over")
        attempt = status["jobs"][0]["attempt"]
        require(attempt["world_size"] == ranks and not attempt["lost"], "ranks were lost")
        return {"wall_ms": wall_ms}


def write(recipe: str, server: Server, writers: int, count: int) -> Figures:
    with drive(server, recipe, writers) as driver:
        driver.run("connect")
        driver.run("request")
        wall_ms = driver.run(f"write {count}")["wall_ms"]
    return {"wall_ms": wall_ms, "writes_per_s": writers * count / wall_ms * 1000}


def failover(sizes: Sizes) -> Samples:
    """From the loss of the active store to a client's next acknowledged write."""
    for side, loss in LOSSES.items():
        yield failing_over(sizes), side, fail_over(sizes.huge, loss)


def replicated(sizes: Sizes) -> Samples:
    """Acknowledged writes to an etcd of three members, through a store and directly."""
    for writers in (sizes.writers, 1):
        with servers.etcd_cluster() as members:
            url = url_of(members)
            with servers.muster(url) as active, servers.muster(url) as standby:
                figures = write(MUSTER_SIDE.recipe, active, writers, sizes.writes_each)
                os.kill(active.pid, signal.SIGTERM)
                servers.await_ready(standby)
                with drive(standby, MUSTER_SIDE.recipe, writers) as driver:
                    driver.run("connect")
                    driver.run(f"read {sizes.writes_each}")
            yield writing(writers), ON_ETCD, figures
        with servers.etcd_cluster() as members:
            figures = write(ETCD.recipe, members[0], writers, sizes.writes_each)
            yield writing(writers), ETCD.name, figures
