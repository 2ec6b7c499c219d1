"""Finds what an import has done to the process that a fork would lose, or that the forked workers
would share. Each function returns words that follow the module's name, or None."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

GPU_DEVICES = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/dxg")
# Workers can share a descriptor of these.
STATELESS_FILES = ("/dev/null", "/dev/urandom", "/dev/random")
TOUCHES_GPU = "touches CUDA or a GPU while it is imported"
# A thread stays in /proc for a moment after it has been joined.
THREAD_EXIT_SECONDS = 0.1


def count_threads() -> int:
    return len(os.listdir("/proc/self/task"))


def open_files() -> dict[str, str]:
    files = {}
    for descriptor in os.listdir("/proc/self/fd"):
        try:
            files[descriptor] = os.readlink("/proc/self/fd/" + descriptor)
        except OSError:
            # That was the descriptor of the listing itself.
            continue
    return files


def mappings() -> list[tuple[str, str]]:
    """Returns the permissions and the name of each part of this process's memory."""
    with open("/proc/self/maps", "rb") as file:
        rows = [line.split(None, 5) for line in os.fsdecode(file.read()).splitlines()]
    return [(row[1], row[5] if len(row) > 5 else "") for row in rows]


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def has_started_cuda() -> bool:
    ctypes = sys.modules["ctypes"]
    drivers = {name for _, name in mappings() if "/libcuda.so" in name}
    # The driver answers this call only after cuInit().
    count = ctypes.byref(ctypes.c_int())
    return any(ctypes.CDLL(name, os.RTLD_NOLOAD).cuDeviceGetCount(count) == 0 for name in drivers)


def has_more_threads_than(count: int) -> bool:
    """Does not count the threads of a library, such as OpenBLAS, that ends them for each fork and
    starts them again when it needs them."""
    if count_threads() <= count:
        return False
    child = os.fork()
    if child == 0:
        os._exit(0)
    os.waitpid(child, 0)
    deadline = time.monotonic() + THREAD_EXIT_SECONDS
    while count_threads() > count and time.monotonic() < deadline:
        time.sleep(0.001)
    return count_threads() > count


class Resources:
    """The threads and files at one moment. They are cheap enough to compare for each package."""

    def __init__(self) -> None:
        self.threads = count_threads()
        self.files = open_files()

    def find_new(self) -> str | None:
        files = [name for _, name in open_files().items() - self.files.items()]
        files = [name for name in files if name not in STATELESS_FILES]
        has_thread = has_more_threads_than(self.threads)
        if not files and not has_thread:
            return None
        if any(name.startswith(GPU_DEVICES) for name in files) or has_started_cuda():
            return TOUCHES_GPU
        return "starts a thread while it is imported" if has_thread else f"keeps {files[0]} open"


def read_settings() -> dict[str, Any]:
    """Returns what a script could set before the import, and that the import would then change or
    respect. A fork would reverse the order of the two. The keys say what was done."""
    logging = sys.modules.get("logging")
    return {
        "sets a signal handler": [_signal.getsignal(number) for number in range(1, _signal.NSIG)],
        "sets a timer": _signal.getitimer(_signal.ITIMER_REAL),
        "sets up the root logger": (
            (logging.root.level, list(logging.root.handlers)) if logging else (30, [])
        ),
        "replaces sys.stdout or sys.stderr": (sys.stdout, sys.stderr),
        "changes the working directory": os.stat(".").st_ino,
        "maps shared memory": [each for each in mappings() if each[0][1::2] == "ws"],
        "leaves a process running": has_children(),
    }


class ProcessState:
    """Everything that is compared for each module that the launcher names."""

    def __init__(self) -> None:
        self.resources = Resources()
        self.settings = read_settings()

    def find_change(self) -> str | None:
        if has_started_cuda():
            return TOUCHES_GPU
        settings = read_settings()
        changes = (what for what, value in settings.items() if value != self.settings[what])
        change = next(changes, None)
        return self.resources.find_new() or (change and change + " while it is imported")
