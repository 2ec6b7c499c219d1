"""Fixtures for the tests of `muster run`."""

import pytest

from support.launcher import WAIT_FOR_GO, launch


@pytest.fixture
def launch_waiting(tmp_path):
    """Starts a launcher whose workers wait for the files `go` or `failRANK`."""
    return lambda host, *flags, **more: launch(
        host, *flags, script=WAIT_FOR_GO, cwd=tmp_path, **more
    )
