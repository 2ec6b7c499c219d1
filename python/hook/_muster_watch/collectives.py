"""Watches PyTorch's collectives. It does nothing until the process makes a process group.

From then on a thread answers the launcher's requests. A request is one byte, and an answer is one
line of JSON, a HookMessage of watch/report.proto. On any surprise the hook says why and stops.
"""

from __future__ import annotations

import _socket
import _thread
import atexit
import contextlib
import os
import signal
import sys
from collections.abc import Callable
from typing import Any

from . import launcher, store_address
from .counters import Counters
from .init_calls import InitCalls
from .state import describe_state

# The hook calls private native functions, and a crash in one could not be caught. So it runs only
# from the oldest to the newest release that has been tested. docs/testing.md lists the releases.
OLDEST, NEWEST = (2, 3), (2, 16)
# From this release on, the flight recorder is on by default.
RECORDS_BY_DEFAULT = (2, 13)
POLL = b"p"
EXIT_SECONDS = 5.0


class Link:
    def __init__(self) -> None:
        self.socket = launcher.connect()
        self.is_open = True
        # Held while PyTorch is being read.
        self.lock = _thread.allocate_lock()
        # Held for as long as the thread runs.
        self.serving = _thread.allocate_lock()
        self.send({"rank": launcher.RANK})

    def send(self, message: dict[str, Any]) -> None:
        launcher.send(self.socket, message)

    def answer(self, make_message: Callable[[], dict[str, Any]], is_last: bool = False) -> None:
        if not self.lock.acquire(timeout=launcher.SEND_SECONDS):
            return
        try:
            if self.is_open:
                self.is_open = not is_last
                self.send(make_message())
        except Exception as error:
            self.is_open = False
            with contextlib.suppress(OSError):
                self.send({"stepped_back": f"{type(error).__name__}: {error}"})
        finally:
            self.lock.release()

    def serve(self, counters: Counters) -> None:
        # The script's signals must go to its own threads.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        with contextlib.suppress(OSError):
            while self.is_open and (request := self.receive()):
                if request == POLL:
                    self.answer(lambda: {"sample": counters.sample()})
                else:
                    self.answer(lambda: {"state": describe_state(counters)})
        self.serving.release()

    def receive(self) -> bytes:
        while True:
            with contextlib.suppress(_socket.timeout):
                return self.socket.recv(1)

    def stop_serving(self) -> None:
        """Ends the thread. One that runs on while Python shuts down can abort the process."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(_socket.SHUT_RD)
        self.serving.acquire(timeout=EXIT_SECONDS)


class Hook:
    def __init__(self, c10d: Any, start_thread: Callable[..., int]) -> None:
        self.c10d = c10d
        self.start_thread = start_thread
        self.torch_version = str(sys.modules["torch.version"].__version__)
        self.release = tuple(map(int, self.torch_version.split(".")[:2]))
        self.link: Link | None = None
        self.counters: Counters | None = None
        self.has_tried = False

    def on_group_named(self, name: str, ranks: list[int], caller: str) -> None:
        if not self.has_tried:
            self.has_tried = True
            self.start()
        if self.counters is not None:
            self.counters.note_group(name, ranks, caller)

    def start(self) -> None:
        link = self.link = Link()
        if not OLDEST <= self.release <= NEWEST:
            reason = f"it does not know torch {self.torch_version}"
            return link.answer(lambda: {"stepped_back": reason}, is_last=True)
        sizes = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
        size = next(filter(None, map(os.environ.get, sizes)), None)
        if size is None and (2, 6) <= self.release < RECORDS_BY_DEFAULT:
            os.environ[sizes[0] if self.release >= (2, 8) else sizes[1]] = "2000"
        self.counters = Counters(
            self.c10d, self.release, launcher.RANK, launcher.WORLD_SIZE, recorder_is_on=size != "0"
        )
        link.serving.acquire()
        self.start_thread(link.serve, (self.counters,))
        return None

    def on_exit(self) -> None:
        """Reports one last time. PyTorch is not read again, since that would abort the exit."""
        link, counters = self.link, self.counters
        if link is not None and counters is not None:
            link.stop_serving()
            link.answer(lambda: {"state": describe_state(counters, exiting=True)}, is_last=True)

    def after_fork(self) -> None:
        if self.link is not None:
            self.link.socket.close()
        self.link = self.counters = None
        self.has_tried = False


def install(c10d: Any, start_thread: Callable[..., int]) -> None:
    """Wraps the function that names each new group, which is called before anything can block, and
    the one that sets the default group. Neither is running when PyTorch raises an error, so no
    traceback gains a frame."""
    hook, init_calls = Hook(c10d, start_thread), InitCalls()
    name_group = c10d._process_group_name
    set_default_group: Any = getattr(c10d, "_update_default_pg", None)

    def name_and_note_group(ranks: list[int], *arguments: Any, **options: Any) -> Any:
        name = name_group(ranks, *arguments, **options)
        caller = sys._getframe(1).f_code.co_name
        try:
            hook.on_group_named(name, ranks, caller)
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
            if hook.link is not None:
                hook.link.answer(lambda: {"stepped_back": reason}, is_last=True)
        if caller == "init_process_group":
            # PyTorch itself says what is wrong with a call that cannot be read.
            with contextlib.suppress(Exception):
                init_calls.on_call(sys._getframe(1))
        return name

    def set_and_note_default_group(group: Any) -> None:
        set_default_group(group)
        with contextlib.suppress(OSError):
            init_calls.on_default_group_changed(exists=group is not None)

    c10d._process_group_name = name_and_note_group
    if set_default_group is not None:
        c10d._update_default_pg = set_and_note_default_group
    atexit.register(hook.on_exit)
    os.register_at_fork(after_in_child=hook.after_fork)
    os.register_at_fork(after_in_child=init_calls.after_fork)
    store_address.install(sys.modules["torch.distributed.rendezvous"])
