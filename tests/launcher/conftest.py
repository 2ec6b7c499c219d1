"""Fixtures for the tests of `muster run`."""

import functools

import pytest

from support.launcher import launch_waiting_in
from support.processes import with_hostname


@pytest.fixture
def launch_waiting(tmp_path):
    """Starts a launcher whose workers wait for the files `go` or `failRANK`."""
    return functools.partial(launch_waiting_in, tmp_path)


@pytest.fixture
def on(privileged, user):
    """Returns `user` on a host of the given name."""
    return functools.partial(with_hostname, user)
