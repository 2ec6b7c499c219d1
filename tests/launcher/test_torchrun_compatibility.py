"""What torchrun's users rely on, beyond the commands that test_torchrun_differential.py compares."""

import json
import re
import socket
import sys

import pytest

from support.launcher import final_error, launch, ranks
from support.processes import MIB, MUSTER, Host, accepts_connections, eventually
from support.training import ON_LOOPBACK, PYTHON, TRAIN

C10D = ["--rdzv-backend=c10d", "--nnodes=2"]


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


def test_flags_of_newer_releases_of_torchrun_are_accepted(host):
    assert ranks([launch(host, "--exit-barrier-timeout", 900, "--e", "null")]) == [["0/1"]]


@pytest.mark.parametrize(
    ("flags", "conf"),
    [(["--rdzv-backend=c10d"], "timeout"), (["--rdzv-backend=static"], "join_timeout")],
)
def test_a_timeout_that_torchrun_ignores_does_not_end_the_wait(host, port, flags, conf):
    flags = [*flags, "--nnodes=2", f"--rdzv-endpoint=127.0.0.1:{port}", f"--rdzv-conf={conf}=0.01"]
    first = launch(host, *flags, "--node-rank=0")
    first.expect("waiting: ")
    assert ranks([first, launch(host, *flags, "--node-rank=1")]) == [["0/2"], ["1/2"]]


def test_the_timeout_that_torchrun_reads_ends_the_wait(host, port):
    flags = [*C10D, f"--rdzv-endpoint=127.0.0.1:{port}", "--rdzv-conf=join_timeout=1,timeout=900"]
    launch(host, *flags).finish(3)


def test_node_ranks_that_count_from_one_are_no_obstacle_under_c10d(host, port):
    flags = [*C10D, f"--rdzv-endpoint=127.0.0.1:{port}"]
    launchers = [launch(host, *flags, "--node-rank", rank) for rank in (1, 2)]
    assert ranks(launchers) == [["1/2"], ["0/2"]]
    assert "node rank 2 contradicts --nnodes 2; it is ignored" in launchers[1].err


def test_a_master_port_that_torchrun_ignores_may_be_in_use(host):
    with socket.create_server(("", 0)) as taken:
        port = taken.getsockname()[1]
        run = launch(host, "--standalone", "--master-port", port).finish()
        launch(host, "--master-port", port).finish(5)
    assert int(re.search(r"master=\S+:(\d+)", run.out)[1]) != port
    assert f"port {port} of --master-port is in use" in run.err


@pytest.mark.slow
def test_rank_0_hosts_the_store_when_torchruns_variable_asks_for_that(host, port):
    host = host.using(TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1, PYTHON_EXEC=PYTHON, **ON_LOOPBACK)
    flags = [*C10D, f"--rdzv-endpoint=127.0.0.1:{port}", "--master-port", port]
    # If node 1 hosted the job's store, node 0 would rightly warn that its port is in use.
    first = host.start(MUSTER, "run", *flags, "--node-rank=0", TRAIN)
    eventually(lambda: accepts_connections(port), "the job's store")
    for launcher in [first, host.start(MUSTER, "run", *flags, "--node-rank=1", TRAIN)]:
        assert "warning" not in launcher.finish().err


def test_workers_get_the_limit_on_open_files_that_the_launcher_got(cleanup):
    limited = Host(cleanup, ["prlimit", "--nofile=700:3000"])
    assert launch(limited, script="ulimit -Sn; ulimit -Hn").finish().out == "700\n3000\n"


# It sets values of 8 MiB through the TCPStore protocol, and waits until the store has them all.
FILL_STORE = """
import os, socket, struct, sys
store = socket.create_connection((os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"]))
store.sendall(struct.pack("<BI", 0, 0x3C85F7CE))
for i in range(int(sys.argv[1])):
    store.sendall(struct.pack("<BQ4sQ", 1, 4, b"%04d" % i, 8 << 20) + bytes(8 << 20))
store.sendall(struct.pack("<BI", 13, 7))
assert store.recv(4) == struct.pack("<I", 7)
"""


def fill_store(host, size, *flags):
    worker = [sys.executable, "-c", FILL_STORE, size // (8 * MIB)]
    return host.start(MUSTER, "run", *flags, "--no-python", *worker)


@pytest.mark.parametrize("shares_port", [False, True])
def test_the_quota_of_the_workers_store_is_set_by_the_flag_that_its_hint_names(
    host, port, shares_port
):
    meeting = ["--nnodes=1:2", "--rdzv-conf=last_call_timeout=0", "--master-port", port]
    flags = ["--max-job-bytes=20M", *meeting * shares_port]
    fill_store(host, 8 * MIB, *flags).finish()
    refusal = fill_store(host, 32 * MIB, *flags).finish(1).err
    assert re.search("limit of 20 MiB.*--max-job-bytes of .*`muster run`", refusal)


@pytest.mark.slow
def test_the_workers_store_holds_more_than_2_gib_by_default(host):
    fill_store(host, 2200 * MIB).finish()


def test_a_tmpdir_that_cannot_be_made_does_not_stop_the_job(host):
    assert ranks([launch(host, env={"TMPDIR": "/dev/null/scratch"})]) == [["0/1"]]
