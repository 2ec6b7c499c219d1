"""Debian's Slurm, with a controller and three nodes in network namespaces."""

import os
import re
import sysconfig

import pytest

from support.external_tools import unpacked
from support.launcher import PRINT_RANK
from support.processes import MUSTER, ROOT, eventually
from support.training import TRAIN, weights

pytestmark = pytest.mark.slow

CONFIG = """
ClusterName=test
SlurmctldHost=head
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
PluginDir={plugins}
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/head.pid
SlurmdSpoolDir={folder}/spool-%n
SlurmdPidFile={folder}/%n.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=gpu-[08-10] CPUs=4
PartitionName=all Nodes=ALL Default=YES
"""
# Slurm's helpers leave their parent's session, and end only with a namespace.
CONTAINED = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]


class Cluster:
    def __init__(self, network, folder):
        root = unpacked("slurm", "slurmctld", "slurmd", "slurm-client", "munge")
        libraries = root / "usr" / "lib" / sysconfig.get_config_var("MULTIARCH")
        plugins = libraries / "slurm-wlm"
        (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, plugins=plugins))
        # The plugin for version 2 would ask systemd for a scope. This one does nothing until used.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))

        # The addresses are not private, as at many universities.
        hosts = [network.add(name, "203.0.113") for name in ("gpu-08", "gpu-09", "gpu-10", "head")]
        for host in hosts:
            for each in hosts:
                host.add_hosts_entry(each.name, each.address)
            host.env = {
                "SLURM_CONF": folder / "slurm.conf",
                "LD_LIBRARY_PATH": f"{libraries}:{plugins}",
            }
        *self.nodes, self.head = hosts
        self.folder = folder
        self.bin, sbin = root / "usr" / "bin", root / "usr" / "sbin"

        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self.head.start(sbin / "munged", "-F", "--force", f"--socket={folder}/munge.socket", *files)
        eventually((folder / "munge.socket").exists, "munged")
        self.head.start(*CONTAINED, sbin / "slurmctld-wlm", "-D").expect("Running as primary")
        for node in self.nodes:
            node.start(*CONTAINED, sbin / "slurmd-wlm", "-D", "-d", sbin / "slurmstepd-wlm")
        eventually(lambda: self.run("sinfo", "-h", "-o", "%D %t").out == "3 idle\n", "the nodes")

    def start(self, command, *arguments, **env):
        """Runs one of Slurm's commands as a user on the login node would."""
        path = f'PATH={self.bin}:$PATH exec "$@"'
        return self.head.start("sh", "-c", path, "-", command, *arguments, cwd=self.folder, env=env)

    def run(self, *command, code=0):
        return self.start(*command).finish(code)

    def submit(self, *arguments, flags=("--nodes", 3), **env):
        """Submits deploy/slurm.sbatch, whose output goes to the file `out`."""
        script = ROOT / "deploy" / "slurm.sbatch"
        return self.start("sbatch", "--wait", *flags, "-o", "out", script, *arguments, **env)

    @property
    def output(self):
        return (self.folder / "out").read_text() if (self.folder / "out").exists() else ""

    def store_address(self):
        return eventually(lambda: re.search(r"http://(\S+)/", self.output), "the store")[1]

    def await_no_store(self):
        health = ["curl", f"http://{self.store_address()}/healthz"]
        eventually(lambda: "Failed to connect" in self.run(*health, code=None).err, "its end")


@pytest.fixture
def slurm(network, tmp_path):
    return Cluster(network, tmp_path)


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


def test_the_batch_script_checks_then_trains(slurm):
    slurm.submit(TRAIN).finish(timeout=400)
    report, _, training = slurm.output.partition(" trained to ")
    assert "healthy" in report
    assert training.count(" of 3 trained to ") == 2
    slurm.await_no_store()


def test_a_batch_job_can_be_watched_by_its_owner_alone(slurm):
    token = "s" * 32
    worker = "touch up; until [ -e go ]; do sleep 0.05; done"
    job = slurm.submit("--no-python", "sh", "-c", worker, MUSTER_TOKEN=token)
    eventually((slurm.folder / "up").exists, "the workers")
    status = [MUSTER, "status", "--addr", slurm.store_address(), "--job", "slurm-1"]
    slurm.run(*status, code=6)
    assert "gpu-10" in slurm.start(*status, MUSTER_TOKEN=token).finish().out
    (slurm.folder / "go").touch()
    job.finish()
    assert token not in slurm.output


def test_the_batch_script_runs_under_a_team_members_token(slurm):
    token = slurm.run(MUSTER, "token", "--job=alice").out.strip()
    slurm.submit("--no-python", "printenv", "MUSTER_JOB", MUSTER_TOKEN=token).finish()
    assert slurm.output.count("alice/slurm-1\n") == 3


def test_the_batch_script_names_a_bad_node_and_does_not_train(slurm):
    # Slurm's own port stays open, so Slurm thinks the node is well.
    slurm.nodes[1].firewall("tcp dport != 6818 tcp flags syn / syn,ack reject with tcp reset")
    slurm.submit("--no-python", "touch", "trained").finish(1)
    assert "bad node: gpu-09" in slurm.output
    assert (slurm.folder / "bad-hosts-1.txt").read_text() == "gpu-09\n"
    assert not (slurm.folder / "trained").exists()
    slurm.await_no_store()

    without = ["--nodes", 2, "--exclude", "./bad-hosts-1.txt"]
    slurm.submit("--no-python", "touch", "trained", flags=without).finish()
    assert (slurm.folder / "trained").exists()


def test_the_batch_job_fails_with_its_worker(slurm):
    worker = '[ "$RANK" != 1 ] || exit 7; exec sleep 100'
    slurm.submit("--no-python", "sh", "-c", worker).finish(1)
    assert re.search(r"error: rank 1 \(gpu-09, pid \d+\) exited with code 7", slurm.output)
