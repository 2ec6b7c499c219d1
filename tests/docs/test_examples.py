"""Runs the manual's worked examples, which are the ```console blocks of each page, in order.

In such a block:

- `$ COMMAND` runs in the reader's shell, and `each-node$ COMMAND` in four more shells at once.
- `store$ muster serve ...` starts a store, in place of any earlier one.
- A command must exit 0, unless the next one is `echo $?`.
- Any lines under a command must match its stdout and stderr. `...` stands for any text, and
  EXAMPLE_VALUES lists the values that may differ.

A ```python block that starts with `# NAME.py` is saved under that name first. Everything runs on
loopback: the page's addresses are replaced with those of the test's store.
"""

import re
from dataclasses import dataclass

import pytest

from support.manual import PAGES, code_blocks, for_each
from support.processes import BUILD, TOKEN

NODES = 4
PROMPT = re.compile(r"^([\w-]*)\$ ", re.MULTILINE)
# What the pages show for values that differ from run to run, and what each may be instead.
EXAMPLE_VALUES = {
    "(gpu-01,": r"\(\S+,",
    "here: gpu-01": r"here: \S+",
    "pid 4121": r"pid \d+",
    "20260302-103107-471489": r"\d{8}-\d{6}-\w{6}",
}
# On a busy machine, a command may report what it is waiting for before it goes on.
PROGRESS_REPORT = re.compile(r"^waiting: .*\n(  .*\n)*", re.MULTILINE)
# This is for the pages that run a train.py without showing it.
DEFAULT_TRAIN_PY = "import os\nassert 0 <= int(os.environ['RANK']) < int(os.environ['WORLD_SIZE'])"


@dataclass
class Step:
    prompt: str
    command: str
    output: str


def read_steps(page, port, folder):
    """Returns the page's commands, with its addresses and paths replaced by the test's."""
    steps = []
    for block in code_blocks(page, "console"):
        block = block.replace("10.0.0.5", "127.0.0.1").replace(":29400", f":{port}")
        block = block.replace("file:///shared", f"file://{folder}").replace("\\\n", "")
        before, *parts = PROMPT.split(block)
        assert not before, f"a console block must start with a prompt: {before}"
        for prompt, text in zip(parts[::2], parts[1::2], strict=True):
            command, _, output = text.partition("\n")
            command = command.replace("3f9c...", TOKEN)
            command = re.sub("^muster serve", rf"\g<0> --bind 127.0.0.1 --port {port}", command)
            # The store prints its token only to a terminal.
            steps.append(Step(prompt, command, output.replace(" MUSTER_TOKEN=3f9c...", "")))
    return steps


def matches(shown, actual):
    """Returns whether `actual` is the output that the page shows."""
    pattern = ""
    for line in shown.splitlines():
        escaped = re.escape(line).replace(re.escape("..."), ".*")
        for example, anything in EXAMPLE_VALUES.items():
            escaped = escaped.replace(re.escape(example), anything)
        pattern += r"(.*\n)*" if line == "..." else escaped + r"\n"
    # `muster get` ends a value with a newline only on a terminal.
    return re.fullmatch(pattern, PROGRESS_REPORT.sub("", actual).removesuffix("\n") + "\n")


class Shell:
    """A bash process that keeps its variables and background jobs from one command to the next."""

    def __init__(self, host, folder):
        self._bash = host.start("bash", stdin=None, cwd=folder)
        self._bash.send("exec 2>&1")
        self._commands = 0

    def start(self, command):
        self._commands += 1
        # The last part keeps `$?` for the next command.
        self._bash.send(f'{{ {command}\n}} </dev/null; s=$?; echo "<exit $s>"; (exit $s)')

    def finish(self):
        """Waits for the last command, and returns its output and its exit code."""
        result = self._bash.expect(r"(?s)(.*?)<exit (\d+)>\n", self._commands)
        return result[1], int(result[2])


def make_certificates(host, folder):
    """Makes the files that the TLS examples name."""
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    signed = "-CA ca.crt -CAkey ca.key -addext subjectAltName=IP:127.0.0.1"
    for name, options in [("ca", ""), ("store", signed), ("client", signed)]:
        command = f"{request} -subj /CN={name} -keyout {name}.key -out {name}.crt {options}"
        host.run(*command.split(), cwd=folder)


def prepare_folder(host, page, folder):
    (folder / "build").symlink_to(BUILD)
    (folder / "train.py").write_text(DEFAULT_TRAIN_PY)
    for script in code_blocks(page, "python"):
        if name := re.match(r"# (\w+\.py)\n", script):
            (folder / name[1]).write_text(script)
    if "ca.crt" in page.read_text():
        make_certificates(host, folder)


def start_store(host, step, folder):
    store = host.start("bash", "-c", f"exec 2>&1; exec {step.command}", cwd=folder)
    announced = store.expect(r"(?s).*?export MUSTER_ADDR=[^\n]*\n")[0]
    assert not step.output or matches(step.output, announced), f"{step}\n{announced}"
    return store


@for_each([page for page in PAGES if code_blocks(page, "console")])
def test_the_examples_do_what_the_page_shows(page, host, port, tmp_path):
    prepare_folder(host, page, tmp_path)
    steps = read_steps(page, port, tmp_path)
    reader = Shell(host, tmp_path)
    shells = {"": [reader], "each-node": [Shell(host, tmp_path) for _ in range(NODES)]}
    store = None
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        if step.command.startswith("muster serve"):
            # From here on, commands that would use the default address reach the test's store.
            reader.start(f"export MUSTER_ADDR=127.0.0.1:{port}")
            reader.finish()
        if step.prompt == "store":
            if store:
                store.kill()
            store = start_store(host, step, tmp_path)
            continue
        for shell in shells[step.prompt]:
            shell.start(step.command)
        for shell in shells[step.prompt]:
            output, code = shell.finish()
            shows_code = following is not None and following.command == "echo $?"
            if (code != 0 and not shows_code) or (step.output and not matches(step.output, output)):
                shown = f"The page shows:\n{step.output}"
                pytest.fail(f"$ {step.command}\n{output}\nIt exited {code}. {shown}")
