"""The hook works however the worker is started, changes nothing for it, and steps back in doubt."""

import re
import textwrap

import pytest

from support.external_tools import from_conda
from support.faults import FAULTY_TRAINING, await_stall, run_on_double, run_watched
from support.launcher import final_error, launch
from support.processes import MUSTER, eventually
from support.training import PYTHON

HANG = """
dist.init_process_group()
if rank != 1: dist.all_reduce(4, finishes=False)
idle()
"""
NAMES_RANK_1 = r"rank 1 .* holds up 3 ranks: it is idle at train.py:\d+"


def in_child(method):
    return (
        f"def main():{textwrap.indent(HANG, '    ')}"
        "if __name__ == '__main__':\n"
        f"    child = __import__('multiprocessing').get_context('{method}').Process(target=main)\n"
        "    child.start(); child.join()\n"
    )


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_rank_that_trains_in_a_child_process_is_watched(host, tmp_path, method):
    await_stall(run_on_double(host, tmp_path, in_child(method)), NAMES_RANK_1)


def test_a_rank_under_a_shell_wrapper_is_watched(host, tmp_path):
    first = "import torch.distributed as d; d.init_process_group(); d.all_reduce(4)"
    wrapper = ["--no-python", "sh", "-c", f'{PYTHON} -c "{first}"; {PYTHON} "$0"; true']
    await_stall(run_on_double(host, tmp_path, HANG, wrapper=wrapper), NAMES_RANK_1)


@pytest.mark.slow
def test_a_rank_under_uv_run_is_watched(host, tmp_path):
    uv = [from_conda("uv", "uv") / "bin/uv", "run", "--offline", "--no-project", "--python", PYTHON]
    launcher = run_on_double(host, tmp_path, HANG, wrapper=["--no-python", *uv])
    await_stall(launcher, NAMES_RANK_1)


def test_the_users_own_sitecustomize_still_runs(host, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/sitecustomize.py").write_text("print('mine', flush=True); marker = 7\n")
    script = "import sitecustomize; assert sitecustomize.marker == 7\n" + HANG
    path = f"{tmp_path / 'own'}:{tmp_path / 'site-packages'}"
    launcher = run_on_double(host, tmp_path, script, env={"PYTHONPATH": path})
    await_stall(launcher, NAMES_RANK_1)
    assert launcher.out.count("mine") == 4


def test_a_worker_sees_the_same_python_with_and_without_the_hook(host, tmp_path):
    script = """
    import signal, threading
    dist.init_process_group()
    handlers = [str(signal.getsignal(each)) for each in signal.valid_signals()]
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    print(sys.path, threading.enumerate()[1:], handlers, blocked)
    if os.fork() == 0: sys.exit()
    print(os.wait()[1])
    """
    env = {"PYTHONWARNINGS": "ignore"}
    watched = run_on_double(host, tmp_path, script, workers=1, env=env).finish(0)
    plain = run_on_double(host, tmp_path, script, "--no-watch", workers=1, env=env).finish(0)
    assert (watched.out, watched.err) == (plain.out, plain.err)


def test_no_watch_leaves_the_environment_alone(host):
    out = launch(host, "--no-watch", script='echo "[$PYTHONPATH$MUSTER_WATCH]"').finish(0).out
    assert "muster-watch" not in out
    assert "0/1" not in out


STEPS_BACK = {
    "it does not know torch 3.1.0": ("", {"DOUBLE_VERSION": "3.1.0"}),
    "AttributeError": ("del dist.distributed_c10d._world.pg_names", {}),
    "made itself rank 0 of 9": ("dist.distributed_c10d._world.default_pg._size = 9; "
                                "dist.distributed_c10d._world.default_pg._rank = 0", {}),
    "cannot write": ("", {"TMPDIR": "/nonexistent"}),
}  # fmt: skip


@pytest.mark.parametrize("reason", STEPS_BACK)
def test_on_a_surprise_it_says_so_once_and_the_job_goes_on(host, tmp_path, reason):
    surprise, env = STEPS_BACK[reason]
    script = f"""
    dist.init_process_group()
    {surprise}
    while not os.path.exists("go"): print("step"); time.sleep(0.05)
    sys.exit(os.environ["TORCHELASTIC_RESTART_COUNT"] == "0")
    """
    flags = ["--max-restarts=1", "--log-dir=logs"]
    launcher = run_on_double(host, tmp_path, script, *flags, env=env)
    launcher.expect(f"cannot watch the collectives of rank .*{reason}")
    (tmp_path / "go").touch()
    assert launcher.finish(0).err.count("cannot watch") == 1


REPORTS = {
    "its report cannot be read": "b'cos\\nsystem\\n(S\"touch unpickled\"\\ntR.\\n'",
    "it sent a report that was not asked for": "b'{}\\n' * 99",
    "its report is too long": "b'x' * 3_000_000",
}


@pytest.mark.parametrize("reason", REPORTS)
def test_a_report_that_is_not_one_is_dropped(host, tmp_path, reason):
    script = f"""
    import contextlib, socket
    link = socket.socket(socket.AF_UNIX)
    link.connect(os.environ["PYTHONPATH"].split(":")[0] + "/socket")
    with contextlib.suppress(OSError):
        link.sendall(b'{{"rank": 0}}\\n' + {REPORTS[reason]})
        while link.recv(1): pass
    """
    launcher = run_on_double(host, tmp_path, script, workers=1)
    launcher.expect(reason)
    launcher.finish(0)
    assert not (tmp_path / "unpickled").exists()


def test_a_workers_text_cannot_control_the_terminal(host, tmp_path):
    script = """
    dist.init_process_group()
    code = "idle()" if rank == 1 else "dist.all_reduce(4, finishes=False); idle()"
    exec(compile(code, "a\\x1b[2J\\n\\udcff" + "long" * 9999, "exec"))
    """
    text = await_stall(run_on_double(host, tmp_path, script), r"rank 1 .* holds up 3")
    assert "\x1b" not in text
    assert len(text) < 2000


def test_without_the_hook_ranks_that_do_nothing_are_reported_with_their_lines(host, tmp_path):
    script = "if rank == 2: idle()\nidle()"
    wrapper = ["--no-python", "env", "-u", "MUSTER_WATCH", PYTHON]
    text = await_stall(run_on_double(host, tmp_path, script, wrapper=wrapper), "every rank is idle")
    assert re.search(r"rank 2 .* is idle at train.py:3\n.* ranks 0-1,3 .* at train.py:4", text)


def test_without_python_a_stopped_worker_is_named(host):
    script = "[ $RANK = 1 ] && kill -STOP $$; while :; do echo step; sleep 0.1; done"
    launcher = launch(host, "--stall-warning=2s", script=script, workers=2)
    await_stall(launcher, r"rank 1 .* is not running: it is stopped by a signal")


@pytest.mark.parametrize("others", ["pass", "sys.exit()"])
def test_ranks_that_work_alone_are_not_taken_for_a_hang(host, tmp_path, others):
    script = f"""
    dist.init_process_group()
    if rank > 0: {others}
    for _ in range(140): print("step"); time.sleep(0.05)
    """
    launcher = run_on_double(host, tmp_path, script, "--hang-timeout=4s", workers=2)
    assert "no progress" not in launcher.finish(0).err


def test_a_rank_with_an_exception_of_its_own_is_the_cause(host, tmp_path):
    script = """
    dist.init_process_group()
    if rank == 1: raise ConnectionResetError("Connection reset by peer: the data set's server")
    idle()
    """
    error = final_error(run_on_double(host, tmp_path, script))
    assert error.startswith("error: rank 1 ")
    assert "only the first" not in error


@pytest.mark.parametrize("how", ["ends", "is killed"])
def test_the_hooks_folder_is_private_and_goes_when_the_launcher(host, tmp_path, how):
    script = "echo up; until [ -e go ]; do sleep 0.02; done"
    launcher = launch(host, script=script, cwd=tmp_path, env={"TMPDIR": tmp_path})
    launcher.expect("up")
    (folder,) = tmp_path.glob("muster-watch-*")
    assert folder.stat().st_mode & 0o777 == 0o700
    (tmp_path / "go").touch() if how == "ends" else launcher.signal(9)
    eventually(lambda: not folder.exists(), "the folder to go")


@pytest.mark.slow
def test_send_and_recv_under_torch_compile_are_compiled_as_often_as_without_the_hook(
    host, tmp_path
):
    script = tmp_path / "compiled.py"
    script.write_text(
        "import torch, torch.distributed as dist\n"
        "from torch._dynamo.utils import counters\n"
        "dist.init_process_group('gloo')\n"
        "rank = dist.get_rank()\n"
        "@torch.compile(backend='eager')\n"
        "def step(x):\n"
        "    x = x + 1\n"
        "    (dist.isend if rank else dist.irecv)(x, 1 - rank).wait()\n"
        "    return x * 2\n"
        "for _ in range(20): step(torch.zeros(3))\n"
        "if rank: print(dict(counters['frames']))\n"
        "dist.destroy_process_group()\n"
    )
    outputs = [
        run_watched(host, *flags, script, workers=2).finish(0).out for flags in ([], ["--no-watch"])
    ]
    assert outputs[0] == outputs[1]


@pytest.mark.slow
@pytest.mark.parametrize("batch", range(10))
def test_healthy_runs_end_well_with_the_hook(host, tmp_path, batch):
    """Makes 200 runs in all. Polls come at random times, so each run meets them at other points."""
    for run in range(20):
        fault = "loader" if run % 4 == 0 else "none"  # No rank is -1, so this only adds workers.
        launcher = run_watched(host, FAULTY_TRAINING, fault, -1, workers=2, cwd=tmp_path)
        assert not re.search("cannot watch|no progress", launcher.finish(0).err)


def test_looking_into_a_rank_imports_nothing(host, tmp_path):
    """An import on the hook's thread could break one that the script is in the middle of."""
    script = tmp_path / "imports.py"
    script.write_text(
        "import os, sys, time, torch.distributed as dist\n"
        "dist.init_process_group('gloo')\n"
        "dist.barrier()\n"
        "before = set(sys.modules)\n"
        "print('ready')\n"
        "while not os.path.exists('go'): time.sleep(0.05)\n"
        "print('imported', sorted(set(sys.modules) - before))\n"
        "dist.destroy_process_group()\n"
    )
    launcher = run_watched(host, "--stall-warning=2s", script, workers=1, cwd=tmp_path)
    await_stall(launcher, r"rank 0 .* is idle at imports.py:6")
    (tmp_path / "go").touch()
    assert "imported []" in launcher.finish(0).out


def test_a_launcher_that_is_itself_a_worker_watches_its_own(host, tmp_path):
    wrapper = ["--no-python", "env", "-u", "MUSTER_ADDR", MUSTER, "run", "--standalone"]
    wrapper += ["--nproc-per-node=4", "--stall-warning=2s"]
    await_stall(run_on_double(host, tmp_path, HANG, wrapper=wrapper, workers=1), NAMES_RANK_1)


@pytest.mark.slow
@pytest.mark.parametrize("version", ["3.8", "3.9", "3.14"])
def test_the_hook_runs_on_old_and_new_pythons(host, tmp_path, version):
    folder = from_conda("python-" + version.replace(".", "-"), f"python={version}")
    env = {"PYTHON_EXEC": folder / "bin/python"}
    await_stall(run_on_double(host, tmp_path, HANG, env=env), "rank 1 .* holds up 3 ranks")


ENDINGS = {
    "returns": "dist.all_reduce(4)",
    "exits": "sys.exit(0)",
    "forks": "if os.fork(): assert os.wait()[1] == 0",
    "skips atexit": "import atexit; atexit._clear()",
}


@pytest.mark.slow
@pytest.mark.parametrize("version", [f"3.{minor}" for minor in range(8, 16)])
def test_a_healthy_job_exits_cleanly_on_every_python(host, tmp_path, version):
    folder = from_conda("python-" + version.replace(".", "-"), f"python={version}")
    env = {"PYTHON_EXEC": folder / "bin/python", "PYTHONWARNINGS": "always::ResourceWarning"}
    for name, ending in ENDINGS.items():
        (tmp_path / name).mkdir()
        script = "dist.init_process_group()\n" + ending
        launcher = run_on_double(host, tmp_path / name, script, env=env, workers=1)
        assert not re.search("ResourceWarning|cannot watch", launcher.finish(0).err), name


@pytest.mark.slow
def test_a_subclass_of_process_group_can_call_its_base(host, tmp_path):
    script = tmp_path / "subclass.py"
    script.write_text(
        "import torch, torch.distributed as dist\n"
        "dist.init_process_group('gloo')\n"
        "class Own(dist.ProcessGroup):\n"
        "    def send(self, *arguments): return super().send(*arguments)\n"
        "try: Own(0, 1).send([torch.ones(1)], 0, 0)\n"
        "except Exception as error: print(type(error))\n"
    )
    outputs = [
        run_watched(host, *flags, script, workers=1).finish(0).out for flags in ([], ["--no-watch"])
    ]
    assert outputs[0] == outputs[1]


def test_a_download_counts_as_work(host, tmp_path):
    script = """
    import socket
    server = socket.create_server(("127.0.0.1", 0))
    sender, receiver = socket.create_connection(server.getsockname()), server.accept()[0]
    for _ in range(140): sender.send(bytes(20_000)); receiver.recv(99_999); time.sleep(0.05)
    """
    launcher = run_on_double(host, tmp_path, script, "--hang-timeout=4s", workers=1)
    assert "no progress" not in launcher.finish(0).err


def test_a_thread_that_logs_does_not_hide_that_all_ranks_are_idle(host, tmp_path):
    script = """
    def log():
        while True: print("alive"); time.sleep(0.2)
    __import__("threading").Thread(target=log).start()
    idle()
    """
    await_stall(run_on_double(host, tmp_path, script, workers=2), "every rank is idle")


def test_a_second_rank_that_cannot_answer_is_mentioned(host, tmp_path):
    script = """
    dist.init_process_group()
    if rank == 1: __import__("ctypes").PyDLL(None).pause()
    if rank > 1: dist.all_reduce(4, finishes=False)
    idle()
    """
    await_stall(run_on_double(host, tmp_path, script), r"rank 0 (?s:.*)rank 1 .* holds the GIL")


def test_the_line_of_a_thread_that_holds_the_gil_is_given(host, tmp_path):
    script = """
    dist.init_process_group()
    def hold(): __import__("ctypes").PyDLL(None).pause()
    __import__("threading").Thread(target=hold).start() if rank else dist.all_reduce(4, finishes=False)
    idle()
    """  # noqa: E501
    launcher = run_on_double(host, tmp_path, script, workers=2)
    await_stall(launcher, r"rank 1 .* GIL in one of its threads(?s:.*)train.py:4 in `hold`")
