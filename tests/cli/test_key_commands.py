"""The commands that read and write keys: their output, their JSON and their exit codes."""

import base64

import pytest

from support.processes import MUSTER


def test_values_are_binary_safe(user):
    value = bytes(range(256)) * 40_000
    user.run(MUSTER, "set", "blob", "-", stdin=value)
    assert user.run(MUSTER, "get", "blob").out_bytes == value
    as_json = user.run(MUSTER, "get", "blob", "--json").json
    assert base64.b64decode(as_json["value"]["base64"]) == value


@pytest.mark.parametrize("value", ["", "-5", "[a,b]", "a b\nc", "naïve ✓", "a=b", "--flag"])
def test_values_are_stored_exactly_as_typed(user, value):
    user.run(MUSTER, "set", "k", *(["--"] if value.startswith("--") else []), value)
    assert user.run(MUSTER, "get", "k").out == value


def test_get_and_wait_block_until_their_keys_are_set(user):
    get, wait = user.start(MUSTER, "get", "a"), user.start(MUSTER, "wait", "a", "b")
    user.await_status("and 1 other")
    user.run(MUSTER, "set", "a", 1)
    assert get.finish().out == "1"
    wait.expect("not set: `b`")
    user.run(MUSTER, "set", "b", 2)
    wait.finish()


def test_a_conditional_set_writes_only_if_its_condition_holds(user):
    user.run(MUSTER, "set", "k", "first", "--if-absent")
    user.run(MUSTER, "set", "k", "second", "--if-absent", code=6)
    user.run(MUSTER, "set", "k", "third", "--if-equal", "second", code=6)
    user.run(MUSTER, "set", "k", "fourth", "--if-equal", "first")
    assert user.run(MUSTER, "get", "k").out == "fourth"


def test_add_refuses_text_and_overflow_and_changes_nothing(user):
    assert user.run(MUSTER, "add", "n", -3).out == "-3\n"
    for value in ("12abc", str(2**63 - 1)):
        user.run(MUSTER, "set", "n", value)
        assert "cannot add 1 to key `n`" in user.run(MUSTER, "add", "n", 1, code=6).err
        assert user.run(MUSTER, "get", "n").out == value


def test_append_list_delete_and_reset_act_on_the_jobs_keys(user):
    for key in ("b/2", "a", "b/1", "a"):
        user.run(MUSTER, "append", key, "x")
    assert user.run(MUSTER, "get", "a").out == "xx"
    assert user.run(MUSTER, "list", "b/").out == "b/1\nb/2\n"
    user.run(MUSTER, "delete", "b/1")
    assert user.run(MUSTER, "list", "--json").json == {"keys": ["a", "b/2"]}
    waiter = user.start(MUSTER, "get", "never")
    user.await_status("never")
    user.run(MUSTER, "reset")
    assert "was reset by" in waiter.finish(1).err
    assert user.run(MUSTER, "list").out == ""


def test_reset_spares_a_running_job_unless_forced(user):
    member = user.scripted_client()
    member.call("join", world_size=1)
    assert "it is running" in user.run(MUSTER, "reset", code=6).err
    user.run(MUSTER, "reset", "--force")
    assert "reset by" in member.begin("barrier", name="b").error("peer_failed")


def test_users_text_cannot_drive_a_terminal_or_forge_a_log_line(user, store):
    name = "a\x1b[2J\nerror: forged"
    error = user.run(MUSTER, "get", name, "--timeout", 0, code=3).err
    assert "a\\x1b[2J\\nerror: forged" in error
    assert "\x1b" not in error + store.err


def test_oversized_keys_and_values_are_refused(user):
    assert "16 KiB" in user.run(MUSTER, "set", "k" * 16385, "v", code=6).err
    assert "64 MiB" in user.run(MUSTER, "set", "k", "-", stdin=bytes(2**26 + 1), code=6).err
    user.run(MUSTER, "set", "k" * 16384, "-", stdin=bytes(2**26))
    assert user.run(MUSTER, "list").out == "k" * 16384 + "\n"
