"""Runs generated commands under the real torchrun and under `muster run`, and compares what the
workers get, the logs, the console and the exit code. A difference is allowed only where a row of
"Differences from torchrun" in docs/run.md gives it."""

import contextlib
import json
import re

import pytest

from support.processes import MUSTER, PROGRAMS, ROOT, Host, clean_environment, reserve_port
from support.torchrun_commands import CHOSEN_TOGETHER, SCRIPT, VALUES, Case, generate
from support.training import PYTHON

CASES = 1000
QUICK_CASES = 16
BATCH = 24
MANUAL = (ROOT / "docs/run.md").read_text().partition("## Differences from torchrun")[2]


def documented(row):
    """Returns True, and fails unless the manual's table has a row whose first cell is `row`."""
    assert f"\n| {row} |" in MANUAL, f"docs/run.md lacks the difference {row!r}"
    return True


class Launchers:
    """Runs cases through programs/start_launchers.py."""

    def __init__(self, host):
        self.process = host.start(PYTHON, PROGRAMS / "start_launchers.py", stdin=None)
        self.answers = 0
        self.torchrun_flags = self.next_answer()

    def next_answer(self):
        self.answers += 1
        return json.loads(self.process.expect(r"(?m)^\[.*\]$", self.answers)[0])

    def run(self, case, folder, port, executable):
        folder.mkdir(parents=True)
        launchers = []
        for index, (words, env) in enumerate(case.nodes):
            streams = [
                f"console-{index}-out",
                f"console-{index}-{'out' if case.has_one_console else 'err'}",
            ]
            env = clean_environment() | {"TMPDIR": str(folder)} | env
            launcher = {"words": words, "env": env, "folder": str(folder), "streams": streams}
            launcher |= {
                "executable": executable,
                "umask": case.umask,
                "file_limit": case.file_limit,
            }
            launchers.append(launcher)
        self.process.send(json.dumps(launchers).replace("@PORT", str(port)))
        return Outcome(folder, self.next_answer())


class Outcome:
    def __init__(self, folder, codes):
        self.codes = codes
        self.workers = {path.stem: json.loads(path.read_text()) for path in folder.glob("worker-*")}
        for facts in self.workers.values():
            assert facts.pop("TMPDIR") == str(folder)
            # torchrun sets this by accident, when it logs a traceback.
            facts.pop("TORCHINDUCTOR_CACHE_DIR", None)
            facts["TORCHELASTIC_ERROR_FILE"] = facts["TORCHELASTIC_ERROR_FILE"].split("/")[-3:]
        self.logs = sorted(
            (path.as_posix().rpartition("/attempt_")[2], sorted(text.splitlines()))
            for path in folder.glob("**/*.log")
            if (text := "".join(self.worker_lines(path.read_text())))
        )
        self.text = {path.name: path.read_text() for path in sorted(folder.glob("console-*"))}
        self.console = sorted(
            (name.rpartition("-")[2], line)
            for name, text in self.text.items()
            for line in self.worker_lines(text)
        )

    @staticmethod
    def worker_lines(text):
        return re.findall(r"(?m)^(?!  note: ).*(?:out|err) \d+ \d+\n", text)

    def take(self, name):
        """Removes a fact from every worker, and returns the values that it had."""
        return {json.dumps(facts.pop(name, None)) for facts in self.workers.values()}

    def __repr__(self):
        return f"exit codes {self.codes}\n" + "\n".join(self.text.values())[-500:]


def allow_documented_differences(case, theirs, ours):
    """Checks each documented difference, and removes it from the two outcomes."""
    flags = case.flags
    is_static = "standalone" not in flags and flags.get("rdzv-backend") != "c10d"
    is_static = is_static and ("master-port" in flags or "rdzv-endpoint" in flags)

    def forget(row, *names):
        assert documented(row)
        for name in names:
            theirs.take(name)
            assert "null" not in ours.take(name)

    forget("muster's variables", *[f"MUSTER_{name}" for name in ("ADDR", "JOB", "TOKEN")])
    forget("muster's variables", *[f"MUSTER_{name}" for name in ("ATTEMPT", "RUN_ID", "WATCH")])
    for name, facts in ours.workers.items():
        hook, has_more, own_path = facts.pop("PYTHONPATH").partition(":")
        assert "/muster-watch-" in hook
        assert documented("`PYTHONPATH`")
        assert (own_path if has_more else "") == theirs.workers[name].pop("PYTHONPATH", "")
    forget("`MASTER_ADDR`", "MASTER_ADDR")
    if not is_static:
        forget("`MASTER_PORT` with the c10d backend", "MASTER_PORT")
    if "standalone" in flags or ("rdzv-endpoint" not in flags and "master-port" not in flags):
        # torchrun makes up an id, even if --rdzv-id gives one.
        forget("`TORCHELASTIC_RUN_ID` on one node", "TORCHELASTIC_RUN_ID")
    if "SIGNOT" in flags.get("signals-to-handle", "") or ", " in flags.get("signals-to-handle", ""):
        forget("`TORCHELASTIC_SIGNALS_TO_HANDLE`", "TORCHELASTIC_SIGNALS_TO_HANDLE")
    if case.nodes[0][1].get("TORCH_NCCL_ASYNC_ERROR_HANDLING") == "":
        forget("Values as people type them", "TORCH_NCCL_ASYNC_ERROR_HANDLING")
    if len(case.nodes) > 1 and not is_static:
        # Either node may come first, and each has its flags in other variables.
        for name in {name for _, env in case.nodes for name in env if name.startswith("PET_")}:
            assert theirs.take(name) == ours.take(name)
    if "run-path" in flags and documented("`--run-path`"):
        names = {name for facts in theirs.workers.values() for name in facts}
        # Their workers are children of a Python that has imported torch.
        inherited = [name for name in names if name.startswith(("KMP_", "__KMP"))]
        for name in [
            "python",
            "is unbuffered",
            "leads its session",
            "SigIgn",
            "LC_CTYPE",
            *inherited,
        ]:
            theirs.take(name)
            ours.take(name)


def compare(launchers, case, folder):
    """Returns whether torchrun ran the case."""
    with contextlib.ExitStack() as cleanup:
        port = reserve_port(cleanup)
        theirs = launchers.run(case, folder / "torchrun", port, None)
        ours = launchers.run(case, folder / "muster", port, str(MUSTER))
    context = f"{case}\n--- torchrun\n{theirs}\n--- muster\n{ours}"
    if not theirs.workers:
        assert set(theirs.codes) <= {1, 2}, context
        is_needless = "ambiguous option" in "".join(theirs.text.values())
        if (
            is_needless
            and ours.workers
            and documented("Arguments such as `--r=16` after the script")
        ):
            return False
        assert not ours.workers, context
        assert set(ours.codes) == {2}, context
        assert documented("Exit code for an error before workers start")
        return False
    assert (ours.codes, sorted(ours.workers)) == (theirs.codes, sorted(theirs.workers)), context
    allow_documented_differences(case, theirs, ours)
    for name, facts in theirs.workers.items():
        assert ours.workers[name] == facts, context
    assert ours.logs == theirs.logs, context
    assert ours.console == theirs.console, context
    return True


@pytest.fixture(scope="module")
def launchers():
    with contextlib.ExitStack() as cleanup:
        yield Launchers(Host(cleanup))


def compare_seeds(launchers, seeds, folder):
    cases = {seed: generate(seed, launchers.torchrun_flags) for seed in seeds}
    ran, differences = [], []
    for seed, case in cases.items():
        try:
            ran.append(compare(launchers, case, folder / f"seed-{seed}"))
        except AssertionError as difference:
            differences.append(f"=== seed {seed}: {difference}")
    if differences:
        pytest.fail("\n".join(differences), pytrace=False)
    assert sum(ran) > len(ran) / 2, "most cases should be commands that torchrun runs"


def test_a_few_generated_commands_give_what_torchrun_gives(launchers, tmp_path):
    compare_seeds(launchers, range(QUICK_CASES), tmp_path)

    # Every flag of torchrun's is generated, unless the manual says that it is refused or has no effect.
    names = {flag[2:].replace("_", "-") for flag in launchers.torchrun_flags if flag[1] == "-"}
    others = names - set(VALUES) - CHOSEN_TOGETHER - {"help", "log-line-prefix-template"}
    assert [name for name in others if f"`--{name}" not in MANUAL] == []

    for index, (words, env) in enumerate(
        [
            ([SCRIPT, "--", "--r=16"], {}),
            (["--standalone", SCRIPT], {"PET_NODE_RANK": "3"}),
            (["--standalone", SCRIPT], {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}),
        ]
    ):
        assert compare(launchers, Case([(words, env)]), tmp_path / f"reported-{index}")


@pytest.mark.slow
@pytest.mark.parametrize("first", range(QUICK_CASES, CASES, BATCH))
def test_generated_commands_give_what_torchrun_gives(launchers, tmp_path, first):
    compare_seeds(launchers, range(first, first + BATCH), tmp_path)
