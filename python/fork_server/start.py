"""The first step of a fork server: `python start.py FOLDER LIBRARY WORKER_COMMAND...`.

It replaces itself with the workers' own command, whose start-up sitecustomize.py then takes over. A
Python that would skip that file would run the training script instead, so that is ruled out first.
"""

import os
import sys

# Each worker shows its own variables in /proc by writing them over this many bytes.
ROOM_FOR_VARIABLES = 16384


def main() -> None:
    folder, library, *command = sys.argv[1:]
    if sys.version_info < (3, 8) or sys.implementation.name != "cpython":
        sys.exit("it needs CPython 3.8 or later")
    if not hasattr(sys.modules.get("sitecustomize"), "IS_FORK_SERVER"):
        sys.exit("this Python ignores PYTHONPATH or sitecustomize")
    typed = getattr(sys, "orig_argv", [sys.executable, *sys.argv])
    if typed[1:] != sys.argv or not os.environ["PYTHONPATH"].startswith(folder):
        sys.exit("something adds options to this Python, or changes its PYTHONPATH")
    # This Python has changed os.environ as it started, and the next one must do so for itself.
    with open("/proc/self/environ", "rb") as file:
        entries = os.fsdecode(file.read()).split("\0")
    variables = dict(entry.partition("=")[::2] for entry in entries if entry.find("=") > 0)
    path, libraries = variables.pop("PYTHONPATH"), variables.pop("LD_PRELOAD", None)
    names_read = os.open(folder + "/names-read", os.O_RDWR | os.O_CREAT | os.O_APPEND)
    os.set_inheritable(names_read, True)
    # These come last, since they are what a worker writes over.
    variables["MUSTER_FORK_SERVER"] = folder.ljust(ROOM_FOR_VARIABLES)
    variables["MUSTER_GETENV_LOG"] = str(names_read)
    variables["PYTHONPATH"] = path
    variables["LD_PRELOAD"] = library if libraries is None else libraries + ":" + library
    os.execve(sys.executable, [typed[0], *command[1:]], variables)


main()
