import contextlib
import os
import signal

import pytest

from support.gpu_doubles import Nccl
from support.network import Network, namespaces_work
from support.processes import DurableStore, Host, reserve_port
from support.raw_requests import Users

# A shell's background job has this signal ignored, which every process here would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the slow tests")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
        report.longrepr = f"only GPU tests may skip in CI: {report.longrepr}"
    return report


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def host(cleanup):
    """This machine, with no store named."""
    return Host(cleanup)


@pytest.fixture
def online_host(host):
    """This machine, with the settings that let pip reach its index."""
    wanted = ("PIP_", "SSL_", "REQUESTS_", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
    return host.using(**{k: v for k, v in os.environ.items() if k.upper().startswith(wanted)})


@pytest.fixture
def store(host):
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
    return DurableStore(host, port, tmp_path / "state")


@pytest.fixture
def port(cleanup):
    return reserve_port(cleanup)


@pytest.fixture(scope="session")
def privileged():
    if os.geteuid() != 0 or not namespaces_work():
        pytest.skip("needs root, to make namespaces and to change user")


@pytest.fixture
def network(privileged, cleanup, tmp_path):
    return Network(cleanup, tmp_path)


@pytest.fixture
def users(privileged, cleanup):
    return Users(cleanup)


@pytest.fixture(params=["double", "real"])
def nccl(request, tmp_path):
    """Runs the test on the test double of NCCL, and again on the real NCCL 2.14.3."""
    return Nccl(request.param == "real", tmp_path)
