"""Starts real processes in a clean environment, collects their output, and kills those that are
still running when the test ends."""

import atexit
import contextlib
import json
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
from pathlib import Path

from support.preloading import PRELOAD_VARIABLE, with_preload

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("MUSTER_BUILD", "build")
BIN = BUILD / "bin"
MUSTER = BIN / "muster"
PROGRAMS = Path(__file__).parent / "programs"
PYTHON_SCRIPTED_CLIENT = [sys.executable, PROGRAMS / "scripted_client.py", BIN / "scripted_client"]
# In seconds. No healthy test waits nearly this long: the timeout only turns a hang into a failure.
TIMEOUT = 120
MIB = 1 << 20


def make_token_file():
    """Makes the token file that all the tests' processes share, as they would on a cluster with
    shared home folders, and returns the token."""
    folder = Path(tempfile.mkdtemp(prefix="muster-config-"))
    owner = os.getpid()
    atexit.register(lambda: owner == os.getpid() and shutil.rmtree(folder))
    (folder / "muster").mkdir()
    (folder / "muster/token").touch(0o600)
    (folder / "muster/token").write_text(token := secrets.token_hex(20))
    os.environ["XDG_CONFIG_HOME"] = str(folder)
    os.environ.pop("MUSTER_TOKEN", None)
    return token


TOKEN = make_token_file()
BEARER = [("authorization", f"Bearer {TOKEN}")]


def clean_environment():
    """Returns the variables that every process starts with. The developer's own, such as
    MUSTER_ADDR or RANK, are left out."""
    kept = {"HOME", "XDG_CONFIG_HOME", "LD_LIBRARY_PATH", "TMPDIR"}
    kept |= {"ASAN_OPTIONS", "TSAN_OPTIONS", "UBSAN_OPTIONS"}
    environment = {name: value for name, value in os.environ.items() if name in kept}
    environment["PATH"] = f"{BIN}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    if os.environ.get(PRELOAD_VARIABLE):
        environment["XDG_CACHE_HOME"] = environment["XDG_CONFIG_HOME"]
    if (BUILD / "python/muster").exists():
        environment["PYTHONPATH"] = str(BUILD / "python")  # scripts/sanitize installs it there.
    return environment


def eventually(condition, what="the condition", timeout=TIMEOUT):
    """Calls `condition` until its result is truthy, and returns that result."""
    deadline = time.monotonic() + timeout
    pause = 0.0005
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause := min(pause * 2, 0.02))
    return result


def state_of(pid):
    """Returns the process's state letter from /proc. One that is gone counts as a zombie, "Z"."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return "Z"


def is_alive(pid):
    return state_of(pid) != "Z"


def children_shown_as(parent, text):
    """Returns the pids of the children whose command lines hold `text`."""
    with contextlib.suppress(OSError):
        lists = Path(f"/proc/{parent}/task").glob("*/children")
        children = [int(pid) for each in lists for pid in each.read_text().split()]
        return [pid for pid in children if text in Path(f"/proc/{pid}/cmdline").read_text()]
    return []


class Process:
    """A running command. Background threads collect its stdout and stderr."""

    def __init__(self, command, env=None, stdin=b"", cwd=None, as_typed=False):
        """`stdin` is the whole of the process's input, or None to keep the pipe open for send().
        A variable whose value in `env` is None is unset. `as_typed` keeps the option `--preload`
        from changing the command."""
        self.command = [word if isinstance(word, bytes) else str(word) for word in command]
        if not as_typed:
            self.command = with_preload(self.command, cwd)
        merged = clean_environment() | (env or {})
        self.popen = subprocess.Popen(
            self.command,
            env={name: str(value) for name, value in merged.items() if value is not None},
            cwd=cwd,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        self.pid = self.popen.pid
        self.out_bytes = bytearray()
        self._err_bytes = bytearray()
        self._readers = [
            self._in_background(self._drain, self.popen.stdout, self.out_bytes),
            self._in_background(self._drain, self.popen.stderr, self._err_bytes),
        ]
        if stdin is not None:
            self._in_background(self.close_input, stdin)

    @staticmethod
    def _in_background(work, *arguments):
        thread = threading.Thread(target=work, args=arguments, daemon=True)
        thread.start()
        return thread

    @staticmethod
    def _drain(pipe, into):
        with pipe:
            while chunk := pipe.read1():
                into += chunk

    @property
    def out(self):
        return bytes(self.out_bytes).decode(errors="replace")

    @property
    def err(self):
        return bytes(self._err_bytes).decode(errors="replace")

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def running(self):
        return self.popen.poll() is None

    def __repr__(self):
        return f"{self.command}\n--- stdout\n{self.out[-6000:]}\n--- stderr\n{self.err[-6000:]}"

    def send(self, line):
        self.popen.stdin.write(line.encode() + b"\n")
        self.popen.stdin.flush()

    def close_input(self, last=b""):
        with contextlib.suppress(BrokenPipeError), self.popen.stdin:
            self.popen.stdin.write(last)

    def until(self, condition, what):
        """Waits until `condition` is truthy. Fails at once if the process's output ends first."""

        def look():
            over = not any(reader.is_alive() for reader in self._readers)
            result = condition()
            assert result or not over, f"ended without {what}: {self}"
            return result

        try:
            return eventually(look, what)
        except AssertionError as error:
            raise AssertionError(f"never got {what}: {self}") from error

    def expect(self, pattern, count=1):
        """Waits until the regular expression has matched `count` times on stdout and stderr."""

        def last_match():
            matches = list(re.finditer(pattern, self.out + "\n" + self.err))
            return matches[count - 1] if len(matches) >= count else None

        return self.until(last_match, repr(pattern))

    def finish(self, code=0, timeout=TIMEOUT):
        """Waits for the process to exit, and asserts its exit code unless `code` is None."""
        try:
            self.popen.wait(timeout)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"still running: {self}") from None
        for reader in self._readers:
            reader.join(TIMEOUT)
        assert code in (None, self.popen.returncode), f"exit code {self.popen.returncode}: {self}"
        return self

    def signal(self, number):
        self.popen.send_signal(number)

    def freeze(self):
        """Stops the process with SIGSTOP, and returns once it has stopped."""
        self.signal(signal.SIGSTOP)
        eventually(lambda: state_of(self.pid) == "T", "the process to stop")

    def kill(self):
        if self.running:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self.popen.wait()


class Host:
    """Starts processes on this machine, and kills those still running when the test ends."""

    muster = MUSTER

    def __init__(self, cleanup, prefix=(), env=None):
        self.cleanup = cleanup
        self.prefix = list(prefix)
        self.env = env or {}

    def using(self, **env):
        """Returns a copy of this host whose processes also get these environment variables."""
        other = Host(self.cleanup, self.prefix, self.env | env)
        other.muster = self.muster
        return other

    def start(self, *command, env=None, **options):
        process = Process([*self.prefix, *command], self.env | (env or {}), **options)
        self.cleanup.callback(process.kill)
        return process

    def run(self, *command, code=0, **options):
        return self.start(*command, **options).finish(code)

    def serve(self, *flags, bind="127.0.0.1", port=0):
        """Starts a store, and adds its `address` and `port` to the process."""
        where = ["--bind", bind] if bind else []
        store = self.start(self.muster, "serve", *where, "--port", port, *flags)
        store.address = store.expect(r"export MUSTER_ADDR='?([^'\n]+)'?\n")[1]
        store.port = int(store.address.rpartition(":")[2])
        return store

    def scripted_client(self, **env):
        return ScriptedClient(self.start(BIN / "scripted_client", env=env, stdin=None))

    def python_scripted_client(self, **env):
        return ScriptedClient(self.start(*PYTHON_SCRIPTED_CLIENT, env=env, stdin=None))

    def status(self, *flags):
        return self.run(self.muster, "status", *flags).out

    def await_status(self, text):
        """Waits until `muster status` shows `text`, and returns its output."""
        return eventually(lambda: text in (shown := self.status()) and shown, repr(text))


class DurableStore:
    """A store with --state, which restarts on the same port and folder. Its `user` is a host whose
    MUSTER_ADDR points at it."""

    def __init__(self, host, port, folder):
        self.host = host
        self.port = port
        self.folder = folder
        self.user = host.using(MUSTER_ADDR=f"127.0.0.1:{port}")
        self.process = None

    def start(self, *flags):
        self.process = self.host.serve("--state", self.folder, *flags, port=self.port)
        return self.user

    def crash(self, *flags):
        """Kills the store with SIGKILL and starts it again."""
        self.process.kill()
        self.start(*flags)


class ScriptedClient:
    """A muster client in a process of its own, which makes the calls that the test sends it.

    call() makes a call and returns its result. For a call that blocks, use begin(), and later
    result() or error(). programs/scripted_client.cc lists the calls.
    """

    def __init__(self, process):
        self.process = process
        self.pid = process.pid
        self._read = 0

    def begin(self, call, **arguments):
        self.process.send(json.dumps({"call": call, **arguments}))
        return self

    def answer(self):
        output = self.process.out_bytes
        end = self.process.until(lambda: output.find(b"\n", self._read) + 1, "an answer")
        line, self._read = output[self._read : end], end
        return json.loads(line)

    def result(self):
        answer = self.answer()
        assert "result" in answer, answer["text"]
        return answer["result"]

    def error(self, kind):
        answer = self.answer()
        assert answer.get("error") == kind, answer
        return answer["text"]

    def call(self, call, **arguments):
        return self.begin(call, **arguments).result()

    def exit(self):
        self.process.close_input()
        self.process.finish()


def join_all(clients):
    """Joins the clients as ranks 0, 1 and so on, and returns their memberships."""
    for rank, client in enumerate(clients):
        client.begin("join", world_size=len(clients), rank=rank)
    return [client.result() for client in clients]


def reserve_port(cleanup):
    """Returns a loopback port that refuses connections until a server binds it. The kernel gives it
    to nobody else meanwhile."""
    holder = cleanup.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    # torchrun listens on every address, so the port must be free on all of them.
    holder.bind(("", 0))
    return holder.getsockname()[1]


def accepts_connections(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def with_hostname(user, name):
    """Returns `user` under another host name. It needs the fixture `privileged`."""
    rename = 'printf %s "$0" >/proc/sys/kernel/hostname && exec "$@"'
    return Host(user.cleanup, ["unshare", "--uts", "sh", "-c", rename, name], user.env)


def serve_with_user(host, *flags):
    """Starts a store. Returns it, and a host whose MUSTER_ADDR points at it."""
    store = host.serve(*flags)
    return store, host.using(MUSTER_ADDR=store.address)


def start_python(host, source, **options):
    """Runs `source` in a new Python that has imported muster, os and sys."""
    source = "import muster, os, sys\n" + textwrap.dedent(source)
    return host.start(sys.executable, "-u", "-c", source, **options)
