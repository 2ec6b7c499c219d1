"""The commands, flags, variables, metrics and error messages that the manual names all exist.

This also covers the examples that test_examples.py cannot run, such as those for Slurm.
"""

import contextlib
import re
import urllib.request

import pytest

from support.manual import PAGES, code_blocks, code_spans, for_each, prose
from support.processes import BEARER, MUSTER, ROOT, Host

FLAG = re.compile(r"(?<![\w-])--?[a-zA-Z][\w-]*")
# A command, up to a comment, a shell operator or the end of the line.
COMMAND = re.compile(r"(?:^|[ (])muster ([a-z][\w-]*)((?: (?:(?! \| )[^#;&)`\n])*)?)", re.M)
# Comments, and the places where "muster" is the name of a container or a Secret.
NOT_A_COMMAND = re.compile(r" # .*|(--name|docker exec|secret generic) muster\b")
# Flags that the pages name on their own, and that belong to other programs.
OTHER_PROGRAMS_FLAGS = {"--gpus-per-node", "--network", "--local-rank", "--local_rank"}
OTHER_PROGRAMS_FLAGS |= {"--auto-compaction-retention", "--quota-backend-bytes"}
PRODUCT_FOLDERS = "base|check|cli|client|discovery|gpu|launcher|proto|python|server|ssh|watch"


class Commands:
    """Asks the executable which commands and flags it has."""

    def __init__(self, host):
        self._host = host
        names = re.findall(r"^  ([a-z-]+)  +[A-Z]", host.run(MUSTER, "--help").out, re.MULTILINE)
        helps = {name: host.run(MUSTER, name, "--help").out for name in names}
        self.flags = {
            name: set(FLAG.findall(" ".join(re.findall(r"^  (-\S+)", text, re.MULTILINE))))
            for name, text in helps.items()
        }

    def has_flag(self, command, flag):
        if flag in self.flags[command]:
            return True
        # `run` takes some of torchrun's flags without listing them. Having no script, it exits 2.
        return (
            command == "run"
            and "unknown flag" not in self._host.run(MUSTER, "run", flag, code=2).err
        )


@pytest.fixture(scope="module")
def commands():
    with contextlib.ExitStack() as cleanup:
        yield Commands(Host(cleanup))


@pytest.fixture(scope="module")
def string_literals():
    """All the double-quoted strings in the product's source. Adjacent ones are joined."""
    texts = []
    for folder in PRODUCT_FOLDERS.split("|"):
        for path in (ROOT / folder).rglob("*"):
            if path.suffix in {".cc", ".h", ".py"}:
                code = re.sub(r"^\s*(//|#).*", "", path.read_text(), flags=re.MULTILINE)
                texts += re.findall(r'"((?:[^"\\\n]|\\.)*)"', re.sub(r'"\n\s*"', "", code))
    return "\n".join(texts)


def can_print(string_literals, text):
    """Returns whether `text` is inside one string, or can be made by joining two."""
    halves = [(text[: space.start()], text[space.end() :]) for space in re.finditer(" ", text)]
    return text in string_literals or any(
        re.search(f"{re.escape(first)} ?\n", string_literals)
        and re.search(f"\n ?{re.escape(second)}", string_literals)
        for first, second in halves
    )


def shell_text(page):
    """Returns the page's shell commands and inline code, one on each line."""
    lines = code_spans(page) + code_blocks(page, "sh")
    for block in code_blocks(page, "console"):
        lines += re.findall(r"^[\w-]*\$ (.*)", block, re.MULTILINE)
    return NOT_A_COMMAND.sub("", "\n".join(lines))


@for_each(PAGES)
def test_every_command_exists_and_takes_the_flags_shown(page, commands):
    unknown = []
    for name, arguments in COMMAND.findall(shell_text(page)):
        if name == "python-bridge":  # The Python client starts this, so --help leaves it out.
            continue
        if name not in commands.flags:
            unknown.append(f"muster {name}")
            continue
        # What follows the script of `muster run` is the script's own.
        own, *rest = re.split(r"\S+\.py\b|(?<=--no-python) ", arguments, maxsplit=1)
        found = [(name, own), *COMMAND.findall("".join(rest))]
        unknown += [
            f"muster {command} {flag}"
            for command, words in found
            for flag in FLAG.findall(words)
            if not commands.has_flag(command, flag)
        ]
    assert unknown == []


@for_each(PAGES)
def test_every_flag_named_on_its_own_belongs_to_some_command(page, commands):
    spans = [span for span in code_spans(page) if span.startswith("--")]
    flags = set(FLAG.findall(" ".join(spans))) - OTHER_PROGRAMS_FLAGS
    unlisted = flags.difference(*commands.flags.values())
    assert {flag for flag in unlisted if not commands.has_flag("run", flag)} == set()


def test_the_table_of_commands_is_complete(commands):
    listed = re.findall(r"^\| `muster ([\w-]+)", prose(ROOT / "docs/commands.md"), re.MULTILINE)
    assert set(listed) == set(commands.flags)


def test_every_variable_is_used_by_the_product(string_literals):
    variable = re.compile(r"\bMUSTER_[A-Z_]+")
    # The other two pages also name variables and macros of the build and the tests.
    for_users = [page for page in PAGES if page.name not in {"testing.md", "architecture.md"}]
    named = set(variable.findall("".join(page.read_text() for page in for_users)))
    assert named - set(variable.findall(string_literals)) == set()


def test_every_message_in_troubleshooting_is_in_the_product(string_literals):
    messages = re.findall(r"^\| `(.*?)` \|", prose(ROOT / "docs/troubleshooting.md"), re.MULTILINE)
    assert messages
    parts = {part.strip(" :,") for message in messages for part in message.split("...")}
    assert {part for part in parts if not can_print(string_literals, part)} == set()


def test_the_table_of_metrics_lists_those_that_the_store_serves(host, etcd):
    store = host.serve("--state", etcd.url())
    request = urllib.request.Request(f"http://{store.address}/metrics", headers=dict(BEARER))
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with without_proxy.open(request) as reply:
        served = re.findall(r"^\w+", reply.read().decode(), re.MULTILINE)
    listed = re.findall(r"`((?:muster|process)_\w+)", prose(ROOT / "docs/monitoring.md"))
    assert set(listed) == set(served)
