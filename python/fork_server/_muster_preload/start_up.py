"""Undoes what was needed to start the fork server, and loads the rest of it under the tracer, so
that a worker finds none of the server's modules in sys.modules."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import atexit
import gc
import os
import sys

from .tracer import Tracer


def serve(folder: str, modules_at_start: set[str]) -> None:
    """Returns only in a forked worker."""
    # Schedulers signal every process of a job.
    _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
    # Collecting garbage would take a fifth of the time of the imports.
    gc.disable()
    given = dict(os.environ)
    native_log = int(given["MUSTER_GETENV_LOG"])
    del os.environ["MUSTER_FORK_SERVER"], os.environ["MUSTER_GETENV_LOG"]
    os.putenv("MUSTER_GETENV_LOG", str(native_log))
    for name, rest in (
        ("PYTHONPATH", given["PYTHONPATH"][len(folder) + 1 :]),
        ("LD_PRELOAD", given["LD_PRELOAD"].rpartition(":")[0]),
    ):
        del os.environ[name]
        os.environ.update({name: rest} if rest else {})

    for name in sys.modules.keys() - modules_at_start:
        if not name.startswith(__package__ or ""):
            del sys.modules[name]
    sys.modules["atexit"] = atexit
    tracer = Tracer(folder, native_log)
    tracer.records.get("atexit").spec = atexit.__spec__
    # The launcher removes the folder once the server has been loaded.
    sys.path.remove(folder)
    environment = dict(os.environ)
    tracer.run("_muster_preload.server", lambda: None)
    tracer.records.stamps.clear()
    sys.modules["_muster_preload.server"].serve(folder, tracer, modules_at_start, environment)
