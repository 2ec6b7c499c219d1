"""A forked worker cannot be told from a fresh one."""

import json
import os
import re
import signal

import pytest

from support.external_tools import from_conda
from support.processes import eventually, is_alive

DESCRIBE = """
    import sys
    before = sorted(sys.modules)
    import heavy
    after = sorted(sys.modules)
    import gc, json, os, resource, signal, subprocess, threading, traceback
    def read(name): return open("/proc/self/" + name, errors="replace").read()
    status = dict(line.split(":", 1) for line in read("status").splitlines())
    def parent_of(pid): return int(open(f"/proc/{pid}/stat").read().rpartition(")")[2].split()[1])
    def name_of(pid): return open(f"/proc/{pid}/comm").read()
    print(json.dumps({
        "rank": os.environ["RANK"],
        "modules before": before,
        "modules after": after,
        "main": {name: repr(value)[:40] for name, value in globals().items() if name[:2] == "__" and name not in ("__loader__", "__spec__")},
        "loaders": [type(each).__name__ for each in (__loader__, heavy.__loader__, heavy.__spec__.loader)],
        "argv": [sys.argv, getattr(sys, "orig_argv", None), read("cmdline").rstrip("\\0")],
        "path": sys.path,
        "flags": repr(sys.flags),
        "environment": sorted(os.environ.items()),
        "environment in proc": sorted(filter(None, read("environ").split("\\0"))),
        "environment of a child": sorted(subprocess.check_output("env", text=True).splitlines()),
        "stack": [each.name for each in traceback.extract_stack()],
        "stdout": [sys.stdout.seekable(), sys.stdout.isatty(), sys.stdout.write_through, sys.stdout.encoding],
        "descriptors": sorted((each, os.get_inheritable(int(each))) for each in os.listdir("/proc/self/fd") if os.path.exists("/proc/self/fd/" + each)),
        "status": [status[name] for name in ("Name", "Umask", "SigBlk", "SigIgn", "SigCgt", "Threads")],
        "leads its session": os.getsid(0) == os.getpid(),
        "ancestors": [name_of(os.getppid()), name_of(parent_of(os.getppid()))],
        "thread": threading.main_thread().native_id == os.getpid(),
        "file limit": hex(resource.getrlimit(resource.RLIMIT_NOFILE)[0]),
        "collects garbage": gc.isenabled(),
    }) + "\\n", end="")
"""
HEAVY = """
    import decimal, logging, os, sys, tempfile, threading, xml.dom.minidom
    os.environ["SET_BY_HEAVY"] = "yes"
    sys.path.append("/added/by/heavy")
"""


def without_names_of_the_run(text):
    for pattern in (
        r"muster-watch-\w+",
        r"/(muster|torchelastic)[-_]\w+/[-\w]+",
        r"\b[0-9a-f]{8,}(-[0-9a-f]+)*\b",
        r"\b\d{5}\b",
        r"MUSTER_(TOKEN|JOB)(=|\", \")[^\"]+",
    ):
        text = re.sub(pattern, "X", text)
    return text


def describe(launcher):
    lines = without_names_of_the_run(launcher.out).splitlines()
    return sorted(map(json.loads, lines), key=lambda facts: facts["rank"])


def compare(project, *flags, **options):
    # With so many, the server's messages take several packets.
    options.update(workers=4, env={"LARGE": "x" * 8000} | options.get("env", {}))
    project.install("heavy", HEAVY)
    project.write("train.py", DESCRIBE)
    fresh = describe(project.run(*flags, **options))
    assert project.take_imports() == ["heavy"] * 4
    forked = describe(project.run("--preload=heavy", *flags, **options))
    assert project.take_imports() == ["heavy"]
    assert len(forked) == 4
    for ours, theirs in zip(forked, fresh, strict=True):
        for fact in theirs:
            assert ours[fact] == theirs[fact], fact


@pytest.mark.parametrize(
    ("flags", "program"),
    [
        ([], ["train.py", "--lr", "1 2", ""]),
        (["--no-watch", "-m"], ["train"]),
        (["--local-rank-arg=dash"], ["train.py", "out-${local_rank}", b"\xff"]),
    ],
)
def test_a_forked_worker_sees_all_that_a_fresh_one_sees(project, flags, program):
    compare(project, *flags, program=program)


@pytest.mark.slow
@pytest.mark.parametrize("version", ["3.8", "3.9", "3.10", "3.11", "3.13", "3.14"])
def test_that_holds_on_every_python(project, version):
    folder = from_conda("python-" + version.replace(".", "-"), f"python={version}")
    compare(project, env={"PYTHON_EXEC": folder / "bin/python"})


@pytest.mark.parametrize(
    "ending",
    [
        "def fail(): raise ValueError('no')\nfail()",
        "import sys; sys.exit('bye')",
        "import sys; sys.exit(7)",
        "import missing",
        "import threading; threading.Timer(0.01, print, ['from a thread']).start()",
        "this is not Python",
    ],
)
def test_a_forked_worker_ends_as_a_fresh_one_does(project, ending):
    project.install("unused", "import atexit; atexit.register(print, 'never'); print('never')")
    project.install(
        "heavy",
        """
        import atexit, sys
        print("heavy is imported"); print("heavy complains", file=sys.stderr)
        atexit.register(print, "heavy exits")
        class Holder: pass
        """,
    )
    project.write(
        "train.py",
        "import atexit; atexit.register(print, 'script exits'); print('first')\n"
        "import heavy; heavy.Holder.file = open('unclosed', 'a'); heavy.Holder.file.write('x')\n"
        + ending,
    )

    def outcome(*flags):
        (project.folder / "unclosed").write_text("")
        ran = project.run(*flags, workers=1, code=None)
        errors = re.sub(r"pid \d+", "", without_names_of_the_run(ran.err))
        return ran.popen.returncode, ran.out, errors, (project.folder / "unclosed").read_text()

    assert outcome("--preload=heavy,unused") == outcome()


def test_each_forked_worker_of_each_attempt_has_its_own_random_seeds(project):
    project.install(
        "heavy",
        """
        import multiprocessing, random, numpy.random
        unseeded, seeded = random.Random(), random.Random(1)
        """,
    )
    project.write(
        "train.py",
        """
        import heavy, multiprocessing, numpy, os, random, sys
        key = bytes(multiprocessing.current_process().authkey).hex()
        line = random.random(), numpy.random.rand(), heavy.unseeded.random(), key, heavy.seeded.random()
        os.write(1, (" ".join(map(str, line)) + "\\n").encode())
        sys.exit(os.environ["MUSTER_ATTEMPT"] == "1" and os.environ["RANK"] == "0")
        """,
    )
    ran = project.run("--preload=heavy", "--max-restarts=1")
    assert project.take_imports() == ["heavy"]
    rows = [line.split() for line in ran.out.splitlines()]
    assert len(rows) >= 3
    assert [len(set(column)) for column in zip(*rows, strict=True)] == [len(rows)] * 4 + [1]


@pytest.mark.parametrize("method", ["spawn", "fork", "forkserver"])
def test_a_forked_worker_can_start_processes_of_its_own(project, method):
    project.install("heavy", "import multiprocessing.pool\ndef double(x): return 2 * x")
    project.write(
        "train.py",
        f"""
        import heavy, multiprocessing, os
        def work(x): return heavy.double(x) + int(os.environ["RANK"])
        if __name__ == "__main__":
            with multiprocessing.get_context("{method}").Pool(1) as pool:
                os.write(1, b"%d\\n" % pool.apply(work, [10]))
        """,
    )
    assert sorted(project.run("--preload=heavy").out.split()) == ["20", "21"]


def test_a_lazy_package_loads_its_parts_when_the_script_first_uses_them(project):
    project.install(
        "lazy/__init__",
        """
        import importlib
        def __getattr__(name):
            if name != "Model": raise AttributeError(name)
            globals()[name] = importlib.import_module("lazy.models").Model
            return Model
        """,
    )
    project.install("lazy/models", "class Model: pass")
    project.install("lazy/extra")
    project.install("user_of_lazy", "from lazy import Model, extra")
    project.write(
        "train.py",
        """
        import lazy, sys
        assert "lazy.models" not in sys.modules and not hasattr(lazy, "extra")
        from lazy import Model, extra
        assert sys.modules[Model.__module__].Model is Model and sys.modules["lazy.extra"] is extra
        """,
    )
    project.run("--preload=user_of_lazy")
    assert project.take_imports() == ["lazy", "lazy.extra", "lazy.models", "user_of_lazy"]


@pytest.mark.parametrize("victims", [["launcher"], ["keeper"], ["launcher", "keeper"]])
def test_no_forked_worker_outlives_its_launcher_or_its_keeper(project, victims):
    project.install("heavy")
    project.write(
        "train.py",
        """
        import heavy, os, signal, subprocess
        child = subprocess.Popen(["sleep", "600"])
        os.write(1, b"up %d %d %d .\\n" % (os.getppid(), os.getpid(), child.pid))
        signal.pause()
        """,
    )
    launcher = project.start("--preload=heavy")
    pids = [
        int(pid) for i in (1, 2) for pid in launcher.expect(r"up (\d+) (\d+) (\d+) \.", i).groups()
    ]
    server = project.find_server(launcher)
    for victim in victims:
        os.kill(pids[0] if victim == "keeper" else launcher.pid, signal.SIGKILL)
    eventually(lambda: not any(map(is_alive, [*pids, server])), "every process to end")
    assert launcher.finish(None).popen.returncode != 0
    assert project.take_imports() == ["heavy"]


def test_a_forked_worker_reads_the_launchers_stdin(project):
    project.install("heavy")
    project.write("train.py", "import heavy; print(input())")
    assert project.run("--preload=heavy", workers=1, stdin=b"typed\n").out == "typed\n"
