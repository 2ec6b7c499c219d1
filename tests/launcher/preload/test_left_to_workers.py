"""A module whose import could not be shared is found out, and each worker imports it for itself."""

import pytest

from support.processes import BUILD

CUDA = BUILD / "doubles/libcuda.so.1"
VARIES = "which differs between ranks or attempts"
HAZARDS = {
    "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()": "starts a thread",
    "import ctypes; c = ctypes.CDLL(None); c.pthread_create(ctypes.byref(ctypes.c_ulong()), None, c.pause, None)": "starts a thread",
    f"import ctypes; assert ctypes.CDLL('{CUDA}').cuInit(0) == 0": "touches CUDA",
    "import os; os.environ['LOCAL_RANK']": f"reads LOCAL_RANK, {VARIES}",
    "import os; os.getenv('TORCHELASTIC_RESTART_COUNT')": f"reads TORCHELASTIC_RESTART_COUNT, {VARIES}",
    "import os; b'WORLD_SIZE' in os.environb": f"reads WORLD_SIZE, {VARIES}",
    "import ctypes; ctypes.CDLL(None).getenv(b'RANK')": f"reads RANK, {VARIES}",
    "import os; [name for name in os.environ if name.startswith('MASTER_')]": f"reads MASTER_ADDR, {VARIES}",
    "import os; copy = os.environ.copy()": "reads the whole environment",
    "import os; copy = dict(os.environ); [name.startswith('X_') for name in copy]": "reads the whole environment",
    "file = open(__file__)": "keeps /",
    "import mmap; memory = mmap.mmap(-1, 10)": "maps shared memory",
    "import os; name = f'/tmp/scratch-{os.getpid()}'": "keeps the id of the process",
    "import uuid; name = uuid.uuid4()": "draws a random number",
    "import numpy; generator = numpy.random.default_rng()": "draws a random number",
    "import random; generator = random.Random(); name = generator.random()": "draws a random number",
    "import random, time; generator = random.Random(time.time_ns())": "seeds a generator with the time",
    "import sys; sys.argv.append('--headless')": "changes or keeps sys.argv",
    "from sys import argv": "changes or keeps sys.argv",
    "import tempfile; folder = tempfile.TemporaryDirectory()": "makes a temporary file",
    "import random; random.seed(0)": "seeds or draws from random's generator",
    "import signal; signal.signal(signal.SIGUSR1, print)": "sets a signal handler",
    "import logging; logging.basicConfig()": "sets up the root logger",
    "import subprocess; subprocess.Popen(['sleep', '0.5'])": "leaves a process running",
}
HARMLESS = [
    "import threading; thread = threading.Thread(); thread.start(); thread.join()",
    f"import ctypes; ctypes.CDLL('{CUDA}')",
    "import os; os.getenv('HOME'), os.environ['LOCAL_WORLD_SIZE'], os.environ['OMP_NUM_THREADS']",
    "import os; own = {k: v for k, v in os.environ.items() if k.startswith('SAFE_')}",
    "import ctypes.util, platform; ctypes.util.find_library('c'), platform.architecture()",
    # OpenBLAS starts threads, but ends them for a fork.
    "import numpy",
]


def lines_about_preloading(launcher):
    return [line for line in launcher.err.splitlines() if "preload" in line or "fork" in line]


def cases(sources):
    # Python cannot load a double of CUDA that was built with a sanitizer.
    return [
        pytest.param(
            source, id=str(i), marks=pytest.mark.unsanitized if "libcuda" in source else ()
        )
        for i, source in enumerate(sources)
    ]


@pytest.mark.parametrize("source", cases(HAZARDS))
def test_a_module_that_workers_cannot_share_is_left_to_them_with_one_line(project, source):
    project.install("before")
    project.install("risky", source)
    project.install("after")
    project.write("train.py", "import before, risky, after")
    ran = project.run("--preload=before,risky,after", env={"DOUBLE_CUINIT": 0})
    [line] = lines_about_preloading(ran)
    assert line.startswith(f"muster: `risky` is not preloaded, since it {HAZARDS[source]}")
    assert project.take_imports() == ["after", "before", *["risky"] * 3]


@pytest.mark.parametrize("source", cases(HARMLESS))
def test_a_module_that_only_looks_like_one_of_those_is_preloaded(project, source):
    project.install("safe", source)
    project.write("train.py", "import safe")
    assert not lines_about_preloading(project.run("--preload=safe", env={"OMP_NUM_THREADS": 2}))
    assert project.take_imports() == ["safe"]


def test_the_line_names_the_module_at_fault_and_is_repeated_without_another_trial(project):
    project.install("logger", "import os; rank = os.environ['RANK']")
    project.install("framework", "import logger")
    project.install("plugin", "import framework")
    project.write("train.py", "import plugin, logger, os; assert logger.rank == os.environ['RANK']")
    for trials in (1, 0):
        [line] = lines_about_preloading(project.run("--preload=framework,plugin"))
        assert "`framework` is not preloaded, since `logger` reads RANK" in line
        assert project.take_imports().count("logger") == 2 + trials
    project.install("logger", "import os\ndef __getattr__(name): return os.environ['RANK']")
    assert not lines_about_preloading(project.run("--preload=framework,plugin"))
    assert project.take_imports() == ["framework", "logger", "plugin"]


def test_a_module_that_reads_arguments_that_differ_is_left_to_the_workers(project):
    project.install("flags", "import sys; mine = sys.argv[1]")
    project.write("train.py", "import flags, os; assert flags.mine == os.environ['LOCAL_RANK']")
    ran = project.run("--preload=flags", program=["train.py", "${local_rank}"])
    assert "it reads sys.argv, which differs between ranks" in ran.err


READERS = {
    "python": "import os; value = os.getenv('HEAVY_MODE')",
    "search": "import os; value = next((v for k, v in os.environ.items() if k.startswith('HEAVY_')), None)",
    "native": "import ctypes; get = ctypes.CDLL(None).getenv; get.restype = ctypes.c_char_p; value = (get(b'HEAVY_MODE') or b'').decode()",
}


@pytest.mark.parametrize("reader", READERS)
def test_a_variable_that_the_script_sets_before_the_import_takes_effect(project, reader):
    project.install("heavy", READERS[reader])
    project.write(
        "train.py",
        """
        import os; print("first line"); os.environ["HEAVY_MODE"] = "fast"
        import heavy; assert heavy.value == "fast"
        """,
    )
    for _ in range(2):
        ran = project.run("--preload=heavy")
        assert ran.out.count("first line") == 2
        assert (
            "`heavy` is not preloaded, since it reads HEAVY_MODE, which the script or another module sets"
            in ran.err
        )


def test_a_variable_that_it_sets_after_the_import_stops_costing_time(project):
    project.install("heavy", READERS["python"])
    project.write(
        "train.py", "import heavy, os; os.environ['HEAVY_MODE'] = 'x'; assert not heavy.value"
    )
    project.run("--preload=heavy")
    project.take_imports()
    assert not lines_about_preloading(project.run("--preload=heavy"))
    assert project.take_imports() == ["heavy"]


@pytest.mark.parametrize(
    ("set_up", "reason"),
    [
        (
            "import os; os.environ.update(HEAVY_MODE='fast')",
            "reads HEAVY_MODE, which the script or another module sets",
        ),
        ("import sys; sys.path.insert(0, 'vendored')", "is another file for the script"),
    ],
)
def test_a_script_whose_helper_changes_what_an_import_gives_is_run_afresh(project, set_up, reason):
    project.install("heavy", READERS["python"])
    project.install("framework", "import heavy")
    project.write("vendored/heavy.py", "value = 'fast'")
    project.write("set_up.py", set_up)
    project.write("train.py", "import set_up, framework; assert framework.heavy.value == 'fast'")
    first = project.run("--preload=framework")
    assert f"`heavy` is not preloaded, since it {reason}" in first.err
    assert "the script is run again from its first line" in first.err
    assert "run again" not in project.run("--preload=framework").err


def test_a_script_that_cannot_be_run_afresh_fails_once_and_is_never_given_the_wrong_module(project):
    project.install("heavy", READERS["python"])
    project.write(
        "train.py",
        """
        import os, socket
        peer = socket.socket()
        os.environ.update(HEAVY_MODE="fast")
        try: import heavy
        except Exception: heavy = None
        print("mode", heavy and heavy.value, "in attempt", os.environ["MUSTER_ATTEMPT"])
        """,
    )
    ran = project.run("--preload=heavy", "--max-restarts=1", workers=1)
    assert ran.out == "mode fast in attempt 2\n"
    assert "ImportError: muster preloaded `heavy`, but it reads HEAVY_MODE" in ran.err
    assert project.run("--preload=heavy", workers=1).out == "mode fast in attempt 1\n"


def test_a_file_beside_the_script_hides_an_installed_module_as_it_does_without_preloading(project):
    project.install("utils", "owner = 'installed'")
    project.install("heavy", "import utils")
    project.write("train.py", "import heavy; print(heavy.utils.owner)")
    for _ in range(2):
        assert project.run("--preload=auto", workers=1).out == "installed\n"
    project.add_module("utils.py", "owner = 'user'")
    project.take_imports()
    ran = project.run("--preload=auto", workers=1)
    assert ran.out == "user\n"
    assert "`utils` is your own code" in ran.err
    assert project.take_imports().count("utils") == 1
