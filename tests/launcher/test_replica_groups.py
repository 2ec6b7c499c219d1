"""Jobs of one node that call each other's workers' stores, as torchft's replica groups do."""

import pytest

from support.access import OTHER_UID
from support.launcher import WAIT_FOR_GO, launch
from support.processes import MUSTER
from support.raw_requests import torch_get, torch_set

SHOW_STORE = 'echo "at $MASTER_ADDR:$MASTER_PORT ."' + WAIT_FOR_GO

# Like torchft, each group makes known where its store is, and all then make a process group on the
# first group's store, under a prefix.
REPLICA = """
import os, pathlib, sys, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
group, first = int(sys.argv[1]), pathlib.Path("first")
if group == 0:
    pathlib.Path("new").write_text(os.environ["MASTER_ADDR"] + " " + os.environ["MASTER_PORT"])
    os.rename("new", first)
while not first.exists():
    time.sleep(0.05)
host, port = first.read_text().split()
store = dist.PrefixStore("torchft/1/0", dist.TCPStore(host, int(port), wait_for_workers=False))
replicas = dist.ProcessGroupGloo(store, group, 2)
total = torch.ones(1)
replicas.allreduce([total]).wait()
print("sum", int(total), ".")
"""


@pytest.mark.parametrize("by_name", [False, True])
def test_workers_get_the_address_given_and_only_allowed_hosts_reach_it(network, users, by_name):
    node, group, stranger = (network.add() for _ in range(3))
    for other in (group, stranger):
        other.add_hosts_entry(node.name, node.address)
    given = node.name if by_name else node.address
    flags = [f"--master_addr={given}", "--master_port=29600", "--allow", group.address]
    address = launch(node, *flags, script=SHOW_STORE).expect(r"at (\S+) \.")[1]
    assert address == f"{given}:29600"
    assert torch_set(node, address, "k", "v")
    assert torch_set(group, address, "k", "w")
    for outsider in (stranger, users.on(node, OTHER_UID)):
        assert torch_get(outsider, address) is None


def test_without_allow_other_hosts_are_refused_and_the_flag_is_named(network):
    node, other = network.add(), network.add()
    launcher = launch(node, "--master-addr", node.address, script=SHOW_STORE)
    assert torch_get(other, launcher.expect(r"at (\S+) \.")[1]) is None
    launcher.expect(rf"a caller from {other.address} was refused.*--allow")


@pytest.mark.parametrize("given", ["10.7.0.9", "gone"])
def test_an_address_that_is_not_this_hosts_is_passed_over_with_a_warning(network, given):
    launcher = launch(network.add(), "--master-addr", given).finish()
    assert "master=127.0.0.1:" in launcher.out
    assert f"warning: `{given}`" in launcher.err


@pytest.mark.slow
def test_replica_groups_make_a_process_group_on_one_groups_store(network, tmp_path):
    nodes = [network.add() for _ in range(2)]
    nodes[1].add_hosts_entry(nodes[0].name, nodes[0].address)
    (tmp_path / "train.py").write_text(REPLICA)
    flags = ["--nnodes=1", "--master_port=29600", "--allow=10.7.0.0/24"]
    launchers = [
        n.start(MUSTER, "run", *flags, f"--master_addr={n.name}", "train.py", i, cwd=tmp_path)
        for i, n in enumerate(nodes)
    ]
    for launcher in launchers:
        assert "sum 2 ." in launcher.finish(timeout=400).out
        assert "warning:" not in launcher.err
