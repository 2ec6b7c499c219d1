"""Times a rendezvous of real processes, one for each node, with muster's client and with torchrun's
c10d backend.

The clock starts once every process has loaded its libraries, and stops when the last has its rank.
"""

import contextlib
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

import servers
from driver import Figures, Program
from servers import HOST, TIMEOUT, TORCH_PROCESSES, Server, require

# What the rendezvous gives a node: its rank, and the number of nodes.
Place = tuple[int, int]


def _measure(server: Server, nodes: int, meet: Callable[[], list[Place]]) -> Figures:
    server.wait_until_idle()
    server.reset_peak_memory()
    resting_mib, cpu_before = server.memory_mib("VmRSS"), server.cpu_ms()
    started = time.perf_counter()
    places = meet()
    wall_ms = (time.perf_counter() - started) * 1000
    require(sorted(places) == [(rank, nodes) for rank in range(nodes)], f"wrong ranks: {places}")
    return {
        "wall_ms": wall_ms,
        "cpu_ms": server.cpu_ms() - cpu_before,
        "added_mib": max(server.memory_mib("VmHWM") - resting_mib, 0),
    }


def with_muster(nodes: int, ranks_each: int) -> Figures:
    with servers.muster() as server, contextlib.ExitStack() as cleanup:
        arguments = ("node", server.port, "bench", nodes, ranks_each)
        programs = [Program(cleanup, *arguments) for _ in range(nodes)]

        def meet() -> list[Place]:
            for program in programs:
                program.send("go")
            answers = [program.receive().split() for program in programs]
            return [(int(rank), int(count)) for rank, count in answers]

        return _measure(server, nodes, meet)


def _run_c10d_node(port: int, nodes: int, pipe: Connection) -> None:
    """Does what torchrun's agent does, up to the end of its rendezvous."""
    from torch.distributed.elastic.rendezvous import (
        RendezvousParameters,
        dynamic_rendezvous,
        registry,
    )

    # To label its log events, PyTorch walks the Python stack several times on every try to join.
    # Here the nodes share a few cores, so that would slow them as it does not slow real nodes.
    dynamic_rendezvous.get_method_name = lambda: "unnamed"
    parameters = RendezvousParameters(
        "c10d", f"{HOST}:{port}", "bench", nodes, nodes, local_addr=HOST, is_host=False
    )
    pipe.send("ready")
    pipe.recv()
    handler = registry.get_rendezvous_handler(parameters)
    place = handler.next_rendezvous()
    pipe.send((place.rank, place.world_size))
    pipe.poll(None)


def with_c10d(nodes: int) -> Figures:
    def answers() -> list[Place]:
        for pipe in pipes:
            require(pipe.poll(TIMEOUT), "a c10d node does not answer")
        return [pipe.recv() for pipe in pipes]

    def meet() -> list[Place]:
        for pipe in pipes:
            pipe.send("go")
        return answers()

    pipes = []
    with servers.tcpstore() as server, contextlib.ExitStack() as cleanup:
        for _ in range(nodes):
            ours, theirs = TORCH_PROCESSES.Pipe()
            node = TORCH_PROCESSES.Process(
                target=_run_c10d_node, args=(server.port, nodes, theirs), daemon=True
            )
            node.start()
            theirs.close()
            cleanup.callback(node.join, TIMEOUT)
            cleanup.callback(node.kill)
            pipes.append(ours)
        answers()
        return _measure(server, nodes, meet)
