"""How `muster check` measures bandwidth, and what it compares the result with."""

import pytest

from support.check_cluster import Cluster, blamed, evidence, on_gpus
from support.check_local import COLLECTIVES, QUICK_CHECK
from support.gpu_doubles import add_ethernet, add_rdma_port, with_gpus
from support.processes import MUSTER


def test_bandwidth_follows_the_definitions_of_nccl_tests(host):
    report = host.run(*QUICK_CHECK, "--backend", "tcp", "--nproc-per-node", 4, "--json").json
    phases = {phase["name"]: phase for phase in report["phases"]}
    for name, factor in zip(COLLECTIVES, [1.5, 0.75, 0.75, 1], strict=True):
        algbw = 65536 / phases[name]["seconds"] / 1e9
        assert phases[name]["algbw"] == pytest.approx(algbw)
        assert phases[name]["busbw"] == pytest.approx(algbw * factor)


def test_floats_are_timed_at_a_size_that_measures_bandwidth(host, tmp_path):
    report = with_gpus(host, tmp_path, 2).run(MUSTER, "check", "--json").json
    (phase,) = [phase for phase in report["phases"] if phase["name"] == "all-reduce"]
    assert (phase["bytes"], phase["runs"], report["speed_judged"]) == (512 << 20, 20, True)
    # The double's links deliver 342 GB/s.
    assert phase["busbw"] == pytest.approx(342, rel=0.02)


def test_a_sweep_times_each_size_from_the_first_to_the_last(host):
    flags = ["--backend=tcp", "--nproc-per-node=2", "-b", 8, "-e", "32K", "-f", 16, "--json"]
    phases = host.run(MUSTER, "check", *flags).json["phases"]
    assert [p["bytes"] for p in phases if p["name"] == "sweep"] == [8, 128, 2048, 32768]


@pytest.mark.unsanitized
def test_nvswitch_servers_without_gpudirect_are_judged_by_their_adapters_speed(network, tmp_path):
    cluster = Cluster(network, 2, "128M")
    for node in cluster.nodes:
        for name in ("mlx5_0", "mlx5_1"):
            add_rdma_port(node, name, gigabits=800)
    hosts = on_gpus(cluster, tmp_path, everywhere={"DOUBLE_FAULTS": "no-gpudirect@*"})
    report = cluster.check(hosts=hosts)
    assert (blamed(report), report["bad_hosts"]) == ([("SLOW", "node1", "node2")], "")
    assert "GPUDirect RDMA is off" in evidence(report)
    assert cluster.check("--min-busbw=30", hosts=hosts)["passed"]


def test_a_slow_network_is_measured_at_a_smaller_size_and_does_not_time_out(network, tmp_path):
    cluster = Cluster(network, 2, size=None)
    for node in cluster.nodes:
        add_ethernet(node, 1000)
    report = cluster.check(hosts=on_gpus(cluster, tmp_path, 1))
    assert (report["passed"], report["speed_judged"]) == (True, True)
    assert "too slow for 20 runs of 512 MiB, so 6 of 32 MiB were timed" in "".join(
        report["caveats"]
    )


def test_speed_is_not_judged_on_a_virtual_interface(network, tmp_path):
    cluster = Cluster(network, 2, "64M")
    for node in cluster.nodes:
        node.write_sysfs("net/eth0", speed=10_000)
    report = cluster.check(hosts=on_gpus(cluster, tmp_path, 1, {"DOUBLE_NETWORK_SHARE": 10}))
    assert (report["passed"], report["speed_judged"]) == (True, False)


def test_the_ring_algorithm_is_forced_only_when_pairs_are_tested(network, tmp_path):
    cluster = Cluster(network, 2)
    cluster.check(hosts=on_gpus(cluster, tmp_path, 1, {"NCCL_ALGO": "Ring,Tree"}))
    lines = (tmp_path / "calls.log").read_text().splitlines()
    algorithms = [line.rpartition("=")[2] for line in lines]
    assert algorithms == ["Ring,Tree"] * 2 + ["Ring"] * 2 + ["Ring,Tree"] * 2
