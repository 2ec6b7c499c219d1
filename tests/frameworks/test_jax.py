"""`jax.distributed.initialize()` needs no arguments under `muster run`."""

import json
import re
from pathlib import Path

import pytest

from support.external_tools import python_with_frameworks
from support.processes import MUSTER

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("frameworks")]

SCRIPT = Path(__file__).parent / "programs/train_jax.py"


def start(host, *flags, arguments=(), **env):
    env = {"PYTHON_EXEC": python_with_frameworks(), "JAX_PLATFORMS": "cpu", **env}
    return host.start(MUSTER, "run", *flags, SCRIPT, *arguments, env=env)


def results(launchers, size):
    """Returns what each rank printed, once it is clear that they trained together."""
    output = "".join(each.finish(0, timeout=400).out for each in launchers)
    found = sorted(map(json.loads, re.findall(r"trained (.*)", output)), key=lambda x: x["rank"])
    # Four steps take the weight 15/16 of the way to the mean of all the ranks' data.
    expected = [(rank, size, (size - 1) / 2 * 15 / 16) for rank in range(size)]
    assert [(each["rank"], each["size"], each["weight"]) for each in found] == expected
    return found


def test_two_nodes_train_together_through_a_restart(network):
    nodes = [network.add(), network.add()]
    flags = ["--nnodes=2", f"--master-addr={nodes[0].address}", "--max-restarts=1"]
    # JAX catches SIGTERM, so the other rank may have to be killed.
    launchers = [start(node, *flags, "--shutdown-timeout=2", FAIL_ONCE=1) for node in nodes]
    assert [each["devices"] for each in results(launchers, 2)] == ["all", "all"]
    for launcher in launchers:
        assert re.search(r"warning: rank 1 \(node2.*code 1\n(  .*\n)*.*a bad batch", launcher.err)


def test_in_a_slurm_step_each_worker_gets_its_own_rank_and_gpu(slurm):
    python = f"PYTHON_EXEC={python_with_frameworks()}"
    words = ["env", python, "JAX_PLATFORMS=cpu", MUSTER, "run", "--nproc-per-node=2", SCRIPT]
    found = results([slurm.start("srun", "-N2", *words)], 4)
    assert [each["devices"] for each in found] == ["0", "1", "0", "1"]


def test_jaxs_own_variables_win(host, port):
    env = {"JAX_COORDINATOR_ADDRESS": f"localhost:{port}", "JAX_LOCAL_DEVICE_IDS": "2,3"}
    for each in results([start(host, "--nproc-per-node=2", **env)], 2):
        assert (each["coordinator"], each["devices"]) == (f"localhost:{port}", "2,3")


@pytest.mark.parametrize("value", ["", "localhost:{}\r"], ids=["empty", "carriage return"])
def test_an_untidy_address_is_taken_as_the_clean_one(host, port, value):
    launcher = start(host, "--nproc-per-node=2", JAX_COORDINATOR_ADDRESS=value.format(port))
    for each in results([launcher], 2):
        assert each["coordinator"].endswith(f":{port}") == bool(value)


def test_a_worker_that_raises_an_exception_exits_at_once_and_loses_nothing(host, tmp_path):
    (tmp_path / "train.py").write_text(
        "import atexit, pathlib, signal\n"
        "atexit.register(pathlib.Path('saved').touch)\n"
        "import jax\n"
        "jax.distributed.initialize()\n"
        "if jax.process_index() == 0: signal.pause()\n"
        "log = open('metrics', 'w')\n"
        "log.write('step 1')\n"
        "raise ValueError('a bad batch')\n"
    )
    env = {"PYTHON_EXEC": python_with_frameworks(), "JAX_PLATFORMS": "cpu"}
    words = ["--nproc-per-node=2", "--shutdown-timeout=1", "train.py"]
    launcher = host.start(MUSTER, "run", *words, env=env, cwd=tmp_path).finish(1)
    assert re.search(r"error: rank 1 .*code 1", launcher.err)
    assert (tmp_path / "metrics").read_text() == "step 1"
    assert (tmp_path / "saved").exists()


def test_explicit_arguments_win(host, port):
    arguments = f'{{"coordinator_address": "localhost:{port}", "process_id": $RANK}}'
    for each in results([start(host, "--nproc-per-node=2", arguments=[arguments])], 2):
        assert (each["coordinator"], each["devices"]) == (f"localhost:{port}", "all")


def test_two_jobs_on_one_host_get_different_ports(host):
    jobs = [start(host, "--nproc-per-node=2", CUDA_VISIBLE_DEVICES=3) for _ in range(2)]
    first, second = (results([job], 2)[1] for job in jobs)
    assert first["coordinator"] != second["coordinator"]
    # The only GPU that it can see has the index 0.
    assert first["devices"] == "all"
