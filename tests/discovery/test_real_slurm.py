"""The ways in which people start `muster run` on a real Slurm cluster of three nodes."""

import re
import shlex

import pytest

from support.external_tools import from_conda
from support.launcher import PRINT_RANK
from support.processes import MUSTER, eventually
from support.slurm import SlurmCluster
from support.training import TRAIN, weights

pytestmark = pytest.mark.slow

WORKER = ["--no-python", "sh", "-c", 'echo "rank=$RANK/$WORLD_SIZE on $(hostname)"']
WORLD_OF_THREE = ["0/3", "1/3", "2/3"]
IDLE = "Slurm gave this job 2 nodes (gpu-[08-09]), but this command runs on this host alone"


def run_line(*flags):
    """Returns `muster run` as a line for a shell."""
    return shlex.join([str(MUSTER), "run", "--timeout=60", *flags, *WORKER])


def ranks_in(output):
    return sorted(re.findall(r"rank=(\d+/\d+)", output))


def type_at(shell, command):
    """Types a command, expects it to succeed, and returns what the terminal has shown since."""
    start, count = len(shell.out), len(re.findall(r"exit=\d", shell.out))
    shell.send(f"{command}; echo exit=$?")
    assert shell.expect(r"exit=(\d+)\s", count + 1)[1] == "0", shell
    return shell.out[start:]


def test_srun_muster_run_finds_its_peers_with_no_flags(slurm):
    weights([slurm.start("srun", "-N3", MUSTER, "run", TRAIN)], world_size=3)


def test_two_steps_at_once_on_the_same_nodes_do_not_mix(slurm):
    script = f'{PRINT_RANK}; touch "$SLURM_JOB_ID.up"; until [ -e go ]; do sleep 0.05; done'
    command = [MUSTER, "run", "--no-python", "sh", "-c", script]
    steps = {nodes: slurm.start("srun", f"-N{nodes}", *command) for nodes in (2, 3)}
    eventually(lambda: len(list(slurm.folder.glob("*.up"))) == 2, "both jobs")
    (slurm.folder / "go").touch()
    for nodes, step in steps.items():
        ranks = sorted(re.findall(r"rank=(\S+)", step.finish().out))
        assert ranks == [f"{rank}/{nodes}" for rank in range(nodes)]


def test_a_task_for_each_gpu_is_refused_with_the_remedy(slurm):
    step = slurm.run("srun", "-N2", "--ntasks-per-node=2", MUSTER, "run", TRAIN, code=2)
    assert "4 tasks (from SLURM_STEP_NUM_TASKS), but 2 nodes" in step.err
    assert "srun --ntasks-per-node=1" in step.err


def test_a_command_typed_at_a_shell_with_several_tasks_runs_once(slurm):
    shell = slurm.shell("-N1", "-n4")
    shown = type_at(shell, run_line())
    assert ranks_in(shown) == ["0/1"]
    assert "warning" not in shown
    assert "healthy" in type_at(shell, f"{MUSTER} check")
    (slurm.folder / "train.sh").write_text(run_line("--nproc-per-node=2"))
    assert ranks_in(type_at(shell, "bash train.sh")) == ["0/2", "1/2"]


def test_a_shell_on_several_nodes_runs_on_one_and_can_start_steps_on_all(slurm):
    shell = slurm.shell("-N2")
    shown = type_at(shell, run_line())
    assert ranks_in(shown) == ["0/1"]
    assert IDLE in shown
    assert ranks_in(type_at(shell, "srun --overlap " + run_line())) == ["0/2", "1/2"]


def test_a_script_that_every_task_runs_is_not_taken_for_a_shell_with_a_terminal(slurm):
    (slurm.folder / "train.sh").write_text(run_line() + "\nexit $?")
    step = slurm.run("script", "-qec", "srun -N2 --pty bash train.sh", "/dev/null")
    assert ranks_in(step.out) == ["0/2"]


@pytest.mark.parametrize("tasks", [["-N1", "-n2"], ["-N2"]], ids=" ".join)
def test_a_batch_job_ignores_the_step_of_the_shell_that_submitted_it(slurm, tasks):
    shell = slurm.shell(*tasks)
    (slurm.folder / "job.sh").write_text(f"#!/bin/sh\n{run_line()}\n")
    # The job gets the nodes of the shell's step, so that step's variables look like its own.
    type_at(shell, f"sbatch --wait {tasks[0]} -w $SLURM_STEP_NODELIST -o out job.sh")
    assert ranks_in(slurm.output) == ["0/1"]


def test_a_batch_script_without_srun_is_told_of_its_idle_nodes(slurm):
    output = slurm.batch(run_line(), "-N2")
    assert ranks_in(output) == ["0/1"]
    assert IDLE in output
    assert "srun --ntasks-per-node 1" in output
    assert "warning" not in slurm.batch(run_line("--nnodes=1"), "-N2")
    assert "hint: to use all the nodes" in slurm.batch(run_line("--nnodes=2"), "-N2")
    as_for_torchrun = run_line("--nnodes=2", "--master-addr=gpu-08", "--timeout=1")
    assert "srun did not start this command" in slurm.batch(as_for_torchrun, "-N2")


def test_nodes_meet_when_slurms_names_are_not_their_host_names(network, tmp_path):
    slurm = SlurmCluster(network, tmp_path, renamed=True)
    # Nodes with a token of their own are admitted by their addresses alone.
    srun = "srun -N3 sh -c 'XDG_CONFIG_HOME=$PWD/$(hostname) exec \"$@\"' - "
    for flags in ([], ["--check"], ["--nnodes=3", "--rdzv-backend=c10d", "--rdzv-endpoint=gpu-09"]):
        assert ranks_in(slurm.run("sh", "-c", srun + run_line(*flags)).out) == WORLD_OF_THREE

    without_scontrol = srun + "env PATH=/usr/bin:/bin "
    assert ranks_in(slurm.batch(without_scontrol + run_line(), "-N3")) == WORLD_OF_THREE
    lost = slurm.run("sh", "-c", without_scontrol + run_line("--timeout=1"), code=None)
    assert "`gpu-08`, does not resolve" in lost.err
    assert "put scontrol on PATH" in lost.err


def test_a_heterogeneous_job_has_rank_0_in_its_first_component(slurm):
    step = slurm.run("sh", "-c", f"srun -w gpu-10 {run_line()} : -N2 {run_line()}")
    in_batch = slurm.batch(f"srun --het-group=0,1 {run_line()}", "-w", "gpu-10", ":", "-N2")
    for output in (step.out, in_batch):
        assert ranks_in(output) == WORLD_OF_THREE
        assert "rank=0/3 on gpu-10" in output


@pytest.mark.parametrize(
    ("package", "each_node"), [("openmpi", "--allow-run-as-root -npernode"), ("mpich", "-ppn")]
)
def test_mpirun_makes_one_world_or_is_refused_with_the_remedy(slurm, package, each_node):
    mpirun = f"{from_conda(package, package)}/bin/mpirun {each_node}"
    assert ranks_in(slurm.batch(f"{mpirun} 1 {run_line()}", "-N3")) == WORLD_OF_THREE

    four_tasks = ["-N2", "--ntasks-per-node=2"]
    output = slurm.batch(f"{mpirun} 2 {run_line()}", *four_tasks)
    assert "muster needs one process of mpirun on each node" in output
    assert ranks_in(output) == []
    separate = slurm.batch(f"{mpirun} 2 {run_line('--standalone')}", *four_tasks)
    assert ranks_in(separate) == ["0/1"] * 4

    outside_slurm = slurm.run("sh", "-c", f"{mpirun} 2 -n 2 {run_line()}", code=2)
    assert "one process of mpirun on each node" in outside_slurm.err


def test_a_step_for_each_node_is_one_job_or_says_that_it_is_not(slurm):
    def steps(*flags):
        script = f"for i in 0 1; do srun -N1 -n1 -r$i {run_line(*flags)} & done; wait"
        return slurm.batch(script, "-N2")

    for size in ("--nnodes=2", "--nnodes=1:2"):
        refused = steps(size)
        assert ranks_in(refused) == []
        assert refused.count("one `srun --nodes 2 --ntasks-per-node 1`") == 2
    joined = steps("--nnodes=2", "--master-addr=gpu-08")
    assert ranks_in(joined) == ["0/2", "1/2"]
    assert "warning" not in joined

    unsaid, separate = steps(), steps("--nnodes=1")
    assert ranks_in(unsaid) == ranks_in(separate) == ["0/1", "0/1"]
    assert unsaid.count("runs as a job of its own") == 2
    assert "warning" not in separate


def test_a_requeued_job_does_not_find_the_keys_of_its_last_run(slurm):
    store = slurm.head.serve(bind=None)
    (slurm.folder / "job.sh").write_text(
        "#!/bin/sh\n"
        f"export MUSTER_ADDR={store.address}\n"
        f'echo "script $({MUSTER} add runs 1)"\n'
        f"srun sh -c 'echo step $({MUSTER} add runs 1)'\n"
        f"srun {MUSTER} run --no-python printenv MUSTER_JOB\n"
        'echo done; [ -n "$SLURM_RESTART_COUNT" ] || sleep 500\n'
    )
    slurm.run("sbatch", "--requeue", "--open-mode=append", "-o", "out", "job.sh")
    eventually(lambda: "done" in slurm.output, "the first run")
    slurm.run("scontrol", "requeue", 1)
    eventually(lambda: slurm.output.count("done") == 2, "the second run")
    assert re.findall(r"(?m)^(?:script|step) (\d+)", slurm.output) == ["1"] * 4
    assert re.findall(r"(?m)^(slurm-.*)\.", slurm.output) == ["slurm-1", "slurm-1-requeue1"]


@pytest.mark.parametrize(("nodes", "code"), [("2:3", 0), ("2:3", 1), ("2", 0)])
def test_a_node_that_fails_the_check_takes_the_result_of_its_step(slurm, nodes, code):
    # Slurm's own port stays open, so Slurm thinks the node is well.
    slurm.nodes[1].firewall("tcp dport != 6818 tcp flags syn / syn,ack reject with tcp reset")
    worker = f"{PRINT_RANK}; until [ -e go ]; do sleep 0.05; done; exit {code}"
    run = [MUSTER, "run", "--check", "--nnodes", nodes, "--no-python", "sh", "-c", worker]
    report = ["sh", "-c", '"$@"; code=$?; echo "$(hostname) exits $code"; exit $code', "-"]
    step = slurm.start("srun", "-N3", *(["--kill-on-bad-exit"] if code == 0 else []), *report, *run)
    step.expect(r"rank=\d/2", count=2)
    step.expect("did not pass the check")
    assert "exits" not in step.out
    (slurm.folder / "go").touch()
    assert f"gpu-09 exits {code}" in step.finish(code).out
    assert ranks_in(step.out) == ["0/2", "1/2"]
