import pytest

from support.ssh import SshCluster


@pytest.fixture
def cluster(network, tmp_path):
    """A laptop, to which the test adds hosts with sshd by `cluster.add()`."""
    return SshCluster(network, tmp_path)
