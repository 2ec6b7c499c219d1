"""The commands for keys, collectives and status: their output, their JSON and their exit codes."""

import base64
import re

import pytest

from support.processes import MUSTER


def test_every_command_has_help_with_an_example(host):
    commands = re.findall(r"^  ([a-z]+)  +[A-Z]", host.run(MUSTER, "--help").out, re.MULTILINE)
    assert {"serve", "check", "get", "barrier", "status"} <= set(commands)
    for command in commands:
        assert f"muster {command}" in host.run(MUSTER, command, "--help").out.split("Examples:")[1]


def test_values_are_binary_safe(user):
    value = bytes(range(256)) * 40_000
    user.run(MUSTER, "set", "blob", "-", stdin=value)
    assert user.run(MUSTER, "get", "blob").out_bytes == value
    as_json = user.run(MUSTER, "get", "blob", "--json").json
    assert base64.b64decode(as_json["value"]["base64"]) == value


@pytest.mark.parametrize("value", ["", "-5", "[a,b]", "a b\nc", "naïve ✓", "a=b", "--flag"])
def test_values_as_people_type_them(user, value):
    user.run(MUSTER, "set", "k", *(["--"] if value.startswith("--") else []), value)
    assert user.run(MUSTER, "get", "k").out == value


def test_get_and_wait_wait(user):
    get, wait = user.start(MUSTER, "get", "a"), user.start(MUSTER, "wait", "a", "b")
    user.await_status("and 1 other")
    user.run(MUSTER, "set", "a", 1)
    assert get.finish().out == "1"
    wait.expect("not set: `b`")
    user.run(MUSTER, "set", "b", 2)
    wait.finish()


def test_conditional_writes(user):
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


def test_append_list_delete_and_reset(user):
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


def test_broadcast_with_the_stores_world_size(host):
    user = host.using(MUSTER_ADDR=host.serve("--world-size", 3).address)
    ranks = [
        user.start(MUSTER, "broadcast", "v", f"from {r}", "--root", 1, env={"RANK": r})
        for r in range(3)
    ]
    assert [rank.finish().out for rank in ranks] == ["from 1"] * 3


def test_a_timeout_as_json(user):
    barrier = ["barrier", "b", "--rank", 1, "--world_size=4", "--timeout", "200ms", "--json"]
    error = user.run(MUSTER, *barrier, code=3).json["error"]
    assert (error["code"], error["arrived"], error["expected"]) == ("TIMED_OUT", 1, 4)
    assert [(m["ranks"], m["presence"]) for m in error["missing"]] == [("0,2-3", "NOT_SEEN")]


def test_status_as_json(user):
    member = user.scripted_client(MUSTER_JOB="llama")
    member.call("join", world_size=1)
    (job,) = user.run(MUSTER, "status", "--json").json["jobs"]
    assert (job["name"], job["members"][0]["pid"]) == ("llama", member.pid)


def test_users_text_cannot_drive_a_terminal_or_forge_a_log_line(user, store):
    name = "a\x1b[2J\nerror: forged"
    error = user.run(MUSTER, "get", name, "--timeout", 0, code=3).err
    assert "a\\x1b[2J\\nerror: forged" in error
    assert "\x1b" not in error + store.err


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "no command"),
        (["frobnicate"], "unknown command `frobnicate`"),
        (["get"], "needs KEY"),
        (["get", "a", "b"], "unexpected argument `b`"),
        (["get", "a", "--timeot", 1], "unknown flag `--timeot`"),
        (["get", "a", "--timeout"], "--timeout needs a value"),
        (["get", "a", "--timeout", "soon"], "--timeout: "),
        (["get", "a", "--addr", "host:99999"], "--addr: "),
        (["get", "a", "--job", ""], "the name is empty"),
        (["add", "a", "1.5"], "`1.5`"),
        (["barrier", "b"], "the rank is not known"),
        (["barrier", "b", "--rank", 0], "the world size is not known"),
        (["serve", "--port", 70000], "--port"),
        (["serve", "--allow", "everyone"], "--allow"),
        (["check", "--backend", "mpi"], "--backend must be"),
    ],
)
def test_bad_usage(user, words, complaint):
    process = user.run(MUSTER, *words, code=2)
    assert complaint in process.err
    assert process.out == ""


def test_oversized_keys_and_values_are_refused(user):
    assert "16 KiB" in user.run(MUSTER, "set", "k" * 16385, "v", code=6).err
    assert "64 MiB" in user.run(MUSTER, "set", "k", "-", stdin=bytes(2**26 + 1), code=6).err
    user.run(MUSTER, "set", "k" * 16384, "-", stdin=bytes(2**26))
    assert user.run(MUSTER, "list").out == "k" * 16384 + "\n"
