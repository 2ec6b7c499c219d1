"""How launchers find each other, and what they tell their workers of each other."""

import re
import socket
import sys

import pytest

from support.gpu_doubles import with_gpus
from support.launcher import PRINT_RANK, WAIT_FOR_GO, await_up, final_error, launch, ranks
from support.processes import BIN, MUSTER


def test_one_worker_per_gpu_unless_the_command_is_torchruns(host, tmp_path):
    gpus = with_gpus(host, tmp_path, 3)
    run = gpus.start(MUSTER, "run", "--no-python", "sh", "-c", PRINT_RANK)
    assert ranks([run]) == [["0/3", "1/3", "2/3"]]
    assert "starting 3 workers, one for each visible GPU" in run.err
    assert ranks(
        [gpus.start(MUSTER, "run", "--standalone", "--no-python", "sh", "-c", PRINT_RANK)]
    ) == [["0/1"]]


def test_workers_act_for_their_ranks_in_both_clients_and_the_shell(host):
    script = f"""{BIN}/rendezvous && muster allgather g $RANK &&
        {sys.executable} -c 'import muster, os; print("shared", muster.share(os.environ["RANK"]))'"""
    out = launch(host, script=script, workers=2).finish().out
    assert sorted(re.findall(r"rank (\d) of 2", out)) == ["0", "1"]
    assert (out.count("0\n1\n"), out.count("shared")) >= (2, 2)
    assert "shared 1" not in out


def test_s3_s14_the_workers_port_is_already_bound_and_on_loopback_alone(network):
    script = f"""ss -Hltn | awk '{{print "listens", $4}}'; {MUSTER} serve --port $MASTER_PORT; echo "code $?"; """
    out = (
        launch(network.add(), script=script + "echo master $MASTER_ADDR:$MASTER_PORT").finish().out
    )
    listening = re.findall(r"listens (\S+)", out)
    assert "code 5" in out
    assert re.search(r"master (\S+)", out)[1] in listening
    assert all(address.startswith("127.0.0.1:") for address in listening)


def test_a_master_port_that_is_taken_names_its_holder(host):
    with socket.create_server(("127.0.0.1", 0)) as server:
        error = final_error(launch(host, "--master-port", server.getsockname()[1]), 5)
    assert "held by pid" in error


def test_s18_s20_uneven_nodes_add_up_and_node_ranks_are_honoured(user):
    second = launch(user, "--nnodes=2", "--node-rank=1", workers=2)
    user.await_status("1 of 2 nodes")
    first = launch(user, "--nnodes=2", "--node-rank=0")
    assert ranks([first, second]) == [["0/3"], ["1/3", "2/3"]]
    assert "nodes have different numbers of workers" in first.err


def test_nodes_that_disagree_are_refused_with_both_values(user, tmp_path):
    user = user.using(MUSTER_JOB="llama")
    for name in ("a.py", "b.py"):
        (tmp_path / name).write_text("print('ran')")

    def run(*words, **env):
        return user.start(MUSTER, "run", *words, cwd=tmp_path, env=env)

    first = run("--nnodes=2", "a.py", "--lr=1")
    user.await_status("1 of 2 nodes")
    error = final_error(run("a.py", PET_NNODES=3), 6)
    assert "said 2 nodes (from --nnodes)" in error
    assert "said 3 nodes (from PET_NNODES)" in error
    assert re.search("said `a.py`\n.*said `b.py`", final_error(run("--nnodes=2", "b.py"), 6))
    second = run("--nnodes=2", "a.py", "--lr=2")
    assert first.finish().out == second.finish().out == "ran\n"
    assert "nodes pass the script different arguments" in second.err


def test_s22_a_job_split_over_two_names_is_pointed_out(user):
    launch(user, "--nnodes=2", "--rdzv-id=1234")
    launch(user, "--nnodes=2", "--rdzv-id=5678").expect(
        "job `1234` waits here too, with 1 of 2 nodes"
    )


def test_s1_an_embedded_store_says_which_job_owns_the_port(network):
    head, other = network.add(), network.add()
    flags = ["--nnodes=2", "--master-addr", head.address, "--master-port=29500"]
    launch(head, *flags, "--node-rank=0", "--rdzv-id=first").expect("1 of 2 nodes")
    for rank, node in enumerate([head, other]):
        error = final_error(launch(node, *flags, "--node-rank", rank, "--rdzv-id=second"), 6)
        assert "that port belongs to job `first`, not `second`" in error


def test_s5_s6_s9_s30_names_and_decoys_do_not_mislead(network):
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


def test_s7_an_alias_for_this_host_is_recognised(network):
    node = network.add()
    flags = ["--nnodes=2", "--rdzv-backend=c10d", "--rdzv-endpoint=alias"]
    node.add_hosts_entry("alias", "127.0.0.2")
    assert sorted(ranks([launch(node, *flags), launch(node, *flags)])) == [["0/2"], ["1/2"]]
    elsewhere = network.add().address
    error = final_error(launch(node, *flags[:2], "--rdzv-endpoint", elsewhere, "--timeout=1"), 4)
    assert "nobody is hosting it" in error


def test_s8_no_name_server_is_asked(network):
    nodes = [network.add() for _ in range(2)]
    rules = "table inet dns { chain out { type filter hook output priority 0; udp dport 53 counter drop; }; }"
    for node in nodes:
        node.run("nft", "-f", "-", stdin=rules.encode())
    flags = ["--nnodes=2", "--rdzv-backend=c10d", "--rdzv-endpoint", nodes[1].address]
    assert ranks([launch(node, *flags) for node in nodes]) == [["0/2"], ["1/2"]]
    for node in nodes:
        assert "counter packets 0 " in node.run("nft", "list", "ruleset").out


def test_an_unreachable_rank_0_fails_every_node_and_lists_each_try(network):
    head, other = network.add(decoy="docker0"), network.add(decoy="docker0")
    flags = ["--nnodes=2", "--addr", other.serve(bind=None).address]
    head.firewall("tcp flags syn / syn,ack reject with tcp reset")
    for launcher in [launch(head, *flags), launch(other, *flags)]:
        error = final_error(launcher)
        assert "node2 cannot reach rank 0's host, node1" in error
        assert re.search(rf"{head.address}:\d+: connection refused\n.*172.17.0.1:\d+: ", error)
        assert launcher.out == ""


def test_the_workers_store_admits_only_the_roster(network, tmp_path):
    head, other, stranger = (network.add() for _ in range(3))
    flags = ["--nnodes=2", "--master-addr", head.address, "--master-port=29500"]
    nodes = [
        launch(n, *flags, "--node-rank", i, script=WAIT_FOR_GO, cwd=tmp_path)
        for i, n in enumerate([head, other])
    ]
    await_up(nodes[0])
    ping = f"""import socket; s = socket.create_connection(("{head.address}", 29500))
s.sendall(bytes.fromhex("00cef7853c0d01000000")); assert s.recv(4)"""
    other.run(sys.executable, "-c", ping)
    stranger.run(sys.executable, "-c", ping, code=1)


def test_a_shared_file_also_when_it_is_stale(network, tmp_path):
    nodes = [network.add(decoy="docker0") for _ in range(3)]
    flags = ["--nnodes=3", "--addr", f"file://{tmp_path}/job"]
    killed = launch(nodes[2], *flags)
    killed.expect("1 of 3 nodes")
    killed.kill()
    assert (tmp_path / "job").read_text()
    assert ranks([launch(node, *flags) for node in nodes]) == [["0/3"], ["1/3"], ["2/3"]]
    (tmp_path / "job").write_text("precious")
    assert "left alone" in final_error(launch(nodes[0], *flags), 2)
    assert (tmp_path / "job").read_text() == "precious"


def slurm(job, node, **changes):
    step = {"SLURM_STEP_NODELIST": "gpu-[09-10]", "SLURM_STEP_NUM_TASKS": 2, "SLURM_STEP_ID": 0}
    return step | {"SLURM_JOB_ID": job, "SLURM_NODEID": node} | changes


def test_s21_two_slurm_jobs_share_nodes_even_if_their_ports_coincide(network, tmp_path):
    nodes = [network.add(name, subnet="203.0.113") for name in ("gpu-09", "gpu-10")]
    nodes[1].add_hosts_entry("gpu-09", nodes[0].address)
    nodes[0].add_hosts_entry("gpu-10", nodes[1].address)

    def port_of(job):
        return sum(ord(c) * 131**i for i, c in enumerate(reversed(f"slurm-{job}.0"))) % 9000

    twin = next(job for job in range(1001, 10**6) if port_of(job) == port_of(1000))
    head = launch(nodes[0], env=slurm(1000, 0))
    head.expect("expected on gpu-10")
    assert ranks([launch(n, env=slurm(twin, i)) for i, n in enumerate(nodes)]) == [["0/2"], ["1/2"]]
    assert ranks([head, launch(nodes[1], env=slurm(1000, 1))]) == [["0/2"], ["1/2"]]


@pytest.mark.parametrize(
    ("flags", "changes", "complaint"),
    [
        (["--nnodes=4"], {}, "4 (from --nnodes), but only 2 (from SLURM_STEP_NODELIST)"),
        ([], {"SLURM_STEP_NUM_TASKS": 16}, "16 tasks (from SLURM_STEP_NUM_TASKS), but 2 nodes"),
        (["--nnodes=2", "--master-addr=localhost"], {}, "`localhost` cannot be the head"),
    ],
)
def test_s17_s21_what_slurm_contradicts_is_refused(network, flags, changes, complaint):
    assert complaint in final_error(launch(network.add(), *flags, env=slurm(1, 1, **changes)), 2)


def test_s17_slurms_own_counts_are_shown_when_they_differ(host):
    env = slurm(
        1,
        0,
        SLURM_STEP_NODELIST="a",
        SLURM_STEP_NUM_TASKS=None,
        SLURM_NTASKS=1,
        SLURM_NTASKS_PER_NODE=2,
    )
    assert "1 task (from SLURM_NTASKS), though 2 a node" in launch(host, env=env).finish().err


@pytest.mark.parametrize("scheduler", ["indexed job", "pytorchjob", "trainer", "skypilot"])
def test_other_schedulers(network, scheduler):
    nodes = [network.add(f"train-{i}") for i in range(2)]
    head = nodes[0].address
    for node in nodes:
        for each in nodes:
            node.add_hosts_entry(f"{each.name}.svc.ns.cluster.local", each.address)

    def environment(index):
        return {
            "indexed job": {"JOB_COMPLETION_INDEX": index, "PET_NNODES": 2},
            "pytorchjob": {"KUBERNETES_SERVICE_HOST": "k", "MASTER_ADDR": head, "MASTER_PORT": 23456,
                           "RANK": index, "WORLD_SIZE": 2},
            "trainer": {"PET_MASTER_ADDR": head, "PET_MASTER_PORT": 29500, "PET_NODE_RANK": index,
                        "PET_NNODES": 2},
            "skypilot": {"SKYPILOT_NODE_IPS": f"{head}\n{nodes[1].address}", "SKYPILOT_TASK_ID": "t",
                         "SKYPILOT_NODE_RANK": index},
        }[scheduler]  # fmt: skip

    launchers = [launch(node, workers=2, env=environment(i)) for i, node in enumerate(nodes)]
    assert ranks(launchers) == [["0/4", "1/4"], ["2/4", "3/4"]]


@pytest.mark.parametrize("embedded", [False, True])
def test_check_then_run_with_nodes_that_start_apart(network, tmp_path, embedded):
    nodes = [network.add() for _ in range(3)]
    address = f"file://{tmp_path}/job" if embedded else nodes[2].serve(bind=None).address
    script = f"muster check --nnodes 3 --size 64K >&2 && muster run --nnodes 3 --no-python sh -c '{PRINT_RANK}'"
    shells = []
    for count, node in enumerate(nodes, 1):
        shells.append(node.start("sh", "-c", script, env={"MUSTER_ADDR": address}))
        if count < 3:
            shells[-1].expect(f"{count} of 3 nodes arrived")
    assert ranks(shells) == [["0/3"], ["1/3"], ["2/3"]]
