"""The worker processes of `muster check`: how many start, what they need, and how their end is
noticed."""

import sys

from support.check_local import COLLECTIVES, QUICK_CHECK
from support.gpu_doubles import with_gpus
from support.processes import MUSTER


def test_three_hosts_pass_despite_uneven_workers_and_a_decoy_interface(network):
    nodes = [network.add(decoy="docker0") for _ in range(3)]
    flags = ["--addr", nodes[0].serve(bind=None).address, "--nnodes", 3, "--backend", "tcp"]
    checks = [n.start(*QUICK_CHECK, *flags, "--nproc-per-node", i + 1) for i, n in enumerate(nodes)]
    (report,) = {check.finish().out for check in checks}
    assert report.startswith("healthy: 6 ranks on 3 nodes")


def test_one_worker_per_gpu_is_started_over_nccl(host, tmp_path):
    report = with_gpus(host, tmp_path, 4).run(*QUICK_CHECK, "--json").json
    assert (report["passed"], report["backend"], report["world_size"]) == (True, "nccl", 4)
    assert report["nodes"][0]["nccl_version"] == "2.28.9"
    assert [phase["name"] for phase in report["phases"]][-4:] == COLLECTIVES


def test_a_large_size_takes_no_more_host_memory_than_a_small_one(host, tmp_path):
    script = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); "
    script += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss >> 10, file=sys.stderr)"
    check = [MUSTER, "check", "-b", "1G", "-e", "8G", "--json"]
    run = with_gpus(host, tmp_path, 2).run(sys.executable, "-c", script, *check)
    assert run.json["phases"][-1]["bytes"] == 8 << 30
    assert int(run.err.split()[-1]) < 1024


def test_workers_may_share_a_gpu_when_asked(host, tmp_path):
    out = with_gpus(host, tmp_path, 1).run(*QUICK_CHECK, "--nproc-per-node", 2, "--share-gpus").out
    assert "the bandwidths mean nothing" in out


def test_nodes_with_different_options_are_both_told(user):
    checks = [user.start(*QUICK_CHECK, "--nnodes=2", *flags) for flags in ([], ["--all-pairs"])]
    for check in checks:
        assert "processes disagree on --all-pairs" in check.finish(6).err


def test_a_check_that_inherits_an_ignored_sigchld_says_how_a_worker_died(
    host_ignoring_sigchld, tmp_path
):
    gpus = with_gpus(host_ignoring_sigchld, tmp_path, 2, DOUBLE_FAULTS="crash@1")
    check = gpus.run(MUSTER, "check", "--size=64K", "--test-timeout=5s", code=1)
    assert "the worker was killed by SIG" in check.out
