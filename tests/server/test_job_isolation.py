"""Under default settings, ranks of two jobs never meet."""

import sys

import pytest

from support import tcpstore as op
from support.fake_clock import FakeClock
from support.launcher import WAIT_FOR_GO, await_up, launch
from support.processes import MUSTER, eventually
from support.raw_requests import torch_address
from support.tcpstore import RawTorchClient, gloo_address
from support.training import ON_LOOPBACK, PYTHON, TORCHRUN

SHARE = "import muster, sys; print(muster.share(sys.argv[1:]))"
URL = "import torch.distributed as d; d.init_process_group('gloo', init_method='muster://')"
GLOO = "/default_pg/0//cpu//0/"
NCCL = "/default_pg/0//cuda//0"


def start(host, source, rank, *arguments, **env):
    env |= {"RANK": rank, "WORLD_SIZE": 2, **ON_LOOPBACK}
    return host.start(sys.executable, "-c", source, *arguments, env=env)


@pytest.mark.parametrize("source", [SHARE, URL], ids=["share", "url"])
def test_unnamed_jobs_with_different_arguments_do_not_meet(user, source):
    start(user, source, 0, "--lr=0.1", "--hf-token=sesame")
    user.await_status("1 of 2")
    error = start(user, source, 1, "--lr=0.2", "--hf-token=sesame").finish(1).err
    assert "disagree on the user, the program or its arguments" in error
    assert "MUSTER_JOB" in error
    assert "sesame" not in error + user.status()


def test_a_number_that_is_not_each_ones_rank_tells_two_jobs_apart(user):
    start(user, SHARE, 0, "--epochs", 1)
    user.await_status("1 of 2")
    assert "disagree" in start(user, SHARE, 1, "--epochs", 0).finish(1).err
    assert start(user, SHARE, 1, "--epochs", 1).finish().out == "['--epochs', '1']\n"


@pytest.mark.parametrize(
    ("arguments", "env"),
    [("--rank {}", {}), ("--rank={} --epochs 1", {}), ("--data=/disk{}", {"MUSTER_JOB": "named"})],
)
def test_own_ranks_may_differ_and_in_a_named_job_anything_may(user, arguments, env):
    ranks = [start(user, SHARE, rank, *arguments.format(rank).split(), **env) for rank in (0, 1)]
    assert {rank.finish().out for rank in ranks} == {f"{arguments.format(0).split()}\n"}


def test_unnamed_launchers_of_a_sweep_neither_pair_nor_become_spares(user, tmp_path):
    def node(rate):
        return launch(user, "--nnodes=2", script=f"lr={rate}" + WAIT_FOR_GO, cwd=tmp_path)

    first = node(1)
    user.await_status("1 of 2")
    assert "--job" in node(2).finish(6).err
    second = node(1)
    await_up(first)
    assert "disagree on the script's arguments" in node(2).finish(6).err
    (tmp_path / "go").touch()
    assert [each.finish().out.count("up rank") for each in (first, second)] == [1, 1]


def test_experiments_whose_programs_share_a_file_name_do_not_meet(user, tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "train.py").write_text(SHARE)
    (tmp_path / "link").symlink_to(tmp_path / "a")

    def rank(number, folder, path):
        env = {"RANK": number, "WORLD_SIZE": 2}
        return user.start(sys.executable, path, env=env, cwd=tmp_path / folder)

    def node(_number, folder, path):
        env = {"PYTHON_EXEC": sys.executable}
        return user.start(MUSTER, "run", "--nnodes=2", path, env=env, cwd=tmp_path / folder)

    for begin, code in ((rank, 1), (node, 6)):
        first = begin(0, "a", "train.py")
        user.await_status("1 of 2")
        assert "disagree" in begin(1, "b", "train.py").finish(code).err
        second = begin(1, "link", tmp_path / "link" / "train.py")
        assert [each.finish().out for each in (second, first)] == ["[]\n"] * 2


@pytest.mark.parametrize(
    ("launcher", "code"),
    [
        ([MUSTER, "run"], 6),
        ([*TORCHRUN, "--rdzv-backend=muster"], 1),
        ([*TORCHRUN, "--rdzv-backend=muster", "--role=trainer"], 1),
    ],
    ids=["run", "backend", "role"],
)
def test_one_command_line_in_two_folders_is_two_jobs(user, tmp_path, launcher, code):
    def node(name):
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "train.sh").write_text(f"echo {name}")
        command = [*launcher, "--nnodes=2", "--no-python", "sh", "train.sh"]
        return user.start(*command, env=ON_LOOPBACK, cwd=tmp_path / name)

    first = node("a")
    user.await_status("1 of 2")
    assert "working folder" in node("b").finish(code).err
    assert [each.finish().out for each in (node("a"), first)] == ["a\n"] * 2


def test_scripts_that_change_their_folder_are_still_told_apart(user, tmp_path):
    def rank(number, name):
        (tmp_path / name).mkdir()
        (tmp_path / name / "train.py").write_text(f"import os; os.chdir('..'); {SHARE}")
        env = {"RANK": number, "WORLD_SIZE": 2}
        return user.start(sys.executable, "train.py", env=env, cwd=tmp_path / name)

    rank(0, "a")
    user.await_status("1 of 2")
    assert "disagree" in rank(1, "b").finish(1).err


def holder_of(user, job):
    return user.using(MUSTER_TOKEN=user.run(MUSTER, "token", "--job", job).out.strip())


def test_a_token_does_not_name_a_job(user):
    alice = holder_of(user, "alice")
    first = launch(alice, "--nnodes=2", script="lr=1")
    user.await_status("1 of 2")
    assert (
        "disagree on the script's arguments"
        in launch(alice, "--nnodes=2", script="lr=2").finish(6).err
    )
    launch(alice, "--nnodes=2", script="lr=1").finish()
    first.finish()

    start(alice, SHARE, 0, "--lr=0.1")
    user.await_status("1 of 2")
    after_env = ["sh", "-c", 'eval "$(muster env)"; exec "$@"', "-", sys.executable, "-c", SHARE]
    second = alice.run(*after_env, "--lr=0.2", env={"RANK": 1, "WORLD_SIZE": 2}, code=1)
    assert "disagree on the user, the program or its arguments" in second.err


def test_nor_does_it_in_a_client_that_was_pickled(user):
    source = "import muster, pickle; pickle.loads(pickle.dumps(muster.Client())).join()"
    alice = holder_of(user, "alice")
    start(alice, source, 0, "--lr=0.1")
    user.await_status("1 of 2")
    assert "disagree" in start(alice, source, 1, "--lr=0.2").finish(1).err


def test_a_script_cannot_carry_on_in_the_last_job_when_env_fails(user):
    owner = user.using(MUSTER_TOKEN=user.run(MUSTER, "token").out.strip())
    script = """
eval "$(muster env --job a)"; muster set result a
eval "$(muster env --job b)" || echo "failed, port=$MASTER_PORT"
muster set result b
"""
    shell = owner.run("sh", "-c", script, code=6)
    assert shell.out == "failed, port=\n"
    assert "an earlier `muster env`" in shell.err
    assert user.run(MUSTER, "get", "result", "--job=a").out == "a"


def test_a_schedulers_jobs_stay_apart_under_one_token(user):
    alice = holder_of(user, "alice")
    in_slurm = alice.using(SLURM_JOB_ID=7)
    assert "MUSTER_JOB=alice/slurm-7\n" in in_slurm.run(MUSTER, "env").out
    assert launch(in_slurm, script="echo $MUSTER_JOB").finish().out == "alice/slurm-7\n"
    in_skypilot = alice.using(SKYPILOT_NODE_IPS="10.0.0.1", SKYPILOT_TASK_ID="sky-7")
    assert "MUSTER_JOB=alice/sky-7\n" in in_skypilot.run(MUSTER, "env").out


@pytest.mark.parametrize("hosted", [False, True])
def test_a_spare_whose_command_never_ran_does_not_exit_0(user, host, port, tmp_path, hosted):
    if hosted:
        flags = ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}"]
        where, user = host, host.using(MUSTER_ADDR=f"127.0.0.1:{port}")
    else:
        where, flags = user, ["--job=j"]

    def node(rate):
        return launch(where, "--nnodes=2", *flags, script=f"lr={rate}" + WAIT_FOR_GO, cwd=tmp_path)

    members = [node(1), node(1)]
    await_up(members[0])
    spare, other = node(1), node(2)
    eventually(lambda: user.run(MUSTER, "status", "--json").json["jobs"][0]["joining"] == 2)
    (tmp_path / "go").touch()
    assert "without needing this spare" in spare.finish().err
    assert "this node's command was not run" in other.finish(6).err


def test_unnamed_torchrun_jobs_do_not_meet_but_their_own_flags_may_differ(user):
    def agent(word, *flags):
        command = [*TORCHRUN, "--rdzv-backend=muster", "--nnodes=2", *flags]
        return user.start(*command, "--no-python", "echo", word, env=ON_LOOPBACK)

    first = agent("a")
    user.await_status("1 of 2")
    assert "disagree on the user, the program" in agent("b").finish(1).err
    assert [each.finish().out for each in (agent("a", "--node-rank=1"), first)] == ["a\n"] * 2


def test_a_warning_about_arguments_does_not_show_them(user):
    nodes = [
        launch(user, "--job=j", "--nnodes=2", script=f": --hf-token sesame{n}") for n in (1, 2)
    ]
    for node in nodes:
        assert "nodes pass the script different arguments" in node.finish().err
        assert "sesame" not in node.err


@pytest.mark.parametrize("key", [f"{GLOO}0", NCCL], ids=["gloo", "nccl"])
def test_a_second_rank_0_on_a_port_is_cut_off(store, user, key):
    first = RawTorchClient(store.port, 11).send(op.SET, key, gloo_address("a", 2)).sync()
    assert RawTorchClient(store.port, 21).send(op.SET, key, gloo_address("b", 2)).is_closed()
    assert first.send(op.GET, key).value() == gloo_address("a", 2)
    assert "rank 0 is claimed twice" in user.status()
    assert "a port serves one job at a time" in user.status()


def test_new_workers_are_cut_off_while_the_old_ones_are_connected(store, user):
    old = [
        RawTorchClient(store.port, 11 + r).send(op.SET, f"{GLOO}{r}", gloo_address("a", 2)).sync()
        for r in (0, 1)
    ]
    old[1].socket.close()
    user.await_status("1 PyTorch client connected")
    assert RawTorchClient(store.port, 22).send(op.SET, f"{GLOO}1", gloo_address("a", 2)).is_closed()
    assert "whose peers are still connected" in user.status()


def test_a_real_second_rank_0_fails_at_once(user):
    source = "import torch.distributed as d; d.init_process_group('gloo')"
    command = ["sh", "-c", 'eval "$(muster env)"; exec "$@"', "-", PYTHON, "-c", source]
    env = {"WORLD_SIZE": 2, **ON_LOOPBACK}
    first = user.start(*command, env=env | {"RANK": 0})
    user.await_status("1 of 2")
    user.run(*command, env=env | {"RANK": 0}, code=1)
    assert first.running


def test_two_ranks_0_that_are_about_to_start_stop_both_jobs(store, user):
    def shell(script):
        return user.start("bash", "-c", script, env={"RANK": 0}, stdin=None)

    ready = 'eval "$(muster env)" && echo "port $MASTER_PORT ."'
    first = shell(f"{ready}; bash -c '{ready}'; {ready}; read -r")
    first.expect(f"port {store.port} ", 3)
    RawTorchClient(store.port)
    first = shell(f"{ready}; read -r")
    first.expect("port ")
    assert "rank 0 is claimed twice" in shell("muster env; exit $?").finish(6).err
    rank = RawTorchClient(store.port, greeting=b"")
    rank.socket.sendall(op.VALIDATE)
    assert rank.is_closed()
    store.expect("closed the connection of a PyTorch client.*claimed twice")
    first.kill()
    shell(ready).expect(f"port {store.port} ")
    RawTorchClient(store.port)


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


@pytest.mark.unsanitized
def test_a_port_goes_to_another_job_only_after_a_reset(network, tmp_path):
    node = network.add()
    clock = FakeClock(tmp_path)
    user = node.using(MUSTER_ADDR="127.0.0.1")
    store = node.start(MUSTER, "serve", "--job-ports=30000", env=clock.env)
    first = torch_address(user, "--job=first")
    clock.set_offset("+2h")
    assert "`muster reset`" in user.run(MUSTER, "env", "--job=second", code=6).err
    store.expect("job `first` has left its own unused for longest")
    user.run(MUSTER, "reset", "--job=first")
    assert torch_address(user, "--job=second") == first


def test_a_job_gets_its_port_again_from_a_store_that_lost_its_state(network):
    user = network.add().using(MUSTER_ADDR="127.0.0.1")
    store = user.serve(port=29400)
    first = torch_address(user, "--job=first")
    store.kill()
    user.serve(port=29400)
    assert torch_address(user, "--job=second") != first
    assert torch_address(user, "--job=first") == first


def test_by_default_jobs_past_the_range_get_other_ports(network):
    user = network.add().using(MUSTER_ADDR="127.0.0.1")
    user.serve(port=29400)
    script = (
        "for i in $(seq 101); do muster env --job $i | grep MASTER_PORT; done | sort -u | wc -l"
    )
    assert user.run("sh", "-c", script).out == "101\n"
