"""What one real launcher exchanges with the store does not grow with the size of its job.

tests/launcher/agent/cost_test.cc counts the bytes of all the launchers of a simulated job."""

import re

import pytest

from support.processes import MUSTER


def bytes_sent_to_join(host, store, command, nodes):
    """Starts one node of `nodes`, and returns what it has sent once it names the missing hosts."""
    flags = ["--addr", store.address, "--job", f"of-{nodes}", "--hosts", f"gpu-[00001-{nodes:05}]"]
    name, *rest = command
    node = host.start(MUSTER, name, *flags, *rest, env={"MUSTER_NODE_NAME": "gpu-00001"})
    node.expect(re.escape(f"gpu-[00002-{nodes:05}]"))
    port = store.address.rpartition(":")[2]
    sockets = host.run("ss", "--tcp", "--info", "--numeric", "--no-header", f"dport = :{port}").out
    node.kill()
    return sum(map(int, re.findall(r"bytes_acked:(\d+)", sockets)))


@pytest.mark.slow
@pytest.mark.parametrize("command", [["run", "--no-python", "true"], ["check"]], ids=lambda c: c[0])
def test_a_node_does_not_send_the_name_of_every_other(host, command):
    small, large = (
        bytes_sent_to_join(host, host.serve(), command, nodes) for nodes in (125, 12_500)
    )
    assert 0 < large < 1.5 * small
