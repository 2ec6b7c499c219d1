"""Reads the stacks of real Python processes, and compares them with what the processes report."""

import json
import os
import shutil
import sys
import textwrap
from pathlib import Path

import pytest

from support import external_tools
from support.processes import BIN, eventually

# `stay()` prints the pid and the stacks of its process, and then calls `wait` on the same line.
PRELUDE = """
import json, os, re, sys, threading, time, traceback

def report():
    def stack(frame):
        return [(f.f_code.co_filename, n, f.f_code.co_name) for f, n in traceback.walk_stack(frame)]
    others = sys._current_frames()
    others[threading.get_ident()] = sys._getframe(1)
    main = stack(others.pop(threading.main_thread().ident))
    print(json.dumps([os.getpid(), main, [stack(frame) for frame in others.values()]]), flush=True)

def stay(wait=time.sleep, argument=1000):
    report(); wait(argument)

def start_waiting_threads(count):
    def wait(depth, started):
        if depth:
            return wait(depth - 1, started)
        started.release(); time.sleep(1000)
    for number in range(count):
        started = threading.Lock()
        started.acquire()
        threading.Thread(target=wait, args=(number % 4, started), daemon=True).start()
        started.acquire()
"""

SCENES = {
    "sleeping": "stay()",
    "holding_the_gil": "stay(re.compile('(a+)+b').match, 'a' * 100)",
    "threads": "start_waiting_threads(5); stay()",
    "forked": """
        start_waiting_threads(2)
        os.wait() if os.fork() else stay()
    """,
    "forked_from_a_thread": """
        def fork():
            if not os.fork():
                start_waiting_threads(2)
                stay()
        threading.Thread(target=fork).start()
        time.sleep(1000)
    """,
    "generators": """
        def inner():
            yield 1
            yield [stay() for _ in range(1)]
        def outer():
            yield from inner()
        async def coroutine():
            list(outer())
        coroutine().send(None)
    """,
    "specialised_constructor": """
        class Thing:
            def __init__(self, number):
                if number == 999:
                    stay()
        def make():
            for number in range(1000):
                Thing(number)
        make()
    """,
    "non_ascii_names": """
        class Name(str):
            pass
        exec(compile("def café(): stay()", "é.py", "exec"))
        exec(compile("def 训练(): café()", "模型.py", "exec"))
        exec(compile("def 𠀀(): 训练()", "🐍.py", "exec"))
        exec(compile("𠀀()", Name("subclass-é.py"), "exec"))
    """,
    "distant_lines": """
        exec("x = 1\\n" * 500 + "print(" + "\\n" * 5000 + "max(1," + "\\n" * 300 + "stay()))")
    """,
    "backward_lines": """
        exec("stay(" + "\\n" * 5000 + "time.sleep)")
    """,
    "deep_recursion": """
        def descend(depth):
            return descend(depth - 1) if depth else stay()
        descend(800)
    """,
}

BUSY = """
    def leaf_a(): return sum(range(5))
    def leaf_b(): return sum(range(9))
    def call_a(): return leaf_a()
    def call_b(): wide = also = 1; return leaf_b()
    def produce():
        while True: yield leaf_a()
    def loop():
        items = produce()
        print("busy", flush=True)
        while True:
            call_a()
            call_b()
            next(items)
    loop()
"""
# The lines of BUSY that each function can be at, and the function that it calls from each.
BUSY_CALLS = {
    "<module>": {15: "loop"},
    "loop": {10: None, 11: None, 12: "call_a", 13: "call_b", 14: "produce"},
    "call_a": {4: "leaf_a"},
    "call_b": {5: "leaf_b"},
    "produce": {6: None, 7: "leaf_a"},
    "leaf_a": {2: None},
    "leaf_b": {3: None},
}


@pytest.fixture(params=[sys.executable, "/usr/bin/python3"], ids=["tests", "system"])
def python(request):
    external_tools.need(request.param)
    return request.param


def read_many(host, pid, count):
    """Returns each read's error, or its threads as pairs of "main" or "thread" and the frames."""
    reads = []
    for text in host.run(BIN / "print_python_stacks", pid, count).out.split("\n\n")[:-1]:
        threads = []
        for line in text.splitlines():
            if "\t" in line:
                file, number, function = line.split("\t")
                threads[-1][1].append([file, int(number), function])
            else:
                threads.append((line, []))
        reads.append(threads if "\t" in text else text)
    return reads


def read(host, pid):
    return read_many(host, pid, 1)[0]


def check_scene(host, python, source):
    """Runs `source` until it is in stay(), and asserts that the stacks read are those reported."""
    process = host.start(python, "-X", "utf8", "-c", PRELUDE + textwrap.dedent(source))
    pid, main, others = json.loads(process.expect(r"(?m)^\[.*\]\n")[0])
    expected = [("main", main[:256]), *sorted(("thread", frames) for frames in others)]

    def has_left_report():
        threads = read(host, pid)
        assert isinstance(threads, list), threads
        return all(frame[2] != "report" for _, frames in threads for frame in frames)

    eventually(has_left_report, "the process to wait")
    # A read during the return from report() has only the frames that were there all along.
    threads = read(host, pid)
    assert [threads[0], *sorted(threads[1:])] == expected
    return process


def check_busy_process(host, python):
    process = host.start(python, "-c", f"exec({textwrap.dedent(BUSY)!r})")
    process.expect("busy")
    reads = read_many(host, process.pid, 500)
    stacks = [threads[0][1] for threads in reads if isinstance(threads, list)]
    assert len(stacks) >= 490, reads
    for stack in stacks:
        assert stack.pop() == ["<string>", 1, "<module>"]
        assert len(stack) >= 2
        expected = "<module>"
        for _, line, function in reversed(stack):
            assert function == expected, stack
            assert line == 0 or line in BUSY_CALLS[function], stack
            expected = BUSY_CALLS[function].get(line)
    process.kill()


@pytest.mark.parametrize("scene", SCENES)
def test_stacks_are_those_that_the_process_reports(host, python, scene):
    check_scene(host, python, SCENES[scene])


def test_stopped_process_is_read(host, python):
    process = check_scene(host, python, SCENES["threads"])
    before = read(host, process.pid)
    process.freeze()
    assert read(host, process.pid) == before


def test_busy_process_never_shows_a_call_that_it_does_not_make(host, python):
    check_busy_process(host, python)


def test_threads_and_names_are_limited(host):
    source = "start_waiting_threads(80); exec(compile('stay()', '模' * 999, 'exec'))"
    process = host.start(sys.executable, "-X", "utf8", "-c", PRELUDE + source)
    process.expect(r"\]\n")
    threads = read(host, process.pid)
    assert [kind for kind, _ in threads] == ["main"] + ["thread"] * 63
    assert threads[0][1][-2] == ["模" * 170, 1, "<module>"]


def test_process_whose_executable_was_deleted_is_read(host, tmp_path):
    copy = shutil.copy(sys.executable, tmp_path / "python")
    user = host.using(PYTHONHOME=sys.base_prefix, LD_LIBRARY_PATH=Path(sys.base_prefix, "lib"))
    process = check_scene(user, copy, "stay()")
    before = read(host, process.pid)
    os.unlink(copy)
    assert read(host, process.pid) == before


def test_other_programs_and_exited_processes_are_not_found(host):
    process = host.start("sleep", "1000")
    assert read(host, process.pid) == "NOT_FOUND: it is not a Python process"
    process.kill()
    assert read(host, process.pid) == "NOT_FOUND: the process has exited"


@pytest.mark.slow
@pytest.mark.parametrize(
    "version", ["3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15"]
)
def test_every_supported_version_is_read(host, tmp_path, version):
    package = f"python={version}"
    if version.endswith("t"):  # This is a free-threaded build.
        package = f"python={version[:-1]}.*=*_cp{version.replace('.', '')}"
    folder = external_tools.from_conda(f"python-{version.replace('.', '-')}", package)
    for source in SCENES.values():
        check_scene(host, folder / "bin/python", source).kill()
    check_busy_process(host, folder / "bin/python")

    # conda-forge's executable is linked statically, so this builds one that uses libpython.
    library = folder / f"lib/libpython{version}.so.1.0"
    if version.startswith("3.15"):
        return  # Its package has no libpython.
    external_tools.need("c++")
    main = b"""extern "C" int Py_BytesMain(int, char**);
               int main(int count, char** words) { return Py_BytesMain(count, words); }"""
    link = [library, f"-Wl,-rpath,{library.parent}", "-o", tmp_path / "python"]
    host.run("c++", "-xc++", "-", "-xnone", *link, stdin=main)
    check_scene(host.using(PYTHONHOME=folder), tmp_path / "python", SCENES["threads"])
