"""Turns a Python that was started with the workers' command into a fork server.

Only a forked worker gets past serve(). Python then finishes its start-up and runs the script as it
always does, so `__main__`, tracebacks and exit codes need no imitation.
"""

import os
import sys

# start.py looks for this name.
IS_FORK_SERVER = True


def _serve() -> None:
    try:
        modules_at_start = set(sys.modules)
        from _muster_preload import start_up

        start_up.serve(os.path.dirname(__file__), modules_at_start)
    except BaseException as error:
        try:
            os.write(2, f"{type(error).__name__}: {error}\n".encode(errors="replace"))
        finally:
            # Python would report the error and go on to run the script.
            os._exit(1)


if "MUSTER_FORK_SERVER" in os.environ:
    _serve()
    # The worker's own takes this module's place. If it has none, Python expects the ImportError.
    del sys.modules[__name__]
    __import__(__name__)
