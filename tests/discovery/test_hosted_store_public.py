"""Nodes whose addresses are outside the private ranges meet at a store that one of them hosts."""

import time

import pytest

from support.access import OTHER_UID, OWNER_UID
from support.launcher import launch, ranks

BOTH = [["0/2"], ["1/2"]]


def add_public(network, family, netmask=True):
    """Adds a node whose only address is public. Without `netmask`, a route gives its subnet."""
    node = network.add()
    node.ip("-4", "address", "flush", "dev", "eth0")
    prefix, bits, width = ("2001:db8::", 64, 128) if family == "v6" else ("203.0.113.", 24, 32)
    node.address = f"{prefix}{network.count}"
    node.add_address(f"{node.address}/{bits if netmask else width}")
    if not netmask:
        node.ip("route", "add", f"{prefix}0/{bits}", "dev", "eth0")
    return node


def static(address, rank):
    return ["--nnodes=2", "--master-addr", address, "--master-port=29400", "--node-rank", rank]


@pytest.mark.parametrize("family", ["v4", "v6"])
@pytest.mark.parametrize("way", ["address", "route", "name", "file"])
def test_nodes_on_one_public_link_meet_without_a_shared_token(network, users, family, way):
    nodes = [add_public(network, family, netmask=way != "route") for _ in range(2)]
    # On its own host the name resolves to 127.0.1.1.
    nodes[1].add_hosts_entry(nodes[0].name, nodes[0].address)

    def flags(rank):
        if way == "file":
            return ["--nnodes=2", f"--addr=file://{users.common}/job", "--node-rank", rank]
        return static(nodes[0].name if way == "name" else nodes[0].address, rank)

    launchers = [launch(users.on(n, OWNER_UID), *flags(r)) for r, n in enumerate(nodes)]
    assert ranks(launchers) == BOTH


@pytest.mark.parametrize("by_name", [False, True])
def test_a_public_link_stays_shut_if_the_job_may_be_on_a_private_one(network, users, by_name):
    head, neighbour = network.add(), network.add()
    head.connect(neighbour, ("eth1", "203.0.113.1/24"), ("eth1", "203.0.113.2/24"))
    where = head.name if by_name else head.address
    launch(users.on(head, OWNER_UID), *static(where, 0))
    error = launch(users.on(neighbour, OTHER_UID), *static("203.0.113.1", 1)).finish(6).err
    assert "203.0.113.2 is not one" in error


def test_a_public_address_beyond_the_link_is_refused(network, users):
    head, far = add_public(network, "v4"), network.add(subnet="198.51.100")
    for node in (head, far):
        node.ip("route", "add", "default", "dev", "eth0")
    launch(users.on(head, OWNER_UID), *static(head.address, 0))
    error = launch(users.on(far, OTHER_UID), *static(head.address, 1)).finish(6).err
    assert f"--allow {far.address}" in error


def test_the_link_is_admitted_although_the_stores_name_resolves_late(network, users):
    head, other = (add_public(network, "v4") for _ in range(2))
    first = launch(users.on(head, OWNER_UID), *static("master", 0))
    first.expect("1 of 2 nodes")
    for node in (head, other):
        node.add_hosts_entry("master", head.address)
    assert ranks([first, launch(users.on(other, OWNER_UID), *static("master", 1))]) == BOTH


def test_slurm_tasks_with_a_token_find_their_store_at_a_public_address(network):
    nodes = [add_public(network, "v6") for _ in range(2)]
    nodes[0].add_hosts_entry(nodes[1].name, nodes[1].address)
    nodes[1].add_hosts_entry(nodes[0].name, nodes[0].address)
    slurm = {"SLURM_JOB_ID": 7, "SLURM_STEP_NODELIST": "node[1-2]", "MUSTER_TOKEN": "sesame"}
    launchers = [launch(n.using(SLURM_NODEID=r, **slurm)) for r, n in enumerate(nodes)]
    assert ranks(launchers) == BOTH


def test_a_pytorchjobs_pods_are_admitted_outside_the_private_ranges(network, users):
    pods = [network.add("llama-master-0", "203.0.113"), network.add("llama-worker-0", "198.51.100")]
    for pod in pods:
        pod.ip("route", "add", "default", "dev", "eth0")
    pods[1].add_hosts_entry(pods[0].name, pods[0].address)
    job = {"KUBERNETES_SERVICE_HOST": "10.96.0.1", "WORLD_SIZE": 2}
    job |= {"MASTER_ADDR": pods[0].name, "MASTER_PORT": 23456}
    launchers = [launch(users.on(p, OWNER_UID).using(RANK=i, **job)) for i, p in enumerate(pods)]
    launchers[0].expect(f"a caller from {pods[1].address} was refused")
    pods[0].add_hosts_entry(pods[1].name, pods[1].address)
    assert ranks(launchers) == BOTH


@pytest.mark.slow
def test_a_pod_is_admitted_however_late_its_name_resolves(network, users):
    pods = [network.add(f"llama-{i}", subnet="203.0.113") for i in range(2)]
    pods[1].add_hosts_entry("llama-0.llama", pods[0].address)
    head, late = (
        launch(users.on(pod, OWNER_UID).using(JOB_COMPLETION_INDEX=i), "--nnodes=2")
        for i, pod in enumerate(pods)
    )
    head.expect(f"a caller from {pods[1].address} was refused")
    # Name servers remember for 30 s or more that a name did not exist.
    resolves_at = time.monotonic() + 50
    late.until(lambda: time.monotonic() > resolves_at, "the record")
    pods[0].add_hosts_entry("llama-1.llama", pods[1].address)
    assert ranks([head, late]) == BOTH
