"""Each named job gets its own port for PyTorch's TCPStore protocol, and keeps it."""

import re

import pytest

from support import tcpstore as op
from support.fake_clock import FakeClock
from support.processes import MUSTER
from support.raw_requests import torch_address


@pytest.mark.unsanitized
def test_a_port_goes_to_another_job_only_after_a_reset(network, tmp_path):
    node = network.add()
    clock = FakeClock(tmp_path)
    user = node.using(MUSTER_ADDR="127.0.0.1")
    store = node.start(MUSTER, "serve", "--job-ports=30000", env=clock.env)
    first = torch_address(user, "--job=first")
    clock.set_offset("+2h")
    assert "`muster reset`" in user.run(MUSTER, "env", "--job=second", code=6).err
    store.expect("job `first` has left its own unused for longest")
    user.run(MUSTER, "reset", "--job=first")
    assert torch_address(user, "--job=second") == first


def test_a_job_gets_its_port_again_from_a_store_that_lost_its_state(network):
    user = network.add().using(MUSTER_ADDR="127.0.0.1")
    store = user.serve(port=29400)
    first = torch_address(user, "--job=first")
    store.kill()
    user.serve(port=29400)
    assert torch_address(user, "--job=second") != first
    assert torch_address(user, "--job=first") == first


def test_by_default_jobs_past_the_range_get_other_ports(network):
    user = network.add().using(MUSTER_ADDR="127.0.0.1")
    user.serve(port=29400)
    script = (
        "for i in $(seq 101); do muster env --job $i | grep MASTER_PORT; done | sort -u | wc -l"
    )
    assert user.run("sh", "-c", script).out == "101\n"


def test_a_named_job_gets_a_port_and_keys_of_its_own(user, store, connect):
    def port_of(job):
        return int(user.run(MUSTER, "env", "--job", job, "--json").json["variables"]["MASTER_PORT"])

    ports = {job: port_of(job) for job in ("default", "a", "b")}
    assert (ports["default"], len(set(ports.values())), port_of("a")) == (store.port, 3, ports["a"])
    for job, port in ports.items():
        connect(port=port).send(op.SET, "/k", job).sync()
    assert [user.run(MUSTER, "get", "k", "--job", job).out for job in ports] == list(ports)


def test_job_ports_come_from_a_stated_range(network):
    node = network.add()
    node.serve("--job-ports", "4000-4001", port=29400)
    printed = "".join(node.run(MUSTER, "env", "--job", job).out for job in "ab")
    assert sorted(re.findall(r"MASTER_PORT=(\d+)", printed)) == ["4000", "4001"]
    assert "no port for job `c`" in node.run(MUSTER, "env", "--job", "c", code=6).err
