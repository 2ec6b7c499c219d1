"""A token made with `muster token --job` gives access to that job and to no other."""

import pytest

from support.access import status_by_grpc, token_of
from support.launcher import launch
from support.processes import MUSTER, TOKEN
from support.raw_requests import http
from support.training import ON_LOOPBACK, TORCHRUN


def test_a_jobs_token_opens_that_job_alone(user, store):
    for job in ("llama", "llama/check", "llama2", "gemma"):
        user.run(MUSTER, "set", "k", job, "--job", job)
    token = token_of(user, "--job", "llama")
    holder = user.using(MUSTER_TOKEN=token)
    assert holder.run(MUSTER, "get", "k").out == "llama"
    assert token_of(holder, "--job=llama/check") == token_of(user, "--job=llama/check")
    for command in (
        ["get", "k"],
        ["set", "k", "x"],
        ["list"],
        ["reset"],
        ["status"],
        ["env"],
        ["token"],
    ):
        for job in ("llama2", "gemma", "default"):
            assert (
                "opens job `llama` alone" in holder.run(MUSTER, *command, "--job", job, code=6).err
            )
    shown = [job["name"] for job in holder.run(MUSTER, "status", "--json").json["jobs"]]
    assert shown == ["llama", "llama/check"]

    assert b"opens job `llama` alone" in status_by_grpc(store, token, b"\x0a\x05gemma")
    assert b"gemma" not in status_by_grpc(store, token, b"\x10\x01")
    bearer = f"Bearer {token}"
    status, data = http(f"http://{store.address}/page/data?job=gemma", bearer)
    assert (status, "llama" in data, "gemma" in data) == (200, True, False)
    assert http(f"http://{store.address}/metrics", bearer)[0] == 403


def test_a_jobs_token_cannot_be_turned_into_another(user):
    llama, gemma = (token_of(user, "--job", job).split(".") for job in ("llama", "gemma"))
    for forged in (".".join([*gemma[:2], llama[2]]), llama[2]):
        user.using(MUSTER_TOKEN=forged).run(MUSTER, "list", "--job=gemma", code=6)


def test_a_jobs_token_is_told_nothing_of_jobs_that_wait_beside_it(user):
    user.scripted_client(MUSTER_JOB="gemma").begin("join", world_size=2)
    user.await_status("1 of 2")
    token = token_of(user, "--job", "llama")
    for env, told in [({"MUSTER_JOB": "llama"}, True), ({"MUSTER_TOKEN": token}, False)]:
        error = (
            user.scripted_client(**env).begin("join", world_size=2, timeout=0.1).error("timed_out")
        )
        assert ("gemma" in error) == told


def test_a_jobs_token_runs_the_check_and_the_job(user):
    holder = user.using(MUSTER_TOKEN=token_of(user, "--job", "llama"))
    assert launch(holder, "--check", script="echo $MUSTER_JOB").finish().out == "llama\n"


def test_a_name_that_a_jobs_token_does_not_open_is_told_one_that_it_does(user):
    holder = user.using(MUSTER_TOKEN=token_of(user, "--job", "alice"))
    assert "name the job `alice/exp1`" in launch(holder, "--job=exp1").finish(6).err


def test_a_jobs_token_does_not_stop_a_command_line_of_torchruns(user, host, port):
    holder = host.using(MUSTER_TOKEN=token_of(user, "--job", "alice"))
    flags = [
        "--nnodes=2",
        "--rdzv-backend=c10d",
        f"--rdzv-endpoint=127.0.0.1:{port}",
        "--rdzv-id=exp1",
    ]
    nodes = [launch(holder, *flags, script="echo $TORCHELASTIC_RUN_ID") for _ in range(2)]
    assert [node.finish().out for node in nodes] == ["exp1\n"] * 2


def test_env_leaves_the_shell_a_token_for_the_job_alone(user):
    script = 'eval "$(muster env --job llama)"; echo "$MUSTER_TOKEN"'
    assert user.using(MUSTER_TOKEN=TOKEN).run("sh", "-c", script).out.strip() == token_of(
        user, "--job=llama"
    )
    assert user.using(MUSTER_TOKEN=None).run("sh", "-c", script).out == "\n"


@pytest.mark.parametrize("launcher", ["run", "torchrun"])
def test_workers_get_a_token_for_their_job_alone(user, launcher):
    owner = user.using(MUSTER_TOKEN=TOKEN, **ON_LOOPBACK)
    script = "env; muster set k v && ! muster list --job other"
    if launcher == "run":
        process = launch(owner, "--job=llama", script=script)
    else:
        backend = ["--rdzv-backend=muster", "--rdzv-id=llama"]
        process = owner.start(*TORCHRUN, *backend, "--no-python", "sh", "-c", script)
    assert f"MUSTER_TOKEN={token_of(user, '--job=llama')}\n" in process.finish().out
    assert TOKEN not in process.out
