"""`--help`, `--version`, and the errors for a wrong command line."""

import re

import pytest

from support.processes import MUSTER, ROOT


def test_every_command_has_help_with_an_example(host):
    commands = re.findall(r"^  ([a-z]+)  +[A-Z]", host.run(MUSTER, "--help").out, re.MULTILINE)
    assert {"serve", "check", "get", "barrier", "status"} <= set(commands)
    for command in commands:
        assert f"muster {command}" in host.run(MUSTER, command, "--help").out.split("Examples:")[1]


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
def test_bad_usage_exits_2_and_says_what_is_wrong(user, words, complaint):
    process = user.run(MUSTER, *words, code=2)
    assert complaint in process.err
    assert process.out == ""


def test_the_version_is_the_projects(host):
    assert host.run(MUSTER, "--version").out == f"muster {(ROOT / 'VERSION').read_text()}"
