"""Given the same command line, `muster run` gives workers the same arguments, environment and log
files as torchrun."""

import json
import re
import sys

import pytest

from support.launcher import final_error, launch
from support.processes import MUSTER, PROGRAMS
from support.training import TORCHRUN

SCRIPT = PROGRAMS / "dump_environment.py"
OURS_ALONE = {"MUSTER_ADDR", "MUSTER_JOB", "MUSTER_ATTEMPT", "MUSTER_RUN_ID", "MUSTER_TOKEN"}
COMMAND_LINES = {
    "plain": ({}, [SCRIPT, "--lr", "0.1", "--nnodes", "9", "-m", "a b", ""]),
    "prefixes": ({}, ["--nnode=1", "--nproc_per", 2, "--max_restarts", 3, "--standalone", SCRIPT]),
    "template": ({}, ["--nproc-per-node=2", "--", SCRIPT, "${local_rank}", "$local_rank$$", "$x"]),
    "module": ({"PYTHONPATH": PROGRAMS, "OMP_NUM_THREADS": 3}, ["--nproc-per-node=2", "-m", "dump_environment"]),
    "no-python": ({"RANK": 9, "MASTER_PORT": 1}, ["--no-python", "--role=r", sys.executable, SCRIPT]),
    "variables": ({"PET_NPROC_PER_NODE": 3, "PET_MAX_RESTARTS": 2, "PET_TEE": 1}, ["--max-restarts=1", SCRIPT]),
    "port": ({}, ["--master_addr=127.0.0.1", "--master_port={port}", "--rdzv-id=j", SCRIPT]),
    "c10d": ({}, ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:{port}", "--rdzv-id=j", SCRIPT]),
    "virtual": ({"CUDA_VISIBLE_DEVICES": "4,7"}, ["--nproc-per-node=2", "--virtual-local-rank", SCRIPT]),
    "logs": ({}, ["--nproc-per-node=3", "-r", "0:1,1:3", "-t2:3", "--log-dir={logs}", SCRIPT]),
    "filters": (
        {"TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE": "<${rank}>"},
        ["--nproc-per-node=2", "--tee=3", "--log-dir={logs}", "--local-ranks-filter=1",
         "--duplicate-stdout-filters=out", SCRIPT],
    ),
}  # fmt: skip


def observe(host, folder, launcher, env, words, port):
    """Runs a launcher, and returns what each worker got, the log files and the console's lines."""
    folder.mkdir()
    if any("{port}" in str(w) or "{logs}" in str(w) for w in words):
        words = [str(word).format(port=port, logs=folder / "logs") for word in words]
    run = host.run(*launcher, *words, env=env | {"DUMP_DIR": folder, "TMPDIR": folder})
    workers = {path.name: json.loads(path.read_text()) for path in folder.glob("*.json")}
    for facts in workers.values():
        # Each launcher chooses these values itself, unless the command line gives them.
        for name in ["DUMP_DIR", "TMPDIR"] + ["MASTER_ADDR", "MASTER_PORT"] * (
            "_port" not in str(words)
        ):
            assert facts.pop(name)
        if "--rdzv-id=j" not in words:
            assert facts.pop("TORCHELASTIC_RUN_ID")
        facts["TORCHELASTIC_ERROR_FILE"] = facts["TORCHELASTIC_ERROR_FILE"].split("/")[-3:]
    logs = {
        "/".join(path.relative_to(folder / "logs").parts[1:]): path.read_text()
        for path in folder.glob("logs/**/*.log")
    }
    console = sorted(re.findall(r"^\S*(?:out|err) \d$", run.out + run.err, re.MULTILINE))
    return workers, {name: text for name, text in logs.items() if text}, console


@pytest.mark.parametrize("case", COMMAND_LINES)
def test_workers_get_what_torchrun_gives_them(host, tmp_path, port, case):
    env, words = COMMAND_LINES[case]
    host = host.using(CUDA_VISIBLE_DEVICES="")
    theirs = observe(host, tmp_path / "theirs", TORCHRUN, env, words, port)
    ours = observe(host, tmp_path / "ours", [MUSTER, "run"], env, words, port)
    assert theirs[0]
    for name, facts in ours[0].items():
        assert all(facts.pop(variable) for variable in OURS_ALONE)
        assert facts.pop("MUSTER_WATCH")
        hook, _, own_path = facts.pop("PYTHONPATH").partition(":")
        assert "/muster-watch-" in hook
        if own_path:
            facts["PYTHONPATH"] = own_path
        # Importing torch leaves these in torchrun's own environment.
        for variable in [v for v in theirs[0][name] if v.startswith(("KMP_", "__KMP"))]:
            del theirs[0][name][variable]
    assert ours == theirs


def test_old_scripts_get_their_local_rank_argument(host, tmp_path):
    script = tmp_path / "old.py"
    script.write_text(
        "import argparse; p = argparse.ArgumentParser(); p.add_argument('--local_rank', required=True)\n"
        "print('got', p.parse_args().local_rank)"
    )
    run = [MUSTER, "run", "--local-rank-arg"]
    assert host.run(*run, "underscore", script).out == "got 0\n"
    assert "hint: scripts differ on that argument" in final_error(host.start(*run, "dash", script))


def test_the_error_file_holds_the_workers_own_report(host, tmp_path):
    report = '{"message": {"message": "boom", "extraInfo": {"timestamp": "1"}}}'
    script = f"echo '{report}' > $TORCHELASTIC_ERROR_FILE; exit 7"
    env = {"TORCHELASTIC_ERROR_FILE": tmp_path / "error.json", "TMPDIR": tmp_path}
    assert "its error file is" in final_error(launch(host, script=script, env=env))
    message = json.loads((tmp_path / "error.json").read_text())["message"]
    assert (message["message"], message["errorCode"]) == ("boom", 7)


def test_no_temporary_folder_is_left(host, tmp_path):
    launch(host, env={"TMPDIR": tmp_path}).finish()
    assert list(tmp_path.iterdir()) == []


def test_the_python_of_the_active_environment_runs_the_workers(host, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").write_text('#!/bin/sh\necho "active $*"')
    (tmp_path / "bin/python").chmod(0o755)
    active = host.using(VIRTUAL_ENV=tmp_path)
    assert active.run(MUSTER, "run", "-m", "x", "y").out == "active -u -m x y\n"
    assert active.run(MUSTER, "run", "-m", "x", env={"PYTHON_EXEC": "echo"}).out == "-u -m x\n"
