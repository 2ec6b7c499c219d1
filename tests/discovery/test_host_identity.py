"""Addresses, and not names, decide who a host is: who hosts the store, which entry of `--hosts` a
node is, and which machine a failure or an exclusion belongs to."""

import re

import pytest

from support.check_cluster import Cluster, blamed, evidence, report_of
from support.launcher import await_up, final_error, launch, launch_waiting_in, ranks
from support.processes import MUSTER, join_all


def elastic_at(name):
    return ["--nnodes=1:2", "--rdzv-backend=c10d", "--rdzv-endpoint", name]


def served(network):
    return ["--addr", network.add("head").serve(bind=None).address]


@pytest.mark.parametrize("names", [("gpu.a", "gpu.b"), ("gpu", "gpu")])
def test_only_the_host_with_the_address_hosts_the_store(network, names):
    nodes = [network.add(name) for name in names]
    for node in nodes:
        node.resolve_own_name()
        node.add_hosts_entry(names[0], nodes[0].address)
    flags = [*elastic_at(names[0]), "--rdzv-conf=last_call_timeout=100"]
    launchers = [launch(node, *flags, "--timeout=20") for node in nodes]
    assert sorted(ranks(launchers)) == [["0/2"], ["1/2"]]


def test_a_host_that_may_bind_any_address_does_not_take_it_for_its_own(network):
    nodes = [network.add() for _ in range(2)]
    nodes[1].run("sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_nonlocal_bind")
    launchers = [launch(node, *elastic_at(nodes[0].address)) for node in nodes]
    assert ranks(launchers) == [["0/2"], ["1/2"]]


@pytest.mark.parametrize("resolves_to", [[], ["10.9.9.9"], ["203.0.113.9"]])
def test_a_host_knows_its_own_name_where_no_other_host_has_it(network, resolves_to):
    head, other = network.add(), network.add()
    head.resolve_own_name(*resolves_to)
    other.add_hosts_entry(head.name, head.address)
    launchers = [launch(node, *elastic_at(head.name.upper())) for node in (head, other)]
    assert ranks(launchers) == [["0/2"], ["1/2"]]


@pytest.mark.parametrize(
    ("entry", "env"),
    [
        ("10.7.0.1", {}),
        ("2001:DB8:0::1", {}),
        ("alias", {}),
        ("NODE1.cluster", {}),
        ("slurm-name", {"SLURMD_NODENAME": "slurm-name"}),
        ("ssh-alias", {"MUSTER_NODE_NAME": "ssh-alias"}),
    ],
)
def test_a_host_that_came_is_not_missing_however_it_is_listed(network, entry, env):
    node = network.add()
    node.add_hosts_entry("alias", node.address)
    node.add_address("2001:db8::1/64")
    flags = [*served(network), "--nnodes=2", f"--hosts={entry},absent", "--timeout=1"]
    error = final_error(launch(node.using(**env), *flags), 3)
    assert "note: host absent has not arrived" in error


def test_a_host_is_missing_although_one_of_another_domain_came(network):
    node = network.add("gpu.a")
    flags = [*served(network), "--nnodes=2", "--hosts=gpu.a,gpu.b", "--timeout=1"]
    assert "host gpu.b has not arrived" in final_error(launch(node, *flags), 3)


def test_the_order_of_the_list_does_not_blame_a_host_that_came(network):
    node = network.add()
    flags = [*served(network), "--nnodes=2", "--node-rank=1", "--hosts=node1,node9", "--timeout=1"]
    error = final_error(launch(node, *flags), 3)
    assert "host node9 has not arrived" in error
    assert "expected on node1" not in error


@pytest.mark.parametrize("stranger_has_list", [False, True])
def test_a_host_that_is_not_listed_is_named_on_every_node(network, stranger_has_list):
    stranger, listed = network.add(), network.add()
    flags, hosts = [*served(network), "--nnodes=2"], ["--hosts=node[2-3]"]
    launchers = [
        launch(stranger, *flags, *(hosts if stranger_has_list else [])),
        launch(listed, *flags, *hosts),
    ]
    for launcher in launchers:
        error = launcher.finish().err
        assert "node1 (10.7.0.1) has joined the job, but is not among --hosts" in error
        assert "not in this attempt: node3" in error


def test_listed_hosts_cause_no_warning(network):
    nodes = [network.add("ubuntu") for _ in range(3)]
    nodes[1].add_hosts_entry("alias", nodes[1].address)
    flags = [*served(network), "--nnodes=3", "--hosts=UBUNTU,alias,10.7.0.3"]
    for launcher in [launch(node, *flags) for node in nodes]:
        assert "warning" not in launcher.finish().err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_host_file_from_windows_is_read_or_refused_with_the_cause(network, tmp_path, encoding):
    path = tmp_path / "hosts.txt"
    path.write_bytes("NODE1 SLOTS=8 \r\n\r\n".encode(encoding))
    launcher = launch(network.add(), "--hosts", path)
    if encoding == "utf-16":
        assert "if the file is UTF-16, save it as UTF-8" in final_error(launcher, 2)
    else:
        assert "warning" not in launcher.finish().err


def check_listed(cluster, hosts):
    command = [MUSTER, "check", *cluster.flags, "--hosts", hosts]
    return report_of([node.start(*command) for node in cluster.nodes])


def test_the_check_finds_a_cloned_machine_under_the_name_of_its_address(network):
    cluster = Cluster(network, ["gpu-1", "gpu-1"])
    cluster.nodes[1].add_hosts_entry("gpu-2", cluster.nodes[1].address)
    assert check_listed(cluster, "gpu-[1-2]")["passed"]


def test_the_check_does_not_take_a_namesake_for_a_listed_host(network):
    cluster = Cluster(network, ["gpu"])
    cluster.nodes[0].add_hosts_entry("gpu.other", "10.7.0.99")
    report = check_listed(cluster, "gpu.other")
    assert blamed(report) == [("MISSING", "gpu.other")]
    assert "resolves to another host's address" in evidence(report)


def test_machines_with_one_name_are_separate_nodes(network):
    address = served(network)[1]
    nodes = [network.add("ubuntu", decoy="docker0").using(MUSTER_ADDR=address) for _ in range(2)]
    places = join_all([node.scripted_client() for node in nodes for _ in range(2)])
    assert [(p["node_rank"], p["local_rank"]) for p in places] == [(0, 0), (0, 1), (1, 0), (1, 1)]


@pytest.mark.parametrize("name", [None, "ubuntu"])
def test_a_host_is_excluded_by_its_address(network, tmp_path, name):
    nodes = [network.add(name) for _ in range(3)]
    where = [*served(network), "--job=llama"]
    flags = [*where, "--nnodes=2:3"]
    launchers = [launch_waiting_in(tmp_path, node, *flags) for node in nodes]
    for launcher in launchers:
        await_up(launcher)
    nodes[0].run(MUSTER, "exclude", *where, nodes[1].address)
    assert [await_up(launchers[i], attempt=2)[:2] for i in (0, 2)] == [(0, 2), (1, 2)]
    # A new launcher on that machine is kept out too.
    launchers[1].kill()
    launch_waiting_in(tmp_path, nodes[1], *flags).expect("is excluded")


def test_failures_are_counted_by_machine_where_all_have_one_name(network):
    nodes = [network.add("ubuntu") for _ in range(3)]
    flags = [*served(network), "--nnodes=2:3", "--max-restarts=3", "--restart-delay-cap=0"]
    script = 'if [ -n "$BAD" ]; then exit 7; elif [ "$WORLD_SIZE" = 3 ]; then exec sleep 500; fi'
    launchers = [
        launch(node, *flags, script=script, env={"BAD": "1" if node is nodes[1] else None})
        for node in nodes
    ]
    assert re.search(r"10\.7\.0\.2 is excluded", launchers[0].finish().err)
