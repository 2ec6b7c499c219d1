"""What the workers of `muster run --ssh` get, and what comes back from them."""

import json
import re
import subprocess
import sys

import pytest

from support.launcher import PRINT_RANK, WAIT_FOR_GO, await_up, final_error, ranks
from support.processes import TOKEN, eventually

pytestmark = pytest.mark.slow

ARGUMENTS = [
    *(b"", b"--", b"a b", b"it's", b'"q"', b"$HOME", b"$(touch x)", b"`id`", b"\\", b"!!", b"*"),
    *(b"two\nlines", b"\xff\xfe\x01", b"$$", b"${local_rank}", b"--hosts", b"~", b"x" * 100_000),
]


def test_arguments_arrive_as_in_a_local_run_whatever_the_login_shell(cluster):
    noise = "echo Welcome; echo oops >/dev/stderr; printf unfinished\n"
    for shell in ("/bin/bash", "/bin/dash", "bin/tcsh", "usr/bin/fish"):
        home = cluster.add(shell=cluster.programs / shell).home
        (home / ".config/fish").mkdir(parents=True)
        for name in (".bashrc", ".cshrc", ".config/fish/config.fish"):
            (home / name).write_text(noise)
    (cluster.hosts[0].home / ".bashrc").write_text(f"{noise}while echo; do sleep 0.1; done &")
    cluster.install_on_laptop_alone()
    (cluster.work / "it's.py").write_text("import sys; print(ascii(sys.argv))")
    words = ["--", "it's.py", *ARGUMENTS]
    local = cluster.laptop.run(cluster.muster, "run", *words, cwd=cluster.work).out
    assert "'$(touch x)'" in local
    job = cluster.start("run", *words).finish()
    assert job.out == 4 * local
    assert "oops" not in job.err


def test_workers_get_the_folder_the_python_and_the_variables(cluster):
    node = cluster.add()
    (node.home / ".bashrc").write_text("export PYTHONHOME=/none MUSTER_ADDR=10.7.0.99; umask 027")
    venv = cluster.work / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True, timeout=60)
    (cluster.work / "show.py").write_text(
        "import json, os, sys\n"
        "print(json.dumps([sys.prefix, os.getcwd(), os.umask(0), dict(os.environ)]))"
    )
    carried = {"VIRTUAL_ENV": str(venv), "NCCL_DEBUG": "INFO", "MINE": "a 'b'\n$c", "EMPTY": ""}
    carried["LD_LIBRARY_PATH"] = "/my/lib"
    local = {"TMPDIR": "/none", "SSH_AUTH_SOCK": "/none", "SLURM_JOB_ID": "7", "HOSTNAME": "laptop"}
    paths = {"PATH": f"{venv}/bin:/usr/bin:/bin:/usr/sbin", "PYTHONPATH": "/my/code"}
    job = cluster.start("run", "show.py", env=carried | local | paths).finish()
    prefix, folder, umask, variables = job.json
    assert (prefix, folder, umask) == (str(venv), str(cluster.work), 0o027)
    assert carried.items() <= variables.items()
    assert not local.items() & variables.items()
    assert variables["PATH"].startswith(paths["PATH"] + ":")
    assert variables["PYTHONPATH"].endswith("/my/code")


@pytest.mark.parametrize(
    ("hidden", "message"),
    [
        ("a", "cannot enter the working folder"),
        ("a/b", "cannot read the script `train.py`"),
        ("bin", "there is no Python at"),
    ],
)
def test_what_a_host_lacks_is_named_and_nothing_starts(cluster, hidden, message):
    folder, python = cluster.work / "a/b", cluster.work / "bin/python"
    folder.mkdir(parents=True)
    python.parent.mkdir()
    python.symlink_to(sys.executable)
    (folder / "train.py").write_text("print('started')")
    cluster.add()
    cluster.add(prepare=f"mount -t tmpfs empty {cluster.work / hidden}")
    job = cluster.start("run", "train.py", cwd=folder, env={"PYTHON_EXEC": python})
    assert final_error(job, code=2).startswith(f"error: vm2: {message}")
    assert job.out == ""


def test_no_secret_is_in_any_command_line_and_workers_get_the_jobs_token(cluster):
    cluster.add(2)
    script = 'echo "token=$MUSTER_TOKEN secret=$SECRET ."' + WAIT_FOR_GO
    job = cluster.launch(script, env={"SECRET": "hunter2", "MUSTER_TOKEN": TOKEN})
    await_up(job, count=2)
    token = job.expect(r"token=(muster-job\S+) secret=hunter2 \.")[1]
    for node in (cluster.laptop, *cluster.hosts):
        for pid, command in cluster.processes(node).items():
            assert not any(secret in command for secret in (token, TOKEN, "hunter2"))
            if node is not cluster.laptop and "muster" in command:
                with open(f"/proc/{pid}/environ", "rb") as variables:
                    assert TOKEN.encode() not in variables.read()


def test_the_user_can_stop_the_job_with_their_own_token(cluster):
    cluster.add(2)
    cluster.laptop.add_hosts_entry("node1", cluster.hosts[0].address)
    job = cluster.launch(WAIT_FOR_GO)
    await_up(job, count=2)
    flags = job.expect(r"reach it with (--addr \S+ --job \S+)")[1].split()
    cluster.laptop.run(cluster.muster, "stop", *flags)
    assert "muster stop" in final_error(job)


def test_output_comes_back_in_whole_lines_on_the_right_streams(cluster):
    cluster.add(3)
    (cluster.work / "talk.py").write_text(
        "import os\n"
        "for line in range(200):\n"
        "    for piece in range(10):\n"
        "        os.write(1, os.environ['RANK'].encode() * 500)\n"
        "    os.write(1, b'\\n')\n"
        "os.write(2, b'unfinished')\n"
    )
    job = cluster.start("run", "talk.py").finish()
    assert sorted(job.out.splitlines()) == [rank * 5000 for rank in "012" for _ in range(200)]
    assert job.err.splitlines().count("unfinished") == 3


def test_a_progress_bar_is_shown_as_it_is_drawn(cluster):
    cluster.add()
    job = cluster.launch(r'printf "\r50%%" >&2; until [ -e go ]; do sleep 0.05; done; exit 3')
    job.expect("\r50%")
    (cluster.work / "go").touch()
    assert "\nerror: rank 0" in job.finish(1).err


def test_stdout_and_stderr_keep_their_order_in_one_file(cluster):
    cluster.add()
    script = "for i in $(seq 200); do echo out $i; echo err $i >&2; done"
    job = cluster.launch(script, through=["sh", "-c", '"$@" 2>&1', "sh"]).finish()
    expected = [f"{stream} {i}" for i in range(1, 201) for stream in ("out", "err")]
    assert re.findall(r"(?m)^(?:out|err) \d+$", job.out) == expected


def test_a_failure_and_its_restart_are_each_printed_once(cluster):
    cluster.add(3)
    result = cluster.laptop.home / "result.json"
    flags = ["--max-restarts", 1, "--result", cluster.home / result.name]
    job = cluster.launch(WAIT_FOR_GO, *flags)
    for attempt in (1, 2):
        await_up(job, attempt, count=3)
        (cluster.work / "fail1").touch()
    assert final_error(job).startswith("error: rank 1 (node2, pid")
    assert job.err.count("error: ") == job.err.count("warning: rank 1 (node2") == 1
    assert job.err.count("exited with code 7") == 2
    saved = json.loads(result.read_text())
    assert (saved["outcome"], saved["restart_count"]) == ("failed", 1)
    assert (saved["culprit"]["hosts"], saved["culprit"]["exit_code"]) == (["node2"], 7)
    assert not any((node.home / result.name).exists() for node in cluster.hosts)


def test_a_launcher_that_cannot_start_ends_the_job_with_its_own_error(cluster):
    logs = cluster.work / "logs"
    logs.mkdir()
    cluster.add()
    cluster.add(prepare=f"mount -t tmpfs -o ro logs {logs}")
    error = final_error(cluster.launch(PRINT_RANK, "--log-dir", logs), code=2)
    assert error.startswith("error: vm2: cannot make the log folder")
    assert "SIGTERM" not in error
    cluster.await_idle()


@pytest.mark.parametrize("served", [False, True], ids=["own stores", "muster serve"])
def test_two_jobs_of_one_command_on_the_same_hosts_stay_apart(cluster, served):
    cluster.add(2)
    env = {
        "MUSTER_ADDR": cluster.laptop.serve(bind=cluster.laptop.address).address if served else None
    }
    jobs = [cluster.launch('echo "run=$MUSTER_RUN_ID"' + WAIT_FOR_GO, env=env) for _ in range(2)]
    for job in jobs:
        await_up(job, count=2)
    (cluster.work / "go").touch()
    assert ranks(jobs) == 2 * [["0/2", "1/2"]]
    first, second = (set(re.findall(r"run=(\S+)", job.out)) for job in jobs)
    assert len(first) == len(second) == 1
    assert first != second


def test_a_spare_and_a_check_work_as_without_ssh(cluster):
    cluster.add(3)
    job = cluster.launch(PRINT_RANK, "--check", "--nnodes", 2)
    assert ranks([job]) == [["0/2", "1/2"]]
    assert job.err.count("healthy: 3 ranks on 3 nodes") == 1


def test_what_a_successful_job_leaves_running_may_finish(cluster):
    cluster.add()
    upload = "until [ -e go ]; do sleep 0.05; done; seq 100000 && touch uploaded"
    cluster.launch(f"({upload}) &").finish()
    (cluster.work / "go").touch()
    eventually((cluster.work / "uploaded").exists, "the upload to finish")
    cluster.await_idle()
