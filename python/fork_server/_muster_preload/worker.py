"""Makes a child of the fork server into the process that starting a worker afresh would give."""

from __future__ import annotations

import _thread
import atexit
import contextlib
import gc
import os
import signal
import sys
import time
from typing import Any, NoReturn

from . import launcher
from .hazards import has_children, open_files
from .hidden_modules import HiddenModules
from .learner import Learner
from .process import ShownText
from .records import Record, location_of
from .replay import Replay

# A script that has run for longer has probably done work that should not be repeated.
RERUN_SECONDS = 30


def list_sockets() -> set[str]:
    return {name for name in open_files().values() if name.startswith("socket:")}


def list_streams() -> list[str | None]:
    return list(map(open_files().get, ("0", "1", "2")))


class Worker:
    def __init__(self, request: dict[str, Any], local_rank: int) -> None:
        self.request = request
        self.command = launcher.words_of(request["workers"][local_rank]["command"])
        self.command[0] = getattr(sys, "orig_argv", [sys.executable])[0]
        self.entries = launcher.words_of(request["workers"][local_rank]["environment"])
        self.environment = launcher.variables_of(request["workers"][local_rank]["environment"])
        self.pid = os.getpid()
        self.folder = os.readlink("/proc/self/cwd")
        self.sockets = list_sockets()
        self.streams = list_streams()
        self.started_at = time.monotonic()

    def take_environment(self, servers: dict[str, str], shown: ShownText) -> None:
        path = self.environment.get("PYTHONPATH", "")
        if path != os.environ.get("PYTHONPATH", "") and "MUSTER_WATCH" in self.environment:
            # That is the folder of the watcher's hook.
            sys.path.insert(0, path.partition(":")[0])
        # A shim such as pyenv's may have changed variables, and so may Python and its .pth files.
        given = launcher.variables_of(self.request["server_environment"])
        for name in given.keys() - servers.keys():
            self.environment.pop(name, None)
        self.environment.update((n, value) for n, value in servers.items() if given.get(n) != value)
        os.environ.clear()
        os.environ.update(self.environment)
        shown.show_variables(self.entries)

    def take_arguments(self, shown: ShownText) -> None:
        shown.show_arguments(self.command)
        sys.argv[1:] = self.command[4 if self.command[2] == "-m" else 3 :]
        if hasattr(sys, "orig_argv"):
            sys.orig_argv[:] = self.command

    def take_modules(self, hidden: HiddenModules) -> None:
        hidden.replay = Replay(self.on_old_stream)
        hidden.learner = Learner(self.request, self.command)
        hidden.on_difference = self.on_difference
        atexit.register(hidden.let_go)
        gc.enable()

    def can_run_again(self) -> bool:
        """Returns whether no other process or thread can have seen this one at work."""
        return (
            os.getpid() == self.pid
            and time.monotonic() < self.started_at + RERUN_SECONDS
            and _thread._count() == 0
            and not has_children()
            and list_sockets() <= self.sockets
            and list_streams() == self.streams
        )

    def report_refusal(self, culprit: Record, reason: str, consequence: str) -> None:
        refusal = {"module": culprit.name, "culprit": culprit.name, "reason": reason}
        launcher.report(
            self.request["report_pipe"],
            refusal={**refusal, "file": location_of(culprit.spec)},
            consequence=consequence,
        )

    def on_old_stream(self, culprit: Record, reason: str) -> None:
        """Output that goes to the console in place of a log is no reason to stop the script."""
        self.report_refusal(culprit, reason, "in this attempt it writes to the original stream")

    def on_difference(self, culprit: Record, reason: str) -> NoReturn:
        """Never lets the script go on with a module that would have been imported differently."""
        runs_again = self.can_run_again()
        consequence = "the script is run again from its first line" if runs_again else ""
        self.report_refusal(culprit, reason, consequence)
        if runs_again:
            os.chdir(self.folder)
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            os.execve(sys.executable, self.command, self.environment)
        with contextlib.suppress(OSError):
            os.write(
                2,
                os.fsencode(
                    f"ImportError: muster preloaded `{culprit.name}`, but it {reason}. It is left "
                    "to the workers from now on, so run the job again.\n"
                ),
            )
        # The script might catch an ImportError and go on without the module.
        if _thread.get_native_id() != os.getpid():
            os._exit(1)
        raise SystemExit(1)
