"""What the fork server imports and when, and that losing it costs only speed."""

import os
import signal
import sys

import pytest

from support.processes import children_shown_as, eventually, is_alive

# Rank 0 fails in the first attempt once the test has made the file `fail`.
FAILS_ONCE = """
    import heavy, os, sys, time
    attempt = os.environ["MUSTER_ATTEMPT"]
    os.write(1, f"attempt {attempt} has {getattr(heavy, 'version', 1)} in {os.getpid()}\\n".encode())
    while attempt == "1":
        if os.path.exists("fail") and os.environ["RANK"] == "0": sys.exit(3)
        time.sleep(0.005)
"""


def start_first_attempt(project, preload="heavy"):
    project.install("heavy")
    project.write("train.py", FAILS_ONCE)
    launcher = project.start("--preload", preload, "--max-restarts=1")
    launcher.expect("attempt 1 has", 2)
    return launcher


def finish_second_attempt(project, launcher):
    project.write("fail", "")
    assert launcher.finish().out.count("attempt 2 has") == 2
    return launcher


def test_a_listed_module_is_imported_once_for_all_workers_and_attempts(project):
    finish_second_attempt(project, start_first_attempt(project))
    assert project.take_imports() == ["heavy"]


def test_auto_learns_in_the_first_attempt_what_to_preload_for_the_second(project):
    finish_second_attempt(project, start_first_attempt(project, "auto"))
    assert project.take_imports() == ["heavy"] * 3


def test_auto_preloads_what_earlier_runs_imported_and_never_the_users_own_code(project):
    project.install("heavy", "import needed")
    project.install("needed")
    project.install("late/__init__", "def load(): import late.part")
    project.install("late/part")
    project.install("only_looked_for")
    project.add_module("own.py", "import heavy")
    project.add_module("../checkout/editable.py", "")
    project.write(
        "train.py",
        """
        import importlib.util, own, editable, late
        assert importlib.util.find_spec("only_looked_for")
        late.load()
        """,
    )
    env = {"PYTHONPATH": f"{project.packages}:{project.folder}/../checkout"}
    installed, own = ["heavy", "late", "late.part", "needed"], ["editable", "own"]
    project.run("--preload=auto", env=env)
    assert project.take_imports() == sorted(2 * (installed + own))
    project.run("--preload=auto", env=env)
    assert project.take_imports() == sorted(installed + 2 * own)


def test_auto_forgets_what_an_edited_script_no_longer_imports(project):
    project.install("old")
    project.install("new")
    project.write("train.py", "import old")
    project.run("--preload=auto")
    project.write("train.py", "import new")
    project.run("--preload=auto")
    project.take_imports()
    project.run("--preload=auto")
    assert project.take_imports() == ["new"]


def test_auto_preloads_what_a_refused_package_needs(project):
    project.install("heavy")
    project.install("framework", "import os; os.environ['RANK']; import heavy")
    project.write("train.py", "import framework")
    project.run("--preload=auto")
    project.take_imports()
    project.run("--preload=auto")
    assert project.take_imports().count("heavy") == 1


@pytest.mark.parametrize(
    "damage", [b"", b"\xff{", b'{"modules": [{"name": "os; x"}, {"name": "gone"}]}']
)
def test_a_damaged_cache_costs_only_speed(project, damage):
    project.install("heavy")
    project.write("train.py", "import heavy")
    project.run("--preload=auto")
    [file] = project.cache.glob("muster/preload/*")
    file.write_bytes(damage)
    project.run("--preload=auto")
    project.take_imports()
    project.run("--preload=auto")
    assert project.take_imports() == ["heavy"]


def test_the_server_starts_afresh_when_a_preloaded_file_changes(project):
    launcher = start_first_attempt(project)
    project.install("heavy", "version = 2")
    assert finish_second_attempt(project, launcher).out.count("attempt 2 has 2") == 2
    assert "heavy.py has changed, so the fork server starts afresh" in launcher.err


@pytest.mark.parametrize(
    "number", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.slow)]
)
def test_a_server_that_dies_or_stops_costs_only_speed(project, number):
    launcher = start_first_attempt(project)
    os.kill(project.find_server(launcher), number)
    assert "; a new one is started" in finish_second_attempt(project, launcher).err
    assert "restart 1 of 1" in launcher.err


def await_next_attempt(launcher):
    """Returns the pids of the keeper and the workers that have been forked ahead of time."""

    def find():
        keepers = children_shown_as(launcher.pid, "(next attempt)")
        workers = [pid for each in keepers for pid in children_shown_as(each, "(next attempt)")]
        return len(workers) == 2 and keepers + workers

    return eventually(find, "the next attempt's processes")


@pytest.mark.parametrize("victim", [None, 0, 1])
def test_the_next_attempt_is_forked_ahead_and_losing_that_costs_only_speed(project, victim):
    launcher = start_first_attempt(project)
    pids = await_next_attempt(launcher)
    for pid in pids:
        os.kill(pid, signal.SIGUSR1)
    if victim is not None:
        os.kill(pids[victim], signal.SIGKILL)
        eventually(lambda: not is_alive(pids[victim]))
    output = finish_second_attempt(project, launcher).out
    assert (f"attempt 2 has 1 in {pids[2]}\n" in output) == (victim is None)


def test_what_was_forked_ahead_ends_with_the_launcher(project):
    launcher = start_first_attempt(project)
    pids = await_next_attempt(launcher)
    launcher.kill()
    eventually(lambda: not any(map(is_alive, pids)), "them to end")
    assert "attempt 2" not in launcher.finish(None).out


def test_signals_that_a_scheduler_sends_to_every_process_leave_the_server_alone(project):
    launcher = start_first_attempt(project)
    for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT):
        os.kill(project.find_server(launcher), number)
    finish_second_attempt(project, launcher)
    assert project.take_imports() == ["heavy"]


def test_a_listed_module_that_fails_to_import_gives_its_own_traceback_once(project):
    project.install("heavy", "def load(): raise OSError('no libfoo.so')\nload()")
    project.write("train.py", "import heavy")
    error = project.run("--preload=heavy", "--max-restarts=3", code=1).err
    assert "error: --preload cannot import `heavy`" in error
    assert error.count("Traceback") == error.count("OSError: no libfoo.so\n") == 1
    assert 'heavy.py", line 2, in load' in error
    assert "_muster_preload" not in error
    assert project.take_imports() == ["heavy"]


def test_a_module_that_crashes_the_server_is_left_to_the_workers(project):
    project.install("crashes", "import os; os.abort()")
    project.install("heavy")
    project.write("train.py", "import heavy")
    assert "it ends the process that imports it" in project.run("--preload=crashes,heavy").err
    assert project.take_imports() == ["crashes", "heavy"]


@pytest.mark.slow
def test_an_import_that_never_ends_delays_the_workers_only_so_long(project):
    project.install("hangs", "import signal; signal.pause()")
    project.write("train.py", "print('trained')")
    ran = project.run("--preload=hangs", "--timeout=2s", "--silence-limit=5s", workers=1)
    assert ran.out == "trained\n"
    assert "nothing is preloaded: importing `hangs` takes too long" in ran.err


def test_a_launcher_can_be_stopped_while_its_server_imports(project):
    project.install("hangs", "import signal; signal.pause()")
    project.write("train.py", "print('trained')")
    launcher = project.start("--preload=hangs")
    eventually(project.take_imports)
    launcher.signal(signal.SIGTERM)
    assert launcher.finish(1).out == ""


def test_a_node_imports_while_it_waits_for_the_others(project, store):
    project.install("heavy")
    project.write("train.py", "import heavy")
    flags = ["--preload=heavy", "--nnodes=2", "--addr", store.address]
    first = project.start(*flags)
    assert eventually(project.take_imports) == ["heavy"]
    project.run(*flags)
    first.finish()
    assert project.take_imports() == ["heavy"]


def test_a_spare_preloads_while_it_waits(project, store):
    project.install("heavy")
    project.write("train.py", FAILS_ONCE)
    flags = [
        "--preload=heavy",
        "--nnodes=2",
        "--max-restarts=1",
        "--addr",
        store.address,
        "--job=a",
    ]
    member, _ = project.start(*flags), project.start(*flags).expect("attempt 1 has", 2)
    member.expect("attempt 1 has", 2)
    project.take_imports()
    spare = project.start(*flags)
    assert eventually(project.take_imports) == ["heavy"]
    member.kill()
    assert spare.finish().out.count("attempt 2 has") == 2
    assert project.take_imports() == []


@pytest.mark.parametrize("folder", ["bin", "shims"])
def test_a_python_that_is_a_script_never_runs_the_training_script_an_extra_time(project, folder):
    project.install("heavy")
    project.write("train.py", "print('trained')")
    project.write(f"{folder}/python", f'#!/bin/sh\nexec {sys.executable} -I "$@"\n')
    (python := project.folder / folder / "python").chmod(0o755)
    ran = project.run("--preload=heavy", env={"PYTHON_EXEC": python}, workers=1)
    assert ran.out == "trained\n"
    assert ran.err.count("warning: nothing is preloaded: ") == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--preload", "scikit-learn"], "`scikit-learn` is not the name of a module"),
        (["--preload"], "`train.py` is not the name of a module"),
        (["--preload", " , "], "it names no module"),
        (["--preload", "auto,torch"], "either `auto` or modules"),
        (["--preload", "auto", "--no-python"], "--preload contradicts --no-python"),
    ],
)
def test_a_mistake_in_the_flag_is_named(project, flags, message):
    assert message in project.run(*flags, code=2).err


def test_modules_may_be_listed_with_spaces_or_in_several_flags(project):
    for name in "abc":
        project.install(name)
    project.write("train.py", "import a, b, c")
    project.run("--preload", "a, b,\r", "--preload=c")
    assert project.take_imports() == ["a", "b", "c"]
