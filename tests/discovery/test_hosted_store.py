"""With `--master-addr` or `--rdzv-endpoint`, one node hosts the store and the others find it."""

from support.launcher import final_error, launch, ranks


def test_a_hosted_store_says_which_job_owns_the_port(network):
    head, other = network.add(), network.add()
    flags = ["--nnodes=2", "--master-addr", head.address, "--master-port=29500"]
    launch(head, *flags, "--node-rank=0", "--rdzv-id=first").expect("1 of 2 nodes")
    for rank, node in enumerate([head, other]):
        error = final_error(launch(node, *flags, "--node-rank", rank, "--rdzv-id=second"), 6)
        assert "that port belongs to job `first`, not `second`" in error


def test_nodes_meet_despite_loopback_host_names_decoy_interfaces_and_stale_variables(network):
    head, other = network.add(decoy="docker0"), network.add()
    head.add_bridge("aa0", "192.168.9.1/24")
    head.ip("route", "add", "default", "dev", "aa0")
    head.add_hosts_entry("head", head.address)
    other.add_hosts_entry("head", head.address)
    flags = ["--nnodes=2", "--master-addr=head", "--master-port=29500"]
    early = launch(other, *flags, "--node-rank=1", env={"MASTER_ADDR": "stale", "RANK": 9})
    early.expect("nobody is hosting it")
    late = launch(head, *flags, "--node-rank=0")
    for rank, launcher in enumerate([late, early]):
        assert launcher.finish().out == f"rank={rank}/2 master={head.address}:29500 gloo=eth0 .\n"
        assert "setting GLOO_SOCKET_IFNAME=eth0, since the name" in launcher.err


def test_an_alias_for_this_host_is_recognised(network):
    node = network.add()
    flags = ["--nnodes=2", "--rdzv-backend=c10d", "--rdzv-endpoint=alias"]
    node.add_hosts_entry("alias", "127.0.0.2")
    assert sorted(ranks([launch(node, *flags), launch(node, *flags)])) == [["0/2"], ["1/2"]]
    elsewhere = network.add().address
    error = final_error(launch(node, *flags[:2], "--rdzv-endpoint", elsewhere, "--timeout=1"), 4)
    assert "nobody is hosting it" in error


def test_nodes_that_are_given_an_address_ask_no_name_server(network):
    nodes = [network.add() for _ in range(2)]
    rules = (
        "table inet dns { chain out { type filter hook output priority 0; "
        "udp dport 53 counter drop; }; }"
    )
    for node in nodes:
        node.run("nft", "-f", "-", stdin=rules.encode())
    flags = ["--nnodes=2", "--rdzv-backend=c10d", "--rdzv-endpoint", nodes[1].address]
    assert ranks([launch(node, *flags) for node in nodes]) == [["0/2"], ["1/2"]]
    for node in nodes:
        assert "counter packets 0 " in node.run("nft", "list", "ruleset").out
