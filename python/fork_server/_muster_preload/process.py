"""Changes to this process for which Python has no function."""

from __future__ import annotations

import ctypes
import os
import signal

PR_SET_PDEATHSIG = 1
prctl = ctypes.CDLL(None).prctl


def die_with_parent() -> None:
    prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL), 0, 0, 0)


class ShownText:
    """The memory from which /proc, and so `ps`, takes this process's arguments and variables."""

    def __init__(self) -> None:
        with open("/proc/self/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
        self.arguments, self.arguments_end, start, self.variables_end = map(int, fields[45:49])
        # Libraries may hold pointers to the variables before this one, so those stay as they are.
        text = ctypes.string_at(start, self.variables_end - start)
        self.variables = start + text.rindex(b"MUSTER_FORK_SERVER=")
        self.fixed = set(os.fsdecode(text[: self.variables - start]).split("\0"))

    @staticmethod
    def write(start: int, end: int, words: list[str]) -> None:
        text = os.fsencode("\0".join(words))[: end - start - 1].ljust(end - start, b"\0")
        ctypes.memmove(start, text, len(text))

    def show_arguments(self, words: list[str]) -> None:
        self.write(self.arguments, self.arguments_end, words)

    def show_variables(self, entries: list[str]) -> None:
        """Call it only once `environ` no longer points to the variables that start.py added."""
        self.write(self.variables, self.variables_end, [e for e in entries if e not in self.fixed])
