"""The fixtures that all Python tests may use, and the options `--full` and `--preload`.

Most tests start with `host` (this machine), `store` (a running `muster serve`), `user` (this
machine, pointed at that store) or `network` (several hosts).
"""

import contextlib
import os
import signal

import pytest

from support.etcd import Etcd
from support.gpu_doubles import Nccl
from support.network import Network, namespaces_work
from support.preloading import PRELOAD_VARIABLE
from support.processes import DurableStore, Host, reserve_port
from support.slurm import SlurmCluster
from support.training import start_ranks, weights
from support.users import Users

# A shell starts a background job with SIGINT ignored. Every process of the tests would inherit
# that, and the tests of Ctrl-C would hang.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the slow tests")
    parser.addoption("--preload", action="store_true", help="fork the workers of Python scripts")


def pytest_configure(config):
    if config.getoption("--preload"):
        os.environ[PRELOAD_VARIABLE] = "1"


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI, a skipped test fails unless it needs a GPU, so that a missing tool is noticed."""
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
        report.longrepr = f"only GPU tests may skip in CI: {report.longrepr}"
    return report


@pytest.fixture
def cleanup():
    """An ExitStack that is closed when the test ends."""
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def host(cleanup):
    """This machine, with MUSTER_ADDR unset."""
    return Host(cleanup)


@pytest.fixture
def online_host(host):
    """This machine, with the settings that let pip reach its index."""
    wanted = ("PIP_", "SSL_", "REQUESTS_", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
    return host.using(**{k: v for k, v in os.environ.items() if k.upper().startswith(wanted)})


@pytest.fixture
def store(host):
    """A running `muster serve` on a free loopback port."""
    process = host.serve()
    yield process
    # Whatever the test did to it, the store must still stop cleanly.
    if process.running:
        process.signal(15)
    process.finish(0)


@pytest.fixture
def user(host, store):
    """This machine, with MUSTER_ADDR set to a store."""
    return host.using(MUSTER_ADDR=store.address)


@pytest.fixture
def durable(host, port, tmp_path):
    """A store with --state that the test can start, crash and start again."""
    return DurableStore(host, port, tmp_path / "state")


@pytest.fixture
def etcd(host, tmp_path):
    """A running etcd of one member, on loopback."""
    return Etcd([host], tmp_path).start()


@pytest.fixture
def port(cleanup):
    """A loopback port on which nothing listens yet."""
    return reserve_port(cleanup)


@pytest.fixture(scope="session")
def privileged():
    """Skips the test unless it can make namespaces and change user."""
    if os.geteuid() != 0 or not namespaces_work():
        pytest.skip("needs root, to make namespaces and to change user")


@pytest.fixture
def network(privileged, cleanup, tmp_path):
    """An isolated network, to which the test adds hosts with `network.add()`."""
    return Network(cleanup, tmp_path)


@pytest.fixture
def users(privileged, cleanup):
    """Lets the test act as other Unix users, with `users.on(host, uid)`."""
    return Users(cleanup)


@pytest.fixture(params=["double", "real"])
def nccl(request, tmp_path):
    """Runs the test on the test double of NCCL, and again on the real NCCL 2.14.3."""
    return Nccl(request.param == "real", tmp_path)


@pytest.fixture
def host_ignoring_sigchld(cleanup):
    """This machine, where every command starts with SIGCHLD ignored."""
    return Host(cleanup, ["env", "--ignore-signal=CHLD"])


@pytest.fixture
def host_with_umask_022(cleanup):
    """This machine, under the usual umask."""
    return Host(cleanup, ["sh", "-c", 'umask 022; exec "$@"', "sh"])


@pytest.fixture
def slurm(network, tmp_path):
    """A running Slurm cluster with the nodes gpu-08, gpu-09 and gpu-10."""
    return SlurmCluster(network, tmp_path)


@pytest.fixture(scope="session")
def stock_weights():
    """The digest of the weights that train.py reaches on PyTorch's own TCPStore."""
    with contextlib.ExitStack() as cleanup:
        port = reserve_port(cleanup)
        return weights(start_ranks(Host(cleanup), MASTER_ADDR="127.0.0.1", MASTER_PORT=port))
