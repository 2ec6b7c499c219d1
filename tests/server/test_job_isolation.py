"""Under default settings, processes of two different jobs never join one rendezvous, even if
neither job has a name."""

import sys

import pytest

from support.access import holder_of
from support.launcher import WAIT_FOR_GO, await_up, launch
from support.processes import MUSTER, eventually
from support.training import ON_LOOPBACK, TORCHRUN

SHARE = "import muster, sys; print(muster.share(sys.argv[1:]))"
URL = "import torch.distributed as d; d.init_process_group('gloo', init_method='muster://')"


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


def test_a_token_does_not_name_a_job_in_a_client_that_was_pickled(user):
    source = "import muster, pickle; pickle.loads(pickle.dumps(muster.Client())).join()"
    alice = holder_of(user, "alice")
    start(alice, source, 0, "--lr=0.1")
    user.await_status("1 of 2")
    assert "disagree" in start(alice, source, 1, "--lr=0.2").finish(1).err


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
