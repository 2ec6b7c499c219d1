"""muster takes the job's name, its nodes and the store's address from the variables that Slurm,
Kubernetes and SkyPilot set."""

import json

import pytest

from support.access import holder_of
from support.launcher import await_up, final_error, launch, launch_waiting_in, ranks
from support.processes import MUSTER, with_hostname


def test_a_schedulers_jobs_stay_apart_under_one_token(user):
    alice = holder_of(user, "alice")
    in_slurm = alice.using(SLURM_JOB_ID=7)
    assert "MUSTER_JOB=alice/slurm-7\n" in in_slurm.run(MUSTER, "env").out
    assert launch(in_slurm, script="echo $MUSTER_JOB").finish().out == "alice/slurm-7\n"
    in_skypilot = alice.using(SKYPILOT_NODE_IPS="10.0.0.1", SKYPILOT_TASK_ID="sky-7")
    assert "MUSTER_JOB=alice/sky-7\n" in in_skypilot.run(MUSTER, "env").out


@pytest.mark.parametrize(
    ("variables", "job"),
    [
        ({"SLURM_JOB_ID": 7}, "slurm-7"),
        ({"SKYPILOT_NODE_IPS": "10.0.0.1", "SKYPILOT_TASK_ID": "sky-7"}, "sky-7"),
        (
            {"KUBERNETES_SERVICE_HOST": "k", "MASTER_ADDR": "llama-master-0", "MASTER_PORT": 1}
            | {"RANK": 0, "WORLD_SIZE": 2},
            "llama",
        ),
    ],
)
def test_env_takes_the_schedulers_name_for_the_job(user, variables, job):
    assert f"MUSTER_JOB={job}\n" in user.using(**variables).run(MUSTER, "env").out


def slurm_variables(job, node, **changes):
    step = {"SLURM_STEP_NODELIST": "gpu-[09-10]", "SLURM_STEP_NUM_TASKS": 2, "SLURM_STEP_ID": 0}
    return step | {"SLURM_JOB_ID": job, "SLURM_NODEID": node} | changes


def test_two_slurm_jobs_share_nodes_even_if_their_ports_coincide(network, tmp_path):
    nodes = [network.add(name, subnet="203.0.113") for name in ("gpu-09", "gpu-10")]
    nodes[1].add_hosts_entry("gpu-09", nodes[0].address)
    nodes[0].add_hosts_entry("gpu-10", nodes[1].address)

    def port_of(job):
        return sum(ord(c) * 131**i for i, c in enumerate(reversed(f"slurm-{job}.0"))) % 9000

    twin = next(job for job in range(1001, 10**6) if port_of(job) == port_of(1000))
    head = launch(nodes[0], env=slurm_variables(1000, 0))
    head.expect("expected on gpu-10")
    assert ranks([launch(n, env=slurm_variables(twin, i)) for i, n in enumerate(nodes)]) == [
        ["0/2"],
        ["1/2"],
    ]
    assert ranks([head, launch(nodes[1], env=slurm_variables(1000, 1))]) == [["0/2"], ["1/2"]]


@pytest.mark.parametrize(
    ("flags", "changes", "complaint"),
    [
        (["--nnodes=4"], {}, "4 (from --nnodes), but only 2 (from SLURM_STEP_NODELIST)"),
        ([], {"SLURM_STEP_NUM_TASKS": 16}, "16 tasks (from SLURM_STEP_NUM_TASKS), but 2 nodes"),
        ([], {"SLURM_NODEID": " "}, "SLURM_NODEID is empty or unset"),
        ([], {"SLURM_STEP_NODELIST": "", "SLURM_STEP_NUM_NODES": 2}, "NODELIST names no host"),
        (["--nnodes=2", "--master-addr=localhost"], {}, "`localhost` cannot be the head"),
    ],
)
def test_settings_that_contradict_slurms_variables_are_refused(network, flags, changes, complaint):
    assert complaint in final_error(
        launch(network.add(), *flags, env=slurm_variables(1, 1, **changes)), 2
    )


def test_slurms_own_counts_are_shown_when_they_differ(host):
    env = slurm_variables(
        1,
        0,
        SLURM_STEP_NODELIST="a",
        SLURM_STEP_NUM_TASKS=None,
        SLURM_NTASKS=1,
        SLURM_NTASKS_PER_NODE=2,
    )
    assert "1 task (from SLURM_NTASKS), though 2 a node" in launch(host, env=env).finish().err


@pytest.mark.parametrize("scheduler", ["indexed job", "pytorchjob", "trainer", "skypilot"])
def test_nodes_meet_from_the_variables_of_kubernetes_and_skypilot(network, scheduler):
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


def pytorch_job(kind, name, index):
    """Returns the variables that Kubeflow gives a pod."""
    master = "localhost" if kind == "old" and index == 0 else f"{name}-master-0"
    plain = {"MASTER_ADDR": master, "MASTER_PORT": 23456, "RANK": index, "WORLD_SIZE": 2}
    elastic = {"PET_RDZV_BACKEND": "c10d", "PET_RDZV_ENDPOINT": f"{name}-worker-0:23456"}
    variables = elastic | {"PET_NNODES": 2} if kind == "elastic" else plain
    return variables | {"KUBERNETES_SERVICE_HOST": "k"}


@pytest.mark.parametrize("kind", ["plain", "old", "elastic"])
def test_two_pytorchjobs_with_one_command_stay_apart_at_one_store(privileged, user, kind):
    def pod(name, index):
        named = with_hostname(user, f"{name}-master-0" if index == 0 else f"{name}-worker-0")
        return named.using(**pytorch_job(kind, name, index))

    script = "echo $MUSTER_JOB $WORLD_SIZE"
    order = [("llama", 0), ("gemma", 1), ("gemma", 0), ("llama", 1)]
    launchers = [launch(pod(*each), script=script) for each in order]
    assert [each.finish().out for each in launchers] == [f"{name} 2\n" for name, _ in order]
    # Clients take the same names.
    assert [pod(*each).run(MUSTER, "add", "n", 1).out.strip() for each in order] == list("1122")


def pods_on_the_hosts_network(network):
    """Returns two pods of an Indexed Job. Their hosts' names happen to look like pods' names."""
    store = network.add("head").serve(bind=None)
    nodes = [network.add(name) for name in ("gpu-0", "gpu-7")]
    for node in nodes:
        hosts = node.folder / "hosts"
        hosts.write_text("# Kubernetes-managed hosts file (host network).\n" + hosts.read_text())
    variables = {"MUSTER_ADDR": store.address, "PET_NNODES": 2}
    return [node.using(JOB_COMPLETION_INDEX=i, **variables) for i, node in enumerate(nodes)]


def test_indexed_jobs_on_the_hosts_network_are_named_by_their_launch_ids(network):
    pods = pods_on_the_hosts_network(network)
    order = [("a1", 0), ("b2", 1), ("b2", 0), ("a1", 1)]
    launchers = [
        launch(pods[i], script="echo $MUSTER_JOB", env={"MUSTER_LAUNCH_ID": uid})
        for uid, i in order
    ]
    assert [each.finish().out for each in launchers] == [f"job-{uid}\n" for uid, _ in order]


def test_an_indexed_job_that_shows_no_name_runs_and_is_told_how_to_get_one(network):
    launchers = [launch(pod) for pod in pods_on_the_hosts_network(network)]
    assert sorted(ranks(launchers)) == [["0/2"], ["1/2"]]
    assert "set MUSTER_JOB from the field" in launchers[0].err


def c10d_flags(port):
    return ["--nnodes=3", "--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}"]


def test_c10d_assigns_node_ranks_when_every_node_says_0(host, port):
    launchers = [launch(host, *c10d_flags(port), "--node_rank=0") for _ in range(3)]
    assert sorted(ranks(launchers)) == [["0/3"], ["1/3"], ["2/3"]]
    assert sum("another node also has node rank 0" in each.err for each in launchers) == 2


def test_c10d_honours_node_ranks_that_differ(host, port):
    launchers = [launch(host, *c10d_flags(port), f"--node_rank={rank}") for rank in (2, 0, 1)]
    assert ranks(launchers) == [["2/3"], ["0/3"], ["1/3"]]
    assert not any("warning" in each.err for each in launchers)


def test_a_repeated_node_rank_does_not_pair_the_nodes_of_two_unnamed_jobs(user):
    flags = ["--nnodes=2", "--rdzv-backend=c10d", "--node_rank=0"]
    first = launch(user, *flags, script="echo one")
    user.await_status("1 of 2")
    assert "disagree on the script's arguments" in final_error(
        launch(user, *flags, script="echo two"), 6
    )
    assert launch(user, *flags, script="echo one").finish().out == first.finish().out == "one\n"


@pytest.mark.parametrize("meeting", ["--rdzv-backend=c10d", "--rdzv-backend=static", "a store"])
def test_the_jobs_of_a_job_set_make_one_world(network, meeting):
    pods = [network.add(f"llama-w-{job}-{index}") for job in range(2) for index in range(2)]
    for pod in pods:
        for each in pods:
            pod.add_hosts_entry(f"{each.name}.llama", each.address)
    if meeting == "a store":
        flags = ["--job=llama", "--addr", network.add().serve(bind=None).address]
    else:
        flags = [meeting, "--rdzv-endpoint=llama-w-0-0.llama:29400"]
    launchers = [
        launch(pod, "--nnodes=4", *flags, env={"JOB_COMPLETION_INDEX": pod.name[-1]})
        for pod in pods
    ]
    assert sorted(ranks(launchers)) == [[f"{rank}/4"] for rank in range(4)]
    assert sum("another node also has node rank" in each.err for each in launchers) == 2


def test_a_list_of_hosts_gives_the_number_of_nodes(network):
    store = network.add("head").serve(bind=None)
    nodes = [network.add(f"gpu-{i}") for i in (1, 2)]
    launchers = [launch(node, "--hosts=gpu-[1-2]", "--addr", store.address) for node in nodes]
    assert ranks(launchers) == [["0/2"], ["1/2"]]
    assert "the job has 2 (from --hosts)" in final_error(launch(nodes[0], "--hosts=gpu-[1-2]"), 2)


def test_mpirun_outside_slurm_gives_the_size_and_needs_a_place_to_meet(network):
    nodes = [network.add() for _ in range(2)]
    env = {"OMPI_COMM_WORLD_SIZE": 2, "OMPI_COMM_WORLD_LOCAL_SIZE": 1}
    assert "pass --master-addr" in final_error(launch(nodes[0], env=env), 2)
    launchers = [launch(node, "--master-addr", nodes[1].address, env=env) for node in nodes]
    assert ranks(launchers) == [["0/2"], ["1/2"]]


def test_a_launcher_in_a_pod_exits_143_only_for_its_own_sigterm(user, tmp_path):
    pod = user.using(KUBERNETES_SERVICE_HOST="k")
    flags = ["--nnodes=2", "--result", tmp_path / "result"]
    deleted, other = (launch_waiting_in(tmp_path, pod, *each) for each in (flags, flags[:1]))
    for launcher in (deleted, other):
        await_up(launcher)
    deleted.signal(15)
    deleted.finish(143)
    other.finish(1)
    assert json.loads((tmp_path / "result").read_text())["exit_code"] == 143


@pytest.fixture
def slurm_nodes(network):
    nodes = [network.add(name) for name in ("gpu-09", "gpu-10")]
    for node in nodes:
        for name, other in zip(("gpu-09", "gpu-10"), nodes, strict=True):
            node.add_hosts_entry(name, other.address)
    return [node.using(**slurm_variables(7, index)) for index, node in enumerate(nodes)]


def test_a_short_list_of_hosts_does_not_split_a_step_into_several_jobs(slurm_nodes):
    launchers = [launch(node, "--hosts=gpu-09") for node in slurm_nodes]
    assert ranks(launchers) == [["0/2"], ["1/2"]]
    assert "is not among --hosts" in launchers[0].err


@pytest.mark.parametrize(
    ("given", "master", "expected"), [((0, 0), "gpu-09", "01"), ((1, 0), "gpu-10", "10")]
)
def test_node_rank_0_on_slurms_second_node_makes_one_job(slurm_nodes, given, master, expected):
    launchers = [
        launch(node, "--nnodes=2", "--master_addr", master, "--node_rank", rank)
        for node, rank in zip(slurm_nodes, given, strict=True)
    ]
    assert ranks(launchers) == [[f"{rank}/2"] for rank in expected]
    assert "--node-rank is 0, but SLURM_NODEID is 1" in launchers[1].err


def test_a_listed_host_whose_place_another_has_taken_is_named(user):
    launchers = [launch(user, "--hosts=127.0.0.1,192.0.2.7") for _ in range(2)]
    for launcher in launchers:
        assert "the job runs without 192.0.2.7 of --hosts" in launcher.finish().err
