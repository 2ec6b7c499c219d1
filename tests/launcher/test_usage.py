"""The errors for a wrong `muster run` command line."""

import pytest

from support.launcher import launch, ranks
from support.processes import MUSTER, PROGRAMS

SCRIPT = PROGRAMS / "describe_worker.py"


@pytest.mark.parametrize(
    ("words", "env", "complaint"),
    [
        ([], {}, "needs a script"),
        (["nowhere.py"], {}, "cannot read the script `nowhere.py`"),
        (["--no-python", "nowhere"], {}, "`nowhere` was not found"),
        ([SCRIPT], {"PYTHON_EXEC": "python0"}, "PYTHON_EXEC names `python0`"),
        (["-m", "--no-python", "x"], {}, "--module contradicts --no-python"),
        (["--standalone", SCRIPT], {"PET_NNODES": 2}, "--standalone contradicts PET_NNODES 2"),
        (["--nnodes=2", "--node-rank=2", SCRIPT], {}, "node rank 2 contradicts --nnodes 2"),
        (["--job=a", "--rdzv-id=b", SCRIPT], {}, "--job `a` contradicts --rdzv-id `b`"),
        (["--nnodes=3:2", SCRIPT], {}, "--nnodes"),
        (["--nnodes=2", SCRIPT], {}, "several nodes need a place to meet"),
        (["--node-rank", "--nnodes=2", SCRIPT], {}, "--node-rank needs a value"),
        (["--nproc-per-node=many", SCRIPT], {}, "it takes gpu, xpu, cpu or auto"),
        (["--m", SCRIPT], {}, "could be --master-addr or"),
        (["--frobnicate", SCRIPT], {}, "unknown flag `--frobnicate`"),
        (["--rdzv-backend=etcd", SCRIPT], {}, "--rdzv-backend `etcd` needs a Python plug-in"),
        (["--logs-specs=mine", SCRIPT], {}, "--logs-specs `mine` needs a Python plug-in"),
        (["--log-dir=/dev/null/x", SCRIPT], {}, "cannot make the log folder"),
        (["--tee=4", SCRIPT], {}, "--tee"),
        ([SCRIPT], {"PET_MODULE": "true"}, "PET_MODULE"),
        (["--nnodes=2", "--master_addr=", SCRIPT], {}, "--master-addr is empty"),
        (["--nnodes=2", "--rdzv-backend=c10d", "--rdzv-endpoint=\r", SCRIPT], {}, "is empty"),
        (["--addr=", SCRIPT], {}, "--addr: the value is empty"),
        (["--nproc_per_node=", SCRIPT], {}, "that variable is empty"),
        (["--nnodes=", SCRIPT], {}, "that variable is empty"),
    ],
)
def test_bad_usage_is_reported_before_any_worker_starts(host, words, env, complaint):
    run = host.run(MUSTER, "run", *words, env=env, code=2)
    assert complaint in run.err
    assert run.out == ""


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("muster run train.py\r\n", "Windows line endings"),
        ("muster run --nnodes 1 \\\r\n  train.py\r\n", "Windows line endings"),
        ("muster run --nnodes \\\r\n  1 train.py\r\n", "Windows line endings"),
        ("muster run -m train\r\n", "Windows line endings"),
        ("muster run --no-python ./train.py\n", "Windows line endings"),
        ("muster run --standalone\r\n", "Windows line endings"),
        ("muster run train.py \\\r\n  --epochs 90\r\n", "Windows line endings"),
        ("muster check --nnodes 1 \\\r\n  --json\r\n", "Windows line endings"),
        ("muster run --nnodes 1 \\ \n  train.py\n", "backslash"),
        ("muster run --nnodes 1 \\ --standalone train.py\n", "backslash"),
        ("muster run \u2013nproc_per_node=2 train.py\n", "typographic dash"),
        ("muster run --nnodes\u00a01 train.py\n", "no-break space"),
    ],
)
def test_a_mistake_that_cannot_be_seen_in_a_job_script_is_named(host, tmp_path, command, cause):
    (tmp_path / "train.py").write_bytes(b"#!/usr/bin/python3\r\nprint('trained')\r\n")
    (tmp_path / "train.py").chmod(0o755)
    (tmp_path / "job.sh").write_bytes(command.encode())
    run = host.run("bash", "-e", "job.sh", cwd=tmp_path, code=2)
    assert cause in run.err
    assert "pass -m" not in run.err
    assert run.out == ""


@pytest.mark.parametrize(
    ("last", "cause"), [("ckpt\r", "Windows line endings"), (" ", "backslash")]
)
def test_a_suspicious_last_argument_is_passed_on_with_a_warning(host, last, cause):
    run = host.run(MUSTER, "run", "--no-python", "printf", "<%s>", last)
    assert run.out == f"<{last}>"
    assert cause in run.err


def test_values_as_people_type_them_give_the_clean_result(host, port):
    flags = ["--NNODES=2 ", "--rdzv-backend=C10D", f"--rdzv-endpoint=127.0.0.1:{port}\r"]
    flags += ["--rdzv-conf=JOIN_TIMEOUT=90\r", "--signals-to-handle=sigterm"]
    typed = launch(host, *flags, "--rdzv-id=llama\r", env={"PET_NODE_RANK": "\ufeff0\r"})
    variables = {"PET_RDZV_BACKEND": "c10d ", "MUSTER_JOB": "llama\r", "PET_MASTER_ADDR": ""}
    other = launch(host, "--nnodes=2", f"--rdzv-endpoint=127.0.0.1:{port}", env=variables)
    assert ranks([typed, other]) == [["0/2"], ["1/2"]]
    assert "warning" not in typed.err + other.err
