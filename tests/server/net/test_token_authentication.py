"""The store requires its token over every protocol, and the token never shows in errors, logs or
pickles."""

import base64
import os
import pickle
import pty
import select
import subprocess
from pathlib import Path

import muster
import pytest

from support.access import GIVEN_TOKEN, status_by_grpc
from support.processes import MUSTER, TIMEOUT, clean_environment
from support.raw_requests import LONG_TIMEOUT_FLAG, http


@pytest.fixture
def store_with_token(host, tmp_path):
    (tmp_path / "token").write_text(GIVEN_TOKEN + "\n")
    store = host.serve("--token-file", tmp_path / "token")
    store.user = host.using(MUSTER_ADDR=store.address, XDG_CONFIG_HOME=tmp_path)
    yield store
    assert "sesame" not in store.out + store.err


def test_a_wrong_or_missing_token_is_named_at_once(store_with_token):
    user = store_with_token.user
    user.using(MUSTER_TOKEN=GIVEN_TOKEN).run(MUSTER, "set", "k", "v")
    for command in (["get", "k"], ["check"], ["run", "--no-python", "true"]):
        words = [MUSTER, command[0], LONG_TIMEOUT_FLAG, *command[1:]]
        assert "needs a token, and none was given" in user.run(*words, code=6).err
        for wrong in (GIVEN_TOKEN[:-1], GIVEN_TOKEN + "0"):
            error = user.using(MUSTER_TOKEN=wrong).run(*words, code=6).err
            assert "is not the store's" in error
            assert "sesame" not in error
    store_with_token.expect("a caller from 127.0.0.1 was refused: the token")


def test_shell_mistakes_neither_open_the_store_nor_show_the_token(host):
    assert "MUSTER_TOKEN is empty" in host.using(MUSTER_TOKEN="").run(MUSTER, "serve", code=2).err
    assert host.run(MUSTER, "token", "--job", "", code=2).out == ""
    for command in ("status", "run"):
        assert "sesame" not in host.run(MUSTER, command, f"--token={GIVEN_TOKEN}", code=2).err
        assert "sesame" not in host.run(MUSTER, command, f"--secret={GIVEN_TOKEN}", code=2).err
    quoted = host.using(MUSTER_ADDR=f"10.0.0.5:29400 MUSTER_TOKEN={GIVEN_TOKEN}")
    assert "sesame" not in quoted.run(MUSTER, "status", code=2).err


def test_a_refusal_says_where_the_wrong_token_came_from(store_with_token, tmp_path):
    (tmp_path / "wrong").write_text("wrong")
    user = store_with_token.user.using(MUSTER_TOKEN=GIVEN_TOKEN)
    error = user.run(MUSTER, "list", "--token-file", tmp_path / "wrong", code=6).err
    assert "from --token-file, which overrides MUSTER_TOKEN" in error
    with (
        muster.Client(store_with_token.address, token="wrong") as client,
        pytest.raises(muster.DeniedError, match="from the `token` option"),
    ):
        client.get("k")


def test_http_needs_the_token_except_for_healthz(store_with_token):
    basic = "Basic " + base64.b64encode(f"anyone:{GIVEN_TOKEN}".encode()).decode()
    assert http(f"http://{store_with_token.address}/healthz")[0] == 200
    for path in ("/", "/metrics", "/page/data"):
        given = [None, "Bearer wrong", "Basic !", GIVEN_TOKEN, f"Bearer {GIVEN_TOKEN}", basic]
        statuses = [http(f"http://{store_with_token.address}{path}", each)[0] for each in given]
        assert statuses == [401] * 4 + [200] * 2


def test_plain_grpc_sends_the_token_as_metadata(store_with_token):
    assert b"needs a token" in status_by_grpc(store_with_token)
    assert b"token" not in status_by_grpc(store_with_token, GIVEN_TOKEN)


def test_a_store_still_checks_tokens_when_openssl_offers_no_sha_256(host, tmp_path):
    (tmp_path / "fips.cnf").write_text(
        "openssl_conf = init\n[init]\nalg_section = all\n[all]\ndefault_properties = fips=yes\n"
    )
    strict = host.using(OPENSSL_CONF=tmp_path / "fips.cnf")
    strict.run("openssl", "sha256", code=1)
    store = strict.using(MUSTER_TOKEN=GIVEN_TOKEN).serve()
    user = strict.using(MUSTER_ADDR=store.address)
    user.using(MUSTER_TOKEN=GIVEN_TOKEN).run(MUSTER, "set", "k", "v")
    for token in ("none", "wrong"):
        user.using(MUSTER_TOKEN=token).run(MUSTER, "get", "k", code=6)
    assert b"needs a token" in status_by_grpc(store)
    assert http(f"http://{store.address}/metrics")[0] == 401


def test_python_keeps_the_token_out_of_arguments_and_pickles(store_with_token, monkeypatch):
    with muster.Client(store_with_token.address, token=GIVEN_TOKEN) as client:
        client.set("k", "v")
        pickled = pickle.dumps(client)
        assert b"sesame" not in pickled
        assert b"sesame" not in Path(f"/proc/{client._bridge._process.pid}/cmdline").read_bytes()
    with pickle.loads(pickled) as copy, pytest.raises(muster.DeniedError, match="MUSTER_TOKEN"):
        copy.get("k")
    monkeypatch.setenv("MUSTER_TOKEN", GIVEN_TOKEN)
    with pickle.loads(pickled) as copy:
        assert copy.get("k") == b"v"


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
