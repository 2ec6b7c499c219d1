"""The token file, ~/.config/muster/token: how it is made and read, and when it is refused."""

import os
import re

import pytest

from support.access import GIVEN_TOKEN, token_of
from support.launcher import launch
from support.processes import MUSTER


@pytest.fixture
def new_user(host, tmp_path):
    """A user who has no token file yet. `file` is where it will be made."""
    user = host.using(HOME=tmp_path, XDG_CONFIG_HOME=None)
    user.file = tmp_path / ".config/muster/token"
    return user


def test_serve_makes_a_private_token_that_its_user_needs_no_flag_for(new_user):
    store = new_user.serve()
    token = new_user.file.read_text().strip()
    assert len(token) >= 32
    modes = [path.stat().st_mode & 0o777 for path in (new_user.file, new_user.file.parent)]
    assert modes == [0o600, 0o700]
    assert token_of(new_user) == token
    assert new_user.run(MUSTER, "add", "n", 1, "--addr", store.address).out == "1\n"
    assert token not in store.out + store.err


def test_a_client_may_start_before_the_store_has_made_the_token(new_user, port):
    client = new_user.start(MUSTER, "add", "n", 1, "--addr", port)
    client.expect("connection refused")
    new_user.serve(port=port)
    assert client.finish().out == "1\n"


def test_many_processes_that_make_the_file_at_once_get_one_token(new_user):
    makers = [
        new_user.start("sh", "-c", "read -r _; exec muster token", stdin=None) for _ in range(32)
    ]
    for maker in makers:
        maker.close_input(b"\n")
    assert {maker.finish().out for maker in makers} == {new_user.file.read_text()}
    assert os.listdir(new_user.file.parent) == ["token"]


@pytest.mark.parametrize("form", ["\ufeff{}", "{}\r\n", "\n\n {} \r\n\r\n", "\ufeff\r\n{}\r\n"])
def test_a_byte_order_mark_and_blank_lines_in_a_token_file_are_ignored(new_user, form):
    token = token_of(new_user)
    new_user.file.write_bytes(form.format(token).encode())
    assert token_of(new_user) == token_of(new_user, "--token-file", new_user.file) == token


def test_a_file_that_others_can_read_is_refused_unless_it_is_named(new_user):
    store = new_user.serve()
    new_user.file.chmod(0o644)
    for command in (["serve", "--port=0"], ["token"], ["list", "--addr", store.address]):
        assert f"chmod 600 {new_user.file}" in new_user.run(MUSTER, *command, code=6).err
    new_user.run(MUSTER, "list", "--addr", store.address, "--token-file", new_user.file)


@pytest.mark.parametrize("home", ["missing", "read-only"])
def test_an_unwritable_home_folder_stops_serve_but_not_run(host, users, home):
    user = users.on(host, 4001).using(HOME=users.root / ("missing" if home == "missing" else ""))
    for command in (["serve", "--port=0"], ["token"]):
        error = user.run(user.muster, *command, code=2).err
        assert re.search(
            "cannot keep a token in .*/.config/muster/token.*\n.*XDG_CONFIG_HOME", error
        )
    assert launch(user, script="muster add n 1").finish().out == "1\n"


@pytest.mark.parametrize("text", ["", "sesame two words", "sesame\0", "sesame" * 200])
def test_a_file_that_holds_no_token_is_refused_and_not_shown(host, tmp_path, text):
    (tmp_path / "bad").write_text(text)
    for command in ("serve", "status"):
        error = host.run(MUSTER, command, "--token-file", tmp_path / "bad", code=2).err
        assert "a token is one word" in error
        assert "sesame" not in error
    assert "sesame" not in host.run(MUSTER, "status", "--token-file", GIVEN_TOKEN, code=2).err
