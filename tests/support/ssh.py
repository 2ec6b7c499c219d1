"""Hosts that run a real sshd in network namespaces, and a machine from which to reach them."""

import contextlib
import os
import shutil
import signal
import subprocess

from support.external_tools import need, unpacked
from support.processes import MUSTER, eventually

SSHD_CONFIG = """
ListenAddress {address}:{port}
HostKey {keys}/host
AuthorizedKeysFile {keys}/user.pub
PidFile none
StrictModes no
UsePAM no
PermitRootLogin yes
KbdInteractiveAuthentication no
SetEnv LD_LIBRARY_PATH={libraries}
"""
# The user's own settings come first, since ssh takes the first value that it finds.
SSH_CONFIG = """
{settings}
Host *
  User trainer
  IdentityFile {keys}/user
  IdentitiesOnly yes
  GlobalKnownHostsFile /dev/null
"""


class SshCluster:
    """`laptop` is the machine on which the user types. It knows each host's key, and has an alias
    for each, such as vm1, which no host can resolve. All share the folder `work`, but each has a
    home folder of its own. The user `trainer` is root under another name."""

    def __init__(self, network, folder):
        need("ssh", "ssh-keygen", "nft")
        self.programs = unpacked("ssh", "openssh-server", "tcsh", "fish")
        self.network = network
        self.hosts = []
        self.settings = {}
        self.keys, self.home, self.work = (folder / name for name in ("keys", "home", "work"))
        for each in (self.keys, self.home, self.work):
            each.mkdir()
        for name in ("host", "user"):
            command = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.keys / name]
            subprocess.run(command, check=True, timeout=60)
        self.laptop = self._add_node("laptop", "/bin/sh")
        self.ssh_folder = self.laptop.home / ".ssh"
        self.ssh_folder.mkdir(0o700)
        self.muster = MUSTER

    def _add_node(self, name, shell, **options):
        return self._add_users(self.network.add(name, **options), shell)

    def _add_users(self, node, shell):
        self.network.cleanup.callback(self._kill_all, node)
        node.home = node.bind_mount("home", self.home)
        node.home.mkdir()
        node.bind_mount("passwd", "/etc/passwd").write_text(
            f"root:*:0:0::{self.home}:/bin/sh\ntrainer:*:0:0::{self.home}:{shell}\n"
            f"other:*:0:0::{self.home}:{shell}\nsshd:*:65533:65534::/run/sshd:/bin/false\n"
        )
        return node

    def add(self, count=1, shell="/bin/bash", port=22, prepare="true", name=None, **options):
        """Adds hosts, and returns the last. The shell command `prepare` runs before sshd, and may
        change its mounts."""
        for _ in range(count):
            alias = f"vm{len(self.hosts) + 1}"
            node = self._add_node(name or f"node{len(self.hosts) + 1}", shell, **options)
            node.alias = alias
            self.hosts.append(node)
            self.start_sshd(node, node.address, port, prepare)
            self.configure(alias, f"HostName {node.address}", f"Port {port}")
        return node

    def add_container(self):
        """Adds a host that is a container behind NAT, on a machine that publishes its port 22."""
        alias = f"vm{len(self.hosts) + 1}"
        machine = self.network.add(f"machine-of-{alias}")
        node = self._add_users(self.network.add_container(machine, alias, [22]), "/bin/sh")
        node.alias = alias
        self.hosts.append(node)
        self.start_sshd(node, node.address)
        self.configure(alias, f"HostName {machine.address}", f"HostKeyAlias {node.address}")

    def start_sshd(self, node, address, port=22, prepare="true"):
        libraries = next(self.programs.glob("usr/lib/*-linux-gnu"), "")
        config = node.folder / f"sshd-{address}"
        config.write_text(
            SSHD_CONFIG.format(address=address, port=port, keys=self.keys, libraries=libraries)
        )
        node.sshd = node.start(
            *("sh", "-c", f'mount -t tmpfs run /run && mkdir /run/sshd && {prepare} && exec "$@"'),
            *("sh", self.programs / "usr/sbin/sshd", "-D", "-e", "-f", config),
            env={"LD_LIBRARY_PATH": libraries},
        )
        node.sshd.expect("Server listening")
        with (self.ssh_folder / "known_hosts").open("a") as known:
            known.write(f"{address},[{address}]:{port} {(self.keys / 'host.pub').read_text()}")

    def configure(self, pattern, *lines):
        """Sets the lines under `Host PATTERN` in the user's ssh config."""
        self.settings[pattern] = "".join(f"\n  {line}" for line in lines)
        settings = "\n".join(f"Host {name}{text}" for name, text in self.settings.items())
        config = self.ssh_folder / "config"
        config.write_text(SSH_CONFIG.format(settings=settings, keys=self.keys))
        config.chmod(0o600)

    def install_on_laptop_alone(self):
        """Puts muster at a path that the hosts lack. Otherwise they have it at the same path."""
        shutil.copy(MUSTER, self.laptop.home)
        self.muster = self.home / "muster"

    def start(self, command, *words, hosts=None, through=(), **options):
        """Starts `muster COMMAND --ssh` on the laptop, by default with all the hosts."""
        hosts = hosts or ",".join(host.alias for host in self.hosts)
        words = [*through, self.muster, command, "--ssh", "--hosts", hosts, *words]
        return self.laptop.start(*words, **{"cwd": self.work} | options)

    def launch(self, script, *flags, **options):
        """Starts a job whose workers run the shell script `script`."""
        command = ["--no-python", "sh", "-c", script.replace("$$", "$$$$")]
        return self.start("run", *flags, *command, **options)

    @staticmethod
    def processes(node):
        """Returns the command line of each process on the node, by pid."""
        command = ["ip", "netns", "pids", node.namespace]
        found = {}
        for pid in subprocess.run(command, capture_output=True, timeout=60).stdout.split():
            with contextlib.suppress(OSError), open(f"/proc/{int(pid)}/cmdline", "rb") as file:
                found[int(pid)] = file.read().replace(b"\0", b" ").decode(errors="replace")
        return found

    def pid_of(self, node, text):
        (pid,) = [pid for pid, command in self.processes(node).items() if text in command]
        return pid

    def await_idle(self):
        """Waits until nothing but sshd runs on any host, and nothing at all on the laptop."""

        def is_idle():
            commands = [c for n in [self.laptop, *self.hosts] for c in self.processes(n).values()]
            return all(command.startswith("sshd") for command in commands)

        eventually(is_idle, "every process to end")

    def _kill_all(self, node):
        for pid in self.processes(node):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
