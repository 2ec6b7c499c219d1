"""The user's token file, tokens that are given, and tokens for one job."""

import base64
import os
import pickle
import pty
import re
import select
import subprocess
from pathlib import Path

import grpc
import muster
import pytest

from support.launcher import launch
from support.processes import MUSTER, TIMEOUT, TOKEN, clean_environment
from support.raw_requests import LONG_TIMEOUT_FLAG, http
from support.training import ON_LOOPBACK, TORCHRUN

GIVEN = "sesame-0123456789"


@pytest.fixture
def newcomer(host, tmp_path):
    """A user who has no token yet."""
    user = host.using(HOME=tmp_path, XDG_CONFIG_HOME=None)
    user.file = tmp_path / ".config/muster/token"
    return user


@pytest.fixture
def guarded(host, tmp_path):
    (tmp_path / "token").write_text(GIVEN + "\n")
    store = host.serve("--token-file", tmp_path / "token")
    store.user = host.using(MUSTER_ADDR=store.address, XDG_CONFIG_HOME=tmp_path)
    yield store
    assert "sesame" not in store.out + store.err


def token_of(host, *flags):
    return host.run(MUSTER, "token", *flags).out.strip()


def test_serve_makes_a_private_token_that_its_user_needs_no_flag_for(newcomer):
    store = newcomer.serve()
    token = newcomer.file.read_text().strip()
    assert len(token) >= 32
    modes = [path.stat().st_mode & 0o777 for path in (newcomer.file, newcomer.file.parent)]
    assert modes == [0o600, 0o700]
    assert token_of(newcomer) == token
    assert newcomer.run(MUSTER, "add", "n", 1, "--addr", store.address).out == "1\n"
    assert token not in store.out + store.err


def test_a_client_may_start_before_the_store_has_made_the_token(newcomer, port):
    client = newcomer.start(MUSTER, "add", "n", 1, "--addr", port)
    client.expect("connection refused")
    newcomer.serve(port=port)
    assert client.finish().out == "1\n"


def test_many_processes_that_make_the_file_at_once_get_one_token(newcomer):
    makers = [
        newcomer.start("sh", "-c", "read -r _; exec muster token", stdin=None) for _ in range(32)
    ]
    for maker in makers:
        maker.close_input(b"\n")
    assert {maker.finish().out for maker in makers} == {newcomer.file.read_text()}
    assert os.listdir(newcomer.file.parent) == ["token"]


@pytest.mark.parametrize("form", ["\ufeff{}", "{}\r\n", "\n\n {} \r\n\r\n", "\ufeff\r\n{}\r\n"])
def test_a_token_file_as_people_save_it_gives_the_same_token(newcomer, form):
    token = token_of(newcomer)
    newcomer.file.write_bytes(form.format(token).encode())
    assert token_of(newcomer) == token_of(newcomer, "--token-file", newcomer.file) == token


def test_a_file_that_others_can_read_is_refused_unless_it_is_named(newcomer):
    store = newcomer.serve()
    newcomer.file.chmod(0o644)
    for command in (["serve", "--port=0"], ["token"], ["list", "--addr", store.address]):
        assert f"chmod 600 {newcomer.file}" in newcomer.run(MUSTER, *command, code=6).err
    newcomer.run(MUSTER, "list", "--addr", store.address, "--token-file", newcomer.file)


@pytest.mark.parametrize("home", ["missing", "read-only"])
def test_a_home_that_takes_no_token_stops_serve_but_not_run(host, users, home):
    user = users.on(host, 4001).using(HOME=users.root / ("missing" if home == "missing" else ""))
    for command in (["serve", "--port=0"], ["token"]):
        error = user.run(user.muster, *command, code=2).err
        assert re.search(
            "cannot keep a token in .*/.config/muster/token.*\n.*XDG_CONFIG_HOME", error
        )
    assert launch(user, script="muster add n 1").finish().out == "1\n"


def test_a_wrong_or_missing_token_is_named_at_once(guarded):
    user = guarded.user
    user.using(MUSTER_TOKEN=GIVEN).run(MUSTER, "set", "k", "v")
    for command in (["get", "k"], ["check"], ["run", "--no-python", "true"]):
        words = [MUSTER, command[0], LONG_TIMEOUT_FLAG, *command[1:]]
        assert "needs a token, and none was given" in user.run(*words, code=6).err
        for wrong in (GIVEN[:-1], GIVEN + "0"):
            error = user.using(MUSTER_TOKEN=wrong).run(*words, code=6).err
            assert "is not the store's" in error
            assert "sesame" not in error
    guarded.expect("a caller from 127.0.0.1 was refused: the token")


@pytest.mark.parametrize("text", ["", "sesame two words", "sesame\0", "sesame" * 200])
def test_a_file_that_holds_no_token_is_refused_and_not_shown(host, tmp_path, text):
    (tmp_path / "bad").write_text(text)
    for command in ("serve", "status"):
        error = host.run(MUSTER, command, "--token-file", tmp_path / "bad", code=2).err
        assert "a token is one word" in error
        assert "sesame" not in error
    assert "sesame" not in host.run(MUSTER, "status", "--token-file", GIVEN, code=2).err


def test_slips_of_the_shell_neither_open_the_store_nor_show_the_token(host):
    assert "MUSTER_TOKEN is empty" in host.using(MUSTER_TOKEN="").run(MUSTER, "serve", code=2).err
    assert host.run(MUSTER, "token", "--job", "", code=2).out == ""
    for command in ("status", "run"):
        assert "sesame" not in host.run(MUSTER, command, f"--token={GIVEN}", code=2).err
        assert "sesame" not in host.run(MUSTER, command, f"--secret={GIVEN}", code=2).err
    quoted = host.using(MUSTER_ADDR=f"10.0.0.5:29400 MUSTER_TOKEN={GIVEN}")
    assert "sesame" not in quoted.run(MUSTER, "status", code=2).err


def test_a_refusal_says_where_the_wrong_token_came_from(guarded, tmp_path):
    (tmp_path / "wrong").write_text("wrong")
    user = guarded.user.using(MUSTER_TOKEN=GIVEN)
    error = user.run(MUSTER, "list", "--token-file", tmp_path / "wrong", code=6).err
    assert "from --token-file, which overrides MUSTER_TOKEN" in error
    with (
        muster.Client(guarded.address, token="wrong") as client,
        pytest.raises(muster.DeniedError, match="from the `token` option"),
    ):
        client.get("k")


def test_http_needs_it_except_for_healthz(guarded):
    basic = "Basic " + base64.b64encode(f"anyone:{GIVEN}".encode()).decode()
    assert http(f"http://{guarded.address}/healthz")[0] == 200
    for path in ("/", "/metrics", "/page/data"):
        given = [None, "Bearer wrong", "Basic !", GIVEN, f"Bearer {GIVEN}", basic]
        statuses = [http(f"http://{guarded.address}{path}", each)[0] for each in given]
        assert statuses == [401] * 4 + [200] * 2


def status_by_grpc(store, token=None, request=b""):
    with grpc.insecure_channel(store.address, [("grpc.enable_http_proxy", 0)]) as channel:
        metadata = [("authorization", f"Bearer {token}")] if token else []
        return channel.unary_unary("/muster.v1.Store/Status")(request, metadata=metadata)


def test_plain_grpc_sends_it_as_metadata(guarded):
    assert b"needs a token" in status_by_grpc(guarded)
    assert b"token" not in status_by_grpc(guarded, GIVEN)


def test_a_store_stays_shut_when_openssl_offers_no_sha_256(host, tmp_path):
    (tmp_path / "fips.cnf").write_text(
        "openssl_conf = init\n[init]\nalg_section = all\n[all]\ndefault_properties = fips=yes\n"
    )
    strict = host.using(OPENSSL_CONF=tmp_path / "fips.cnf")
    strict.run("openssl", "sha256", code=1)
    store = strict.using(MUSTER_TOKEN=GIVEN).serve()
    user = strict.using(MUSTER_ADDR=store.address)
    user.using(MUSTER_TOKEN=GIVEN).run(MUSTER, "set", "k", "v")
    for token in ("none", "wrong"):
        user.using(MUSTER_TOKEN=token).run(MUSTER, "get", "k", code=6)
    assert b"needs a token" in status_by_grpc(store)
    assert http(f"http://{store.address}/metrics")[0] == 401


def test_python_keeps_it_out_of_arguments_and_pickles(guarded, monkeypatch):
    with muster.Client(guarded.address, token=GIVEN) as client:
        client.set("k", "v")
        pickled = pickle.dumps(client)
        assert b"sesame" not in pickled
        assert b"sesame" not in Path(f"/proc/{client._bridge._process.pid}/cmdline").read_bytes()
    with pickle.loads(pickled) as copy, pytest.raises(muster.DeniedError, match="MUSTER_TOKEN"):
        copy.get("k")
    monkeypatch.setenv("MUSTER_TOKEN", GIVEN)
    with pickle.loads(pickled) as copy:
        assert copy.get("k") == b"v"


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


def test_the_quick_start_takes_one_command_and_one_pasted_line(network, users, cleanup):
    master, *nodes = (users.on(network.add(), 4001) for _ in range(3))
    terminal, its_side = pty.openpty()
    cleanup.callback(os.close, terminal)
    env = {k: str(v) for k, v in (clean_environment() | master.env).items() if v is not None}
    command = [*map(str, master.prefix), "muster", "serve"]
    store = cleanup.enter_context(
        subprocess.Popen(command, env=env, stdout=its_side, stderr=subprocess.PIPE)
    )
    cleanup.callback(store.kill)
    os.close(its_side)
    assert select.select([terminal], [], [], TIMEOUT)[0]
    line = os.read(terminal, 4096).decode().strip()
    token = master.run("muster", "token").out.strip()
    assert line == f"export MUSTER_ADDR=10.7.0.1:29400 MUSTER_TOKEN={token}"

    steps = f"{line}; muster check --nnodes 2 && muster run --nnodes 2 --no-python printenv RANK"
    shells = [node.start("sh", "-c", steps) for node in nodes]
    assert [shell.finish().out[-2:] for shell in shells] == ["0\n", "1\n"]
    store.terminate()
    assert token.encode() not in store.stderr.read()
