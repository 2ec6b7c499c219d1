"""When NCCL fails, hangs or returns wrong data, `muster check` still ends, and blames the right
node or GPU."""

import pytest

from support.check_cluster import Cluster, blamed, on_gpus, on_infiniband
from support.check_local import QUICK_CHECK, failure_text
from support.gpu_doubles import with_gpus


@pytest.mark.parametrize(
    ("faults", "finding"),
    [
        ("no-id@0", "ncclGetUniqueId failed"),
        ("init-error@1", "ibv_reg_mr_iova2 failed"),
        ("link-error@1", "Got completion from peer"),
        ("crash@1", "the worker was killed by SIG"),
        ("wrong-allreduce@1", "all-reduce gave wrong data in 1 of"),
        ("wrong-allgather@1", "all-gather gave wrong data in 1 of"),
        ("wrong-reducescatter@1", "reduce-scatter gave wrong data in 1 of"),
        ("wrong-broadcast@1,abort-hang@*", "broadcast gave wrong data in 1 of"),
        ("silent-allgather@1", "all-gather gave wrong data in 16384 of 16384"),
        ("init-hang@1,abort-hang@*", "NCCL's init did not finish within the 5s allowed"),
        ("stall@1", "within the 5s allowed; NCCL's last warning: NET/IB : mlx5_1:1"),
        ("freeze@1", "all-reduce did not finish within the 5s allowed"),
        ("driver-hang@1", "the worker hung"),
    ],
)
def test_faults_inside_nccl_fail_the_check_and_never_hang_it(host, tmp_path, faults, finding):
    gpus = with_gpus(host, tmp_path, 2, DOUBLE_FAULTS=faults)
    check = gpus.start(*QUICK_CHECK, "--json", "--test-timeout", "5s")
    assert finding in failure_text(check)
    assert "double: misuse" not in check.err


def test_a_hung_teardown_only_warns(host, tmp_path):
    out = with_gpus(host, tmp_path, 2, DOUBLE_FAULTS="destroy-hang@1").run(*QUICK_CHECK).out
    assert "a test passed, but its teardown failed" in out


def test_a_failure_that_does_not_repeat_blames_no_host(host, tmp_path):
    check = with_gpus(host, tmp_path, 2, DOUBLE_FAULTS="flaky@1").start(*QUICK_CHECK, "--json")
    assert "failed alone, and then passed" in failure_text(check)
    assert (check.json["verdict"], check.json["bad_hosts"]) == ("FLAKY", "")


@pytest.mark.parametrize(
    ("faults", "gpus"), [("wrong-allreduce@*", []), ("link-error@*", []), ("link-error@2", [2])]
)
def test_a_gpu_is_singled_out_only_if_the_others_do_not_share_its_fault(
    host, tmp_path, faults, gpus
):
    check = (
        with_gpus(host, tmp_path, 4, DOUBLE_FAULTS=faults).start(*QUICK_CHECK, "--json").finish(1)
    )
    assert check.json["findings"][0]["gpus"] == gpus


@pytest.mark.parametrize(
    ("faults", "verdict", "gpus"),
    [
        ("wrong-allreduce@remote", "BAD_NODE", []),
        ("init-error@remote", "BAD_NODE", []),
        ("freeze@remote", "BAD_NODE", []),
        ("slow@remote", "SLOW", []),
        ("slow@1", "SLOW", []),
        ("crash@1", "BAD_NODE", [1]),
        ("ecc@0", "BAD_NODE", [0]),
    ],
)
def test_a_fault_under_nccl_is_blamed_on_its_node_and_gpu(network, tmp_path, faults, verdict, gpus):
    cluster = Cluster(network, 4)
    hosts = on_gpus(cluster, tmp_path, DOUBLE_FAULTS=faults)
    report = cluster.check("--test-timeout", "8s" if "freeze" in faults else "60s", hosts=hosts)
    assert (report["backend"], blamed(report)) == ("nccl", [(verdict, "node3")])
    assert (report["findings"][0]["gpus"], report["group_size"]) == (gpus, 6)


def test_a_failed_infiniband_completion_is_the_first_note_with_one_gpu_a_node(network, tmp_path):
    cluster = on_infiniband(network, 3)
    report = cluster.check(hosts=on_gpus(cluster, tmp_path, 1, DOUBLE_FAULTS="link-error@remote"))
    assert blamed(report) == [("BAD_NODE", "node3")]
    assert "NCCL error 6" in report["findings"][0]["notes"][0]
    assert "hca mlx5_1" in report["findings"][0]["notes"][0]
