"""A real Slurm cluster from Debian's packages, with each host in a network namespace."""

import os
import re
import sysconfig

from support.external_tools import unpacked
from support.processes import ROOT, eventually

# By default a requeued job waits two minutes for its credentials to expire, and a heterogeneous job
# up to 30 s for the backfill scheduler.
CONFIG = """
ClusterName=test
SlurmctldHost=head
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=15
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
SchedulerParameters=batch_sched_delay=0,bf_interval=1,sched_interval=1
SlurmdParameters=config_overrides
NodeName=gpu-[08-10] CPUs=4 {naming}
PartitionName=all Nodes=ALL Default=YES
"""
# Slurm's child processes leave their parent's session, so killing a daemon would miss them. In a
# pid namespace they all end with it.
CONTAINED = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]


class SlurmCluster:
    def __init__(self, network, folder, renamed=False):
        """With `renamed`, the nodes' host names are ip-1 to ip-3, as in a cloud. Slurm's names for
        them then do not resolve, and it reaches them by their NodeAddr."""
        root = unpacked("slurm", "slurmctld", "slurmd", "slurm-client", "munge")
        libraries = root / "usr" / "lib" / sysconfig.get_config_var("MULTIARCH")
        plugins = libraries / "slurm-wlm"
        naming = "NodeHostname=ip-[1-3] NodeAddr=203.0.113.[1-3]" if renamed else ""
        config = CONFIG.format(folder=folder, plugins=plugins, naming=naming)
        (folder / "slurm.conf").write_text(config)
        # The cgroup v2 plugin would ask systemd for a scope. The v1 plugin does nothing until used.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))

        # The addresses are not private, as at many universities.
        names = ("ip-1", "ip-2", "ip-3") if renamed else ("gpu-08", "gpu-09", "gpu-10")
        hosts = [network.add(name, "203.0.113") for name in (*names, "head")]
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
        self.head.start(*CONTAINED, sbin / "slurmctld-wlm", "-D", cwd=folder).expect(
            "Running as primary"
        )
        for node in self.nodes:
            node.start(
                *CONTAINED, sbin / "slurmd-wlm", "-D", "-d", sbin / "slurmstepd-wlm", cwd=folder
            )
        eventually(lambda: self.run("sinfo", "-h", "-o", "%D %t").out == "3 idle\n", "the nodes")

    def start(self, command, *arguments, stdin=b"", **env):
        """Runs one of Slurm's commands as a user on the login node would."""
        path = f'PATH={self.bin}:$PATH exec "$@"'
        words = ["sh", "-c", path, "-", command, *arguments]
        return self.head.start(*words, cwd=self.folder, env=env, stdin=stdin)

    def shell(self, *flags):
        """Starts `srun --pty bash` in a terminal. The test types its commands with send()."""
        srun = f"srun {' '.join(flags)} --pty bash --norc"
        shell = self.start("script", "-qec", srun, "/dev/null", stdin=None, PS1="ready> ")
        shell.expect(r"ready> |bash-\S+[#$] ")
        return shell

    def batch(self, script, *flags):
        """Runs a batch job to its end, and returns its output."""
        self.run("sbatch", "--wait", "-o", "out", *flags, "--wrap", script, code=None)
        return self.output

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
