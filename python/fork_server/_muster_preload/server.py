"""The fork server's main loop, which carries out the launcher's commands one at a time."""

from __future__ import annotations

import contextlib
import os
import random  # noqa: F401, for Randomness to wrap.
import select
import signal
import sys
import tempfile  # noqa: F401, likewise.

from . import keeper, launcher
from .hazards import count_threads
from .hidden_modules import HiddenModules, compile_hook
from .importer import Importer
from .process import ShownText
from .tracer import Tracer
from .worker import Worker

# The next attempt's processes are forked this long after the last command, so that they do not
# compete with the start of the present one.
PAUSE_BEFORE_FORKING_SECONDS = 1.0


class Server:
    def __init__(self, folder: str, tracer: Tracer, modules_at_start: set[str]) -> None:
        if count_threads() > 1:
            raise RuntimeError("Python's own start-up has started a thread")
        self.tracer = tracer
        self.modules_at_start = modules_at_start
        self.importer = Importer(tracer)
        self.hook_code = compile_hook(folder)
        self.hidden = HiddenModules(tracer, modules_at_start, self.hook_code)
        self.shown = ShownText()
        self.descriptors = [launcher.SOCKET_FD, launcher.KILL_PIPE_FD, tracer.variables.native_log]
        self.descriptors += tracer.outputs.values()
        for descriptor in self.descriptors:
            os.set_inheritable(descriptor, False)
        # The socket to the next attempt's keeper, if that has been forked.
        self.next_keeper: int | None = None

    def show_as(self, role: str) -> None:
        """Otherwise `ps` and `pkill` would take this process for a worker."""
        self.shown.show_arguments([os.path.basename(sys.executable), role])

    def serve(self) -> tuple[int, int]:
        """Returns only in a future keeper, with its number of workers and its socket."""
        self.show_as("(fork server)")
        launcher.send(started=True)
        poller = select.poll()
        poller.register(launcher.SOCKET_FD, select.POLLIN)
        workers_ahead = 0
        while True:
            if workers_ahead and not poller.poll(PAUSE_BEFORE_FORKING_SECONDS * 1000):
                is_keeper, self.next_keeper = keeper.fork_keeper()
                if is_keeper:
                    return workers_ahead, self.next_keeper
            text, descriptors = launcher.receive(launcher.SOCKET_FD)
            command = launcher.decode(text)
            workers_ahead = command.get("workers_ahead", 0)
            if "import" in command:
                self.drop_next_keeper()
                self.importer.import_all(command["import"])
                self.hidden = HiddenModules(self.tracer, self.modules_at_start, self.hook_code)
                launcher.send(imported_all=True)
                continue
            if changed := self.tracer.records.find_changed_file():
                launcher.send(changed_file=changed)
            elif not self.pass_on(text, descriptors):
                is_keeper, self.next_keeper = keeper.fork_keeper()
                if is_keeper:
                    self.descriptors += descriptors.values()
                    return len(command["fork"]["workers"]), self.next_keeper
                self.pass_on(text, descriptors)
            for descriptor in descriptors.values():
                os.close(descriptor)

    def pass_on(self, text: bytes, descriptors: dict[int, int]) -> bool:
        """Returns whether there was a keeper to take the command."""
        was_sent = False
        with contextlib.suppress(OSError):
            if self.next_keeper is not None:
                launcher.pass_on(self.next_keeper, text, descriptors)
                was_sent = True
        self.drop_next_keeper()
        return was_sent

    def drop_next_keeper(self) -> None:
        if self.next_keeper is not None:
            os.close(self.next_keeper)
            self.next_keeper = None


def serve(
    folder: str, tracer: Tracer, modules_at_start: set[str], environment: dict[str, str]
) -> None:
    """Returns only in a forked worker. `environment` is as Python's start-up has left it."""
    server = Server(folder, tracer, modules_at_start)
    count, link = server.serve()
    # The log's descriptor is about to be closed, and its number to be used again.
    os.unsetenv("MUSTER_GETENV_LOG")
    for descriptor in server.descriptors:
        os.close(descriptor)
    server.show_as("(next attempt)")
    local_rank, link = keeper.fork_workers(count, link)

    tracer.randomness.reset_library()
    if threading := sys.modules.get("threading"):
        threading.main_thread()._native_id = os.getpid()
    server.hidden.hide()
    if not select.select([link], [], [], 0)[0]:
        server.hidden.rehearse()

    request = keeper.await_request(link)
    worker = Worker(request, local_rank)
    worker.take_environment(environment, server.shown)
    worker.take_arguments(server.shown)
    worker.take_modules(server.hidden)
    keeper.await_keeper(request)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
