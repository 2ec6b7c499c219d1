"""muster takes the job's name, its nodes and the store's address from the variables that Slurm,
Kubernetes and SkyPilot set."""

import pytest

from support.access import holder_of
from support.launcher import final_error, launch, ranks
from support.processes import MUSTER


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
