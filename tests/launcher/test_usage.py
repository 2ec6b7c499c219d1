"""The errors for a wrong `muster run` command line."""

import pytest

from support.processes import MUSTER, PROGRAMS

SCRIPT = PROGRAMS / "dump_environment.py"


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
        (["--nproc-per-node=many", SCRIPT], {}, "it takes gpu, cpu or auto"),
        (["--m", SCRIPT], {}, "could be --master-addr or"),
        (["--frobnicate", SCRIPT], {}, "unknown flag `--frobnicate`"),
        (["--rdzv-backend=etcd", SCRIPT], {}, "--rdzv-backend `etcd` needs a Python plug-in"),
        (["--logs-specs=mine", SCRIPT], {}, "--logs-specs `mine` needs a Python plug-in"),
        (["--log-dir=/dev/null/x", SCRIPT], {}, "cannot make the log folder"),
        (["--tee=4", SCRIPT], {}, "--tee"),
        ([SCRIPT], {"PET_MODULE": "true"}, "PET_MODULE"),
    ],
)
def test_bad_usage_is_reported_before_any_worker_starts(host, words, env, complaint):
    run = host.run(MUSTER, "run", *words, env=env, code=2)
    assert complaint in run.err
    assert run.out == ""
