"""Fixtures for the tests of PyTorch's TCPStore protocol."""

import pytest

from support.tcpstore import RawTorchClient


@pytest.fixture
def connect(store, cleanup):
    """A function that opens a connection to the store, which is closed when the test ends."""

    def open_client(pid=1, port=store.port, **options):
        caller = RawTorchClient(port, pid, **options)
        cleanup.callback(caller.socket.close)
        return caller

    return open_client
