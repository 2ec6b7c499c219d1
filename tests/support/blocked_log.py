"""A log that nobody reads until the test does."""

import contextlib
import os

from support.processes import Host


class BlockedLog:
    """A full pipe. The processes of `host` have it as their stderr, or as what `redirect` says."""

    def __init__(self, cleanup, path, redirect='2>"$0"'):
        os.mkfifo(path)
        self._fd = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        cleanup.callback(os.close, self._fd)
        with contextlib.suppress(BlockingIOError):
            while True:
                os.write(self._fd, b"\n" * 4096)
        self.host = Host(cleanup, ["sh", "-c", f'exec "$@" {redirect}', path])
        self._text = ""

    def read(self):
        """Takes what is in the pipe, and returns all the lines that processes have written."""
        with contextlib.suppress(BlockingIOError):
            while True:
                self._text += os.read(self._fd, 1 << 20).decode()
        return self._text.lstrip("\n")
