"""Scripts whose result depends on when an import happens give the result that they do without
--preload, in the run that learns and in the next."""

import pytest

LEARNING = PRELOADED = ["--preload=auto"]


def outputs(project, *runs, **options):
    return [project.run(*flags, workers=1, **options).out for flags in runs]


@pytest.fixture
def patcher(project):
    """Installs `patcher`, whose import changes `base`."""
    project.install("base", "precision = 32\ndef train(): print(precision)")
    project.install("patcher", "import base; base.precision = 16")


@pytest.mark.parametrize("file", ["train.py", "helper.py"])
def test_a_package_whose_import_has_been_deleted_has_no_effect(project, patcher, file):
    project.write("train.py", "import helper\nimport base\nbase.train()")
    project.write("helper.py", "")
    source = (project.folder / file).read_text()
    project.write(file, "import patcher\n" + source)
    assert outputs(project, LEARNING, PRELOADED) == ["16\n"] * 2
    project.write(file, "# import patcher\n" + source)
    project.take_imports()
    assert outputs(project, PRELOADED) == ["32\n"]
    assert project.take_imports() == ["base"]


@pytest.mark.parametrize(
    "source",
    [
        "if '--half' in sys.argv:\n    import patcher\nbase.train()",
        "def half():\n    import patcher\nif '--half' in sys.argv: half()\nbase.train()",
        "if '--half' in sys.argv: import helper\nbase.train()",
        "base.train()\nimport patcher",
    ],
)
def test_a_package_that_is_imported_only_sometimes_or_later_has_no_effect_before(
    project, patcher, source
):
    project.write("helper.py", "import patcher")
    project.write("train.py", "import sys, base\n" + source)
    project.run(*LEARNING, program=["train.py", "--half"])
    assert outputs(project, PRELOADED) == ["32\n"]


def test_a_variable_that_an_unused_listed_module_sets_reaches_no_other(project):
    project.install("half", "import os; os.environ['PRECISION'] = '16'")
    project.install("base", "import os; precision = os.getenv('PRECISION', '32')")
    project.write("train.py", "import base; print(base.precision)")
    assert outputs(project, ["--preload=half,base"]) == ["32\n"]


def test_children_that_first_use_a_generator_after_their_fork_get_seeds_of_their_own(project):
    project.install("augment", "import random; generator = random.Random()")
    project.write(
        "train.py",
        """
        import os
        for _ in range(2):
            if os.fork() == 0:
                import augment, numpy.random
                print(augment.generator.random(), numpy.random.rand(), flush=True)
                os._exit(0)
            os.wait()
        """,
    )
    [output] = outputs(project, ["--preload=augment,numpy.random"])
    assert len(set(output.split())) == 4
    assert project.take_imports() == ["augment"]


@pytest.mark.parametrize(
    ("module", "script"),
    [
        (
            "value = 'old'",
            "open(os.environ['PYTHONPATH'].split(':')[-1] + '/heavy.py', 'w').write('value = \"new\"')",
        ),
        (
            "import importlib.util; value = importlib.util.find_spec('kernels') and 'new'",
            "sys.path.insert(0, 'vendored')",
        ),
        (
            "try: from extra import value\nexcept ImportError: value = 'old'",
            "open(os.environ['PYTHONPATH'].split(':')[-1] + '/extra.py', 'w').write('value = \"new\"')",
        ),
        ("import sys; value = sys.argv[-1]", "sys.argv.append('new')"),
    ],
    ids=["upgraded", "looked-for", "installed", "arguments"],
)
def test_an_import_sees_what_the_script_has_just_changed(project, module, script):
    project.install("heavy", module)
    project.write("vendored/kernels.py", "")
    project.write("train.py", f"import os, sys\n{script}\nimport heavy\nprint(heavy.value)")
    assert outputs(project, ["--preload=heavy"]) == ["new\n"]


def test_a_library_that_counts_its_threads_sees_the_cpus_that_the_script_has_chosen(project):
    project.install(
        "heavy",
        "import ctypes, os; ctypes.CDLL(None).getenv(b'OMP_NUM_THREADS'); cpus = len(os.sched_getaffinity(0))",
    )
    project.write(
        "train.py",
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\nimport heavy; print(heavy.cpus)",
    )
    assert outputs(project, ["--preload=heavy"]) == ["1\n"]


LOGS = """
    import logging
    log = logging.getLogger("heavy")
    log.addHandler(logging.StreamHandler())
"""


def test_logging_that_is_set_up_before_an_import_leaves_its_loggers_working(project):
    project.install("heavy", LOGS)
    project.write(
        "train.py",
        """
        import logging.config; logging.config.dictConfig({"version": 1})
        import heavy; heavy.log.warning("the loss is NaN")
        """,
    )
    assert "the loss is NaN" in project.run("--preload=heavy", workers=1).err
    assert project.take_imports() == ["heavy"]


@pytest.mark.parametrize("preload", ["auto", "heavy"])
def test_a_module_writes_to_the_stream_that_the_script_has_put_in_place(project, preload):
    project.install("heavy", LOGS)
    project.write(
        "train.py",
        """
        import sys; sys.stderr = open("train.log", "w")
        import heavy; heavy.log.warning("the loss is NaN")
        """,
    )
    first = project.run("--preload", preload, workers=1)
    assert ("in this attempt it writes to the original stream" in first.err) == (preload == "heavy")
    assert "it reads sys.stderr" in project.run("--preload", preload, workers=1).err
    assert (project.folder / "train.log").read_text() == "the loss is NaN\n"


def test_a_listed_module_of_the_users_finds_the_latest_checkpoint_after_a_restart(project):
    project.write("paths.py", "import pathlib, json; here = pathlib.Path(__file__).resolve()")
    project.write("config.py", "import glob; found = glob.glob('checkpoint-*')")
    project.write(
        "train.py",
        """
        import config, paths, sys
        print(config.found)
        open("checkpoint-1", "w").close()
        sys.exit(not config.found)
        """,
    )
    ran = project.run("--preload=paths,config", "--max-restarts=1", workers=1)
    assert ran.out == "[]\n['checkpoint-1']\n"
    assert "`config` is not preloaded, since it looks at files" in ran.err
    assert "`paths`" not in ran.err


def test_a_folder_that_is_on_the_path_only_during_an_import_does_not_stay_there(project):
    project.install("native")
    project.install("heavy", "import sys; sys.path.insert(1, '/a'); import native; del sys.path[1]")
    project.write("train.py", "import heavy, sys; assert '/a' not in sys.path")
    project.run("--preload=heavy", workers=1)
    assert project.take_imports() == ["heavy", "native"]
