"""Tab completion: the words that muster offers, and pressing Tab in real shells."""

import os
import pty
import re
import select
import subprocess

import pytest

from support.external_tools import installed
from support.processes import MUSTER, clean_environment, eventually


def offers(host, *words):
    lines = host.run(MUSTER, "complete-words", *words).out.splitlines()
    return [line.partition("\t")[0] for line in lines]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["se"], ["serve", "set"]),
        (["--job", "serve", "stat"], ["status"]),
        (["--tls-ca", "ca.pem", "--token-file", "token", "stat"], ["status"]),
        (["check", "--nnodes", "4", "--rep"], ["--report"]),
        (["run", "--nproc_per_node", "8", "--max-r"], ["--max-restarts"]),
        (["completion", ""], ["bash", "zsh", "fish"]),
        # Values, and a script's own arguments, are left to the shell.
        (["--job", ""], []),
        (["check", "--report", "--"], []),
        (["run", "train.py", "--"], []),
        (["set", "--", "--"], []),
        (["nonsense", "--"], []),
    ],
)
def test_completion_offers_the_commands_and_flags_that_fit(host, words, expected):
    assert offers(host, *words) == expected


def test_every_flag_in_every_commands_help_is_offered(host):
    commands = offers(host, "")
    assert {"serve", "run", "check"} < set(commands)
    for command in commands:
        flags = host.run(MUSTER, command, "--help").out.partition("\nFlags:\n")[2]
        listed = re.findall(r"(?m)^ {2,16}(?:-\w, *)?(--[\w-]+)", flags)
        assert listed
        assert offers(host, command, "--") == listed


def test_an_unknown_shell_is_told_the_choices(host):
    assert "bash, zsh and fish" in host.run(MUSTER, "completion", "csh", code=2).err


SHELLS = {
    "bash": (["bash", "--norc"], "source <(muster completion bash)"),
    "zsh": (["zsh", "-f"], "autoload compinit; compinit -D -u; source <(muster completion zsh)"),
    "fish": (["fish", "--no-config"], "muster completion fish | source"),
}


@pytest.mark.parametrize(
    "shell", ["bash", *(pytest.param(name, marks=pytest.mark.slow) for name in ("zsh", "fish"))]
)
def test_tab_completes_a_command_line_in_a_real_shell(shell, cleanup, tmp_path):
    if shell != "bash":
        installed(shell)
    command, setup = SHELLS[shell]
    (tmp_path / "work.sh").write_text('echo "got $TORCHELASTIC_MAX_RESTARTS"')
    ours, theirs = pty.openpty()
    cleanup.callback(os.close, ours)
    process = subprocess.Popen(
        ["setsid", "--ctty", *command, "-i"],
        env=clean_environment() | {"HOME": str(tmp_path), "TERM": "vt100"},
        cwd=tmp_path,
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
    )
    os.close(theirs)
    cleanup.callback(process.wait)
    cleanup.callback(process.kill)
    screen = bytearray()

    def enter(line, result):
        def shown():
            if select.select([ours], [], [], 0)[0]:
                screen.extend(os.read(ours, 4096))
            return result.encode() in screen

        os.write(ours, line.encode() + b"\n")
        eventually(shown, screen)

    enter(f"{setup}; printf 'set%s' up", "setup")
    enter("muster ru\t--max-r\t5 --no-py\tsh wor\t", "got 5")
