"""Forks an attempt's keeper and workers, ahead of time if there is time.

The server's grandchild forks the workers, and later becomes their keeper by executing muster. Its
own parent exits at once, which makes it a child of the launcher, a subreaper. So each process has
the parent that it would have without a server. Until the server passes the launcher's command on to
them, they all stay in its process group, and are killed with it.
"""

from __future__ import annotations

import _socket
import fcntl
import os
import signal
from typing import Any, NoReturn

from . import launcher
from .process import die_with_parent


def fork_with_link() -> tuple[int, int]:
    """Returns what fork() does, and this process's end of a socket to the other."""
    parents, childs = (
        end.detach() for end in _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    )
    pid = os.fork()
    os.close(childs if pid else parents)
    return pid, parents if pid else childs


def fork_keeper() -> tuple[bool, int]:
    """Returns whether this process is the future keeper, and its link to the other."""
    pid, link = fork_with_link()
    if pid != 0:
        os.waitpid(pid, 0)
    elif os.fork() != 0:
        os._exit(0)
    return pid == 0, link


def fork_workers(count: int, server: int) -> tuple[int, int]:
    """Returns only in a worker, with its local rank and its link to the keeper."""
    links: dict[int, int] = {}
    for local_rank in range(count):
        pid, link = fork_with_link()
        if pid == 0:
            die_with_parent()
            for descriptor in (server, *links.values()):
                os.close(descriptor)
            return local_rank, link
        links[pid] = link
    return become_keeper(server, links)


def become_keeper(server: int, links: dict[int, int]) -> NoReturn:
    """`links` are the sockets to the workers, by their pids."""
    text, descriptors = launcher.receive(server)
    os.setsid()
    drop_pending_signals()
    request = launcher.decode(text)["fork"]
    arguments = launcher.words_of(request["keeper"]["command"])
    for (pid, link), worker in zip(links.items(), request["workers"]):
        first = max(descriptors) + 1
        descriptors[first], descriptors[first + 1] = os.pipe()
        arguments += map(str, (pid, first, first + 1))
        numbers = {1: worker["stdout_fd"], 2: worker["stderr_fd"], request["kill_pipe_fd"]: first}
        launcher.pass_on(link, text, {own: descriptors[ours] for own, ours in numbers.items()})
    # Each worker answers once it has a process group of its own, which the keeper may signal.
    if not all(os.read(link, 1) for link in links.values()):
        os._exit(1)
    arrange(descriptors)
    environment = launcher.variables_of(request["keeper"]["environment"])
    os.execve(request["executable"], arguments, environment)


def await_request(link: int) -> dict[str, Any]:
    """Returns in a worker, once that has its own session and streams."""
    text, descriptors = launcher.receive(link)
    os.setsid()
    drop_pending_signals()
    os.write(link, b"r")
    os.close(link)
    arrange(descriptors)
    request: dict[str, Any] = launcher.decode(text)["fork"]
    return request


def drop_pending_signals() -> None:
    """A signal that was sent to every process while this one waited was not meant for it."""
    while signal.sigtimedwait(signal.sigpending() or [signal.SIGTERM], 0):
        pass


def arrange(descriptors: dict[int, int]) -> None:
    """Moves each descriptor to the number that is its key, which another may have now."""
    free = max(descriptors) + 1
    moved = {n: fcntl.fcntl(each, fcntl.F_DUPFD_CLOEXEC, free) for n, each in descriptors.items()}
    for descriptor in descriptors.values():
        os.close(descriptor)
    for number, descriptor in moved.items():
        os.dup2(descriptor, number)
        os.close(descriptor)


def await_keeper(request: dict[str, Any]) -> None:
    """Returns in a worker once its keeper guards it and has checked its lease."""
    if not os.read(request["kill_pipe_fd"], 1):
        os._exit(1)
