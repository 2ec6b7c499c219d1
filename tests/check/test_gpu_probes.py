"""`muster check`: for real over TCP, and over NCCL's test double."""

import os
import pty
import subprocess
import sys

import pytest

from support.gpu_doubles import with_gpus
from support.processes import MUSTER, TIMEOUT, Host, clean_environment

CHECK = [MUSTER, "check", "--size", "64K", "--iterations", 2]
COLLECTIVES = ["all-reduce", "all-gather", "reduce-scatter", "broadcast"]


def findings(process):
    report = process.finish(1).json
    assert not report["passed"]
    return "\n".join(line for f in report["findings"] for line in [f["message"], *f["notes"]])


@pytest.mark.parametrize("workers", [1, 2, 3, 5])
def test_over_tcp_it_says_that_no_gpu_was_tested(host, workers):
    out = host.run(*CHECK, "--backend", "tcp", "--nproc-per-node", workers).out
    assert out.startswith(f"healthy: {workers} rank")
    assert "no GPU was tested" in out
    assert all(name in out for name in COLLECTIVES)


def test_bandwidth_follows_the_definitions_of_nccl_tests(host):
    report = host.run(*CHECK, "--backend", "tcp", "--nproc-per-node", 4, "--json").json
    phases = {phase["name"]: phase for phase in report["phases"]}
    for name, factor in zip(COLLECTIVES, [1.5, 0.75, 0.75, 1], strict=True):
        algbw = 65536 / phases[name]["seconds"] / 1e9
        assert phases[name]["algbw"] == pytest.approx(algbw)
        assert phases[name]["busbw"] == pytest.approx(algbw * factor)


def test_three_hosts_with_uneven_workers_and_a_decoy_interface(network):
    nodes = [network.add(decoy="docker0") for _ in range(3)]
    flags = ["--addr", nodes[0].serve(bind=None).address, "--nnodes", 3, "--backend", "tcp"]
    checks = [n.start(*CHECK, *flags, "--nproc-per-node", i + 1) for i, n in enumerate(nodes)]
    (report,) = {check.finish().out for check in checks}
    assert report.startswith("healthy: 6 ranks on 3 nodes")


def test_one_worker_per_gpu_over_nccl(host, tmp_path):
    report = with_gpus(host, tmp_path, 4).run(*CHECK, "--json").json
    assert (report["passed"], report["backend"], report["world_size"]) == (True, "nccl", 4)
    assert report["nodes"][0]["nccl_version"] == "2.28.9"
    assert [phase["name"] for phase in report["phases"]][-4:] == COLLECTIVES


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
    check = gpus.start(*CHECK, "--json", "--test-timeout", "5s")
    assert finding in findings(check)
    assert "double: misuse" not in check.err


def test_a_hung_teardown_only_warns(host, tmp_path):
    out = with_gpus(host, tmp_path, 2, DOUBLE_FAULTS="destroy-hang@1").run(*CHECK).out
    assert "a test passed, but its teardown failed" in out


GPU_1 = "GPU 1 (GPU-00000000-0000-0000-0000-000000000001, 0000:11:00.0)"


@pytest.mark.parametrize(
    ("faults", "finding"),
    [
        ("ecc@1", "ECC: 3 uncorrected errors"),
        ("remap@1", "remapped rows: a remapping is pending"),
        ("sram@1", "SRAM errors: above NVIDIA's threshold"),
        ("retired@1", "retired pages: a bad page is still in use"),
        ("recovery@1", "recovery action: the driver asks for the GPU to be drained or reset"),
        ("lost@1", "GPU health: NVML says GPU is lost"),
        ("no-power@1", "GPU health: NVML says Insufficient External Power"),
        ("fabric@1", "fabric manager"),
        ("full@1", "free memory: 1 KiB, and the test needs 1 GiB"),
    ],
)
def test_a_broken_gpu_is_named_by_uuid_and_bus_id(host, tmp_path, faults, finding):
    check = with_gpus(host, tmp_path, 2, DOUBLE_FAULTS=faults).start(*CHECK, "--json")
    assert f"{GPU_1}, {finding}" in findings(check)
    assert (check.json["verdict"], bool(check.json["bad_hosts"])) == ("BAD_NODE", True)
    assert [gpu["bus_id"] for gpu in check.json["findings"][0]["devices"]] == ["0000:11:00.0"]


def test_the_bus_id_is_the_cards_own_when_cuda_counts_differently(host, tmp_path):
    gpus = with_gpus(host, tmp_path, 4, DOUBLE_FAULTS="ecc@3", CUDA_VISIBLE_DEVICES="3,1")
    assert "GPU 0 (GPU-00000000-0000-0000-0000-000000000003, 0000:13:00.0), ECC" in findings(
        gpus.start(*CHECK, "--json")
    )


@pytest.mark.parametrize(
    ("faults", "flags", "finding"),
    [
        ("dropped@1", [], "lost GPUs: nvidia-smi's GPU 1 (NVML says Unknown Error)"),
        ("nvlink@1", [], f"{GPU_1} has 16 of 18"),
        ("no-nvlinks@1", [], f"{GPU_1} has 0 of 18"),
        ("slow@*", ["--size=64M"], "where the links that NCCL used are rated for 360.00 GB/s"),
        ("", ["--require-gpus", 8], "3 usable GPUs, but --require-gpus asks for 8"),
    ],
)
def test_a_node_needs_no_peers_to_be_found_short(host, tmp_path, faults, flags, finding):
    check = with_gpus(host, tmp_path, 3, DOUBLE_FAULTS=faults).start(*CHECK, "--json", *flags)
    assert finding in findings(check)
    assert check.json["bad_hosts"]


@pytest.mark.parametrize(
    ("env", "flags", "finding"),
    [
        ({"DOUBLE_CUINIT": 803}, [], "cuInit failed with CUDA error 803"),
        ({"DOUBLE_NCCL_VERSION": 21205}, [], "is too old"),
        ({"NCCL_SOCKET_IFNAME": "nowhere"}, [], "matches no interface"),
        ({"GLOO_SOCKET_IFNAME": "^lo,docker"}, [], "`^lo` is no interface"),
        ({"GLOO_SOCKET_IFNAME": "lo,nowhere"}, ["--backend=tcp"], "`nowhere` is no interface"),
        ({"NCCL_NET": "Pigeon"}, [], "NCCL cannot run as it is installed or set up"),
        ({"CUDA_VISIBLE_DEVICES": ""}, ["--backend=nccl"], "CUDA_VISIBLE_DEVICES is ``"),
        ({"CUDA_VISIBLE_DEVICES": "0"}, ["--require-gpus=2"], "--require-gpus asks for 2"),
        ({}, ["--nccl-lib", "/nowhere/libnccl.so"], "NCCL cannot be loaded"),
        ({}, ["--nproc-per-node", 4], "2 usable GPUs, but --nproc-per-node asks for 4"),
        ({"DOUBLE_MIG": 1}, ["--size=8G"], "and the test needs 17 GiB"),
    ],
)
def test_a_fault_of_software_fails_and_blames_no_host(host, tmp_path, env, flags, finding):
    check = with_gpus(host, tmp_path, 2, **env).start(*CHECK, "--json", *flags)
    assert finding in findings(check)
    report = check.json
    assert (report["verdict"], report["bad_hosts"], report["good_hosts"]) == (
        "BAD_SOFTWARE",
        "",
        "",
    )
    assert report["findings"][0]["hint"]


def test_one_failure_alone_does_not_convict(host, tmp_path):
    check = with_gpus(host, tmp_path, 2, DOUBLE_FAULTS="flaky@1").start(*CHECK, "--json")
    assert "failed alone, and then passed" in findings(check)
    assert (check.json["verdict"], check.json["bad_hosts"]) == ("FLAKY", "")


@pytest.mark.parametrize(
    ("faults", "gpus"), [("wrong-allreduce@*", []), ("link-error@*", []), ("link-error@2", [2])]
)
def test_a_gpu_is_singled_out_only_if_the_others_do_not_share_its_fault(
    host, tmp_path, faults, gpus
):
    check = with_gpus(host, tmp_path, 4, DOUBLE_FAULTS=faults).start(*CHECK, "--json").finish(1)
    assert check.json["findings"][0]["gpus"] == gpus


def test_floats_are_timed_at_a_size_that_measures_bandwidth(host, tmp_path):
    report = with_gpus(host, tmp_path, 2).run(MUSTER, "check", "--json").json
    (phase,) = [phase for phase in report["phases"] if phase["name"] == "all-reduce"]
    assert (phase["bytes"], phase["runs"], report["speed_judged"]) == (512 << 20, 20, True)
    # The double's links deliver 342 GB/s.
    assert phase["busbw"] == pytest.approx(342, rel=0.02)


def test_a_large_size_takes_no_more_host_memory_than_a_small_one(host, tmp_path):
    script = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); "
    script += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss >> 10, file=sys.stderr)"
    check = [MUSTER, "check", "-b", "1G", "-e", "8G", "--json"]
    run = with_gpus(host, tmp_path, 2).run(sys.executable, "-c", script, *check)
    assert run.json["phases"][-1]["bytes"] == 8 << 30
    assert int(run.err.split()[-1]) < 1024


def test_the_headline_says_when_speed_was_not_judged(host, tmp_path):
    out = with_gpus(host, tmp_path, 2, DOUBLE_FAULTS="slow@*").run(*CHECK).out
    assert out.splitlines()[0].endswith("; speed was not judged")
    assert "raise --size" in out


def test_gpus_on_the_bus_that_the_driver_cannot_see_fail(privileged, cleanup, tmp_path):
    device = tmp_path / "devices" / "0000:17:00.0"
    device.mkdir(parents=True)
    (device / "vendor").write_text("0x10de\n")
    (device / "class").write_text("0x030200\n")
    mount = 'mount -t tmpfs none /sys/bus && mkdir /sys/bus/pci && cp -r "$0" /sys/bus/pci && "$@"'
    host = Host(cleanup, ["unshare", "--mount", "sh", "-c", mount, device.parent])
    check = with_gpus(host, tmp_path, 0).start(*CHECK, "--json")
    assert "1 GPU installed, but none can be used" in findings(check)
    assert check.json["verdict"] == "BAD_NODE"


def test_workers_may_share_a_gpu_when_asked(host, tmp_path):
    out = with_gpus(host, tmp_path, 1).run(*CHECK, "--nproc-per-node", 2, "--share-gpus").out
    assert "the bandwidths mean nothing" in out


@pytest.mark.parametrize(
    ("odd", "finding"),
    [
        ({"DOUBLE_GPUS": 0}, "node2: no GPU, though other nodes have them"),
        ({"DOUBLE_NCCL_VERSION": 22703}, "2.27.3"),
        ({"DOUBLE_HOST": "node1"}, "the same GPU"),
    ],
)
def test_an_odd_node_fails_the_check_on_every_node(network, tmp_path, odd, finding):
    nodes = [network.add() for _ in range(2)]
    flags = ["--addr", nodes[0].serve(bind=None).address, "--nnodes", 2, "--json"]
    checks = [
        with_gpus(node, tmp_path, 1, DOUBLE_HOST=node.name).start(*CHECK, *flags, env=env)
        for node, env in zip(nodes, [{}, odd], strict=True)
    ]
    for check in checks:
        assert finding in findings(check)


def test_warnings_do_not_fail_and_a_probe_that_cannot_run_is_skipped(host, tmp_path):
    out = (
        with_gpus(host, tmp_path, 2, DOUBLE_FAULTS="hot@0,narrow@1,busy@1,inforom@1,old@0")
        .run(*CHECK)
        .out
    )
    for text in (
        "0000:10:00.0), throttling: slowed for heat or power (0x40)",
        f"{GPU_1}, PCIe width: x4 of x16",
        f"{GPU_1}, other users: in use by 2 processes",
        f"{GPU_1}, InfoROM: corrupt",
        "ECC, remapped rows, retired pages (NVML says Not Supported)",
    ):
        assert text in out
    assert f"{GPU_1}, throttling" not in out


def test_a_gpu_by_itself_works_without_the_fabric_manager(host, tmp_path):
    out = with_gpus(host, tmp_path, 1, DOUBLE_FAULTS="fabric@0").run(*CHECK).out
    assert "fabric manager: the GPU has not registered" in out


def test_nccl_logs_reach_the_user_only_when_asked_for(host, tmp_path):
    gpus = with_gpus(host, tmp_path, 1, NCCL_DEBUG_FILE=tmp_path / "log", NCCL_DEBUG_SUBSYS="COLL")
    quiet, loud = (gpus.run(*CHECK, "--json", env={"NCCL_DEBUG": at}) for at in ("WARN", "INFO"))
    assert quiet.json["nodes"][0]["network"] == "Socket"
    assert ("NCCL INFO" in quiet.err, "NCCL INFO Using network" in loud.err) == (False, True)


def test_infiniband_ports_and_limits(privileged, cleanup, tmp_path):
    for name, state in [("mlx5_0", "4: ACTIVE"), ("mlx5_1", "2: INIT")]:
        port = tmp_path / "infiniband" / name / "ports" / "1"
        port.mkdir(parents=True)
        (port / "state").write_text(state + "\n")
        (port / "rate").write_text("400 Gb/sec (4X NDR)\n")
    mounts = 'mount --bind "$0" /sys/class && mount -t tmpfs -o size=64m none /dev/shm && "$@"'
    limits = ["prlimit", "--memlock=65536", "--nofile=1024:1024"]
    host = Host(cleanup, ["unshare", "--mount", "sh", "-c", mounts, tmp_path, *limits])
    out = host.run(*CHECK, "--backend=tcp").out
    for text in ("mlx5_1:1 is INIT", "64 MiB free", "limited to 64 KiB", "limited to 1024"):
        assert text in out


def test_a_control_groups_memory_limit_counts(privileged, cleanup, tmp_path):
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"{256 << 20}\n")
    mount = 'mount --bind "$0" /sys/fs/cgroup && "$@"'
    host = Host(cleanup, ["unshare", "--mount", "sh", "-c", mount, tmp_path])
    check = host.start(MUSTER, "check", "--backend=tcp", "--size=128M", "--json")
    assert "the control group allows 256 MiB" in findings(check)


def test_a_sweep(host):
    flags = ["--backend=tcp", "--nproc-per-node=2", "-b", 8, "-e", "32K", "-f", 16, "--json"]
    phases = host.run(MUSTER, "check", *flags).json["phases"]
    assert [p["bytes"] for p in phases if p["name"] == "sweep"] == [8, 128, 2048, 32768]


def test_a_size_beyond_the_memory_is_reported_before_any_test(host):
    check = host.start(
        MUSTER, "check", "--backend=tcp", "--size=32G", "--nproc-per-node=999", "--json"
    )
    assert "host memory" in findings(check)
    assert (check.json["rounds"], check.json["bad_hosts"]) == (0, "")


def test_nodes_with_different_options_are_both_told(user):
    checks = [user.start(*CHECK, "--nnodes=2", *flags) for flags in ([], ["--all-pairs"])]
    for check in checks:
        assert "processes disagree on --all-pairs" in check.finish(6).err


def test_the_verdict_is_filed_under_the_job(user):
    user.run(*CHECK, "--job=llama", "--backend=tcp")
    assert user.run(MUSTER, "get", "muster/check", "--job=llama").json["verdict"] == "HEALTHY"


def test_a_terminal_shows_live_progress_in_one_line():
    ours, theirs = pty.openpty()
    command = [*map(str, CHECK), "--backend=tcp"]
    subprocess.run(command, env=clean_environment(), stderr=theirs, timeout=TIMEOUT, check=True)
    shown = os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    assert b"round 1: 1 node alone\r" in shown
    assert b"\n" not in shown
