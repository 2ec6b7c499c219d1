"""Jobs whose workers append heartbeats to one file, and a cluster in which to inject faults.

Each heartbeat is a single append, so the order of the lines is the order in which they were
written. That shows exactly which workers ran when, whatever the launchers say.

    cluster = Cluster(network)
    job = cluster.job("--nnodes=1:2")
    first = job.await_training(job.launch_on(cluster.add(2)))
    cluster.isolate(first.launchers[1].host)
    job.await_training(first.launchers[:1])

Every wait of a Job fails as soon as the file shows that one of the launcher's rules was broken.
"""

import contextlib
import os
import signal
from dataclasses import dataclass, field

from support.launcher import launch
from support.processes import MUSTER, Process, eventually, is_alive

# In seconds.
SILENCE_LIMIT = 5
# A silence limit that no test outlasts, for tests of what must happen without waiting for it.
ENDLESS_SILENCE_LIMIT = 600
STORE_PORT = 29400

# The test steers a worker by creating files. LAUNCHER is the number of the worker's launcher.
WORKER = """
read -r host < /proc/sys/kernel/hostname
record() {
  read -r now _ < /proc/uptime
  echo "$now $1 $host $LAUNCHER $MUSTER_RUN_ID $MUSTER_ATTEMPT $MASTER_PORT" \\
    "$TORCHELASTIC_RESTART_COUNT $RANK $WORLD_SIZE $$ $PPID" >> heartbeats
}
record start
until [ -e test-over ]; do
  [ -e "ignore-sigterm.$$" ] && trap '' TERM
  [ -e "fail.$$" ] && record failure && exit 7
  [ -e succeed -o -e "succeed.$$" ] && record success && exit 0
  record beat
  sleep 0.1
done
exit 9
"""


@dataclass
class Worker:
    launcher: Process = field(repr=False)
    host: str
    rank: int
    pid: int
    keeper: int
    # The times of the first and the latest heartbeat, in seconds since the machine started.
    first: float
    latest: float
    succeeded: bool = False

    @property
    def running(self):
        return is_alive(self.pid)


@dataclass(eq=False)
class Attempt:
    run_id: str
    number: int
    restarts: int
    world_size: int
    # In the order of their ranks.
    workers: list[Worker] = field(default_factory=list)

    @property
    def launchers(self):
        return [worker.launcher for worker in self.workers]

    @property
    def complete(self):
        return len(self.workers) == self.world_size

    @property
    def training(self):
        return self.complete and all(worker.running for worker in self.workers)

    @property
    def succeeded(self):
        return self.complete and all(worker.succeeded for worker in self.workers)


class History:
    """The attempts that a file of heartbeats shows, in the order in which they started."""

    def __init__(self, launchers):
        self._launchers = launchers
        self._by_identity = {}
        self.attempts = []

    def add(self, line):
        """Takes the next heartbeat, and asserts that it breaks no rule."""
        when, event, host, launcher, run_id, *numbers = line.split()
        number, port, restarts, rank, world_size, pid, keeper = map(int, numbers)
        # A store that has lost its state may use a number twice, so the port is compared too.
        identity = (run_id, number, port)
        if identity not in self._by_identity:
            repeats = any(attempt.succeeded for attempt in self.attempts)
            assert not repeats, f"the finished job ran again: {line}"
            self._by_identity[identity] = Attempt(run_id, number, restarts, world_size)
            self.attempts.append(self._by_identity[identity])
        attempt = self._by_identity[identity]
        assert attempt is self.attempts[-1], f"two attempts ran at once: {line}"
        assert run_id == self.attempts[0].run_id, f"the run id changed: {line}"
        assert (restarts, world_size) == (attempt.restarts, attempt.world_size), (
            f"the workers of one attempt disagree: {line}"
        )
        worker = next((each for each in attempt.workers if each.rank == rank), None)
        if event == "start":
            assert worker is None, f"two workers have the same rank: {line}"
            worker = Worker(self._launchers[int(launcher)], host, rank, pid, keeper, float(when), 0)
            attempt.workers.append(worker)
            attempt.workers.sort(key=lambda each: each.rank)
        worker.latest = float(when)
        worker.succeeded = event == "success"


class Job:
    """One run, with one worker for each launcher. `flags` go to all of its launchers."""

    def __init__(self, cleanup, folder, *flags):
        folder.mkdir(exist_ok=True)
        (folder / "worker.sh").write_text(WORKER)
        (folder / "heartbeats").write_text("")
        self.folder = folder
        self.flags = flags
        self.launchers = []
        self.history = History(self.launchers)
        self._file = cleanup.enter_context((folder / "heartbeats").open())
        self._unfinished_line = ""
        # This ends any worker that a faulty launcher has left behind.
        cleanup.callback((folder / "test-over").touch)

    def __repr__(self):
        launchers = (
            f"--- launcher {number}, exit code {each.popen.poll()}\n{each.err[-3000:]}"
            for number, each in enumerate(self.launchers)
        )
        return "\n".join([*map(repr, self.history.attempts), *launchers])

    def launch(self, host, *flags, arguments=""):
        """Starts a launcher, and adds its `host` to the process."""
        launcher = launch(
            host,
            *self.flags,
            *flags,
            script=f"exec sh worker.sh {arguments}",
            cwd=self.folder,
            env={"LAUNCHER": len(self.launchers)},
        )
        launcher.host = host
        self.launchers.append(launcher)
        return launcher

    def launch_on(self, hosts, *flags):
        return [self.launch(host, *flags) for host in hosts]

    def attempts(self):
        """Reads and checks the new heartbeats. Returns all the attempts so far."""
        *lines, self._unfinished_line = (self._unfinished_line + self._file.read()).split("\n")
        for line in lines:
            self.history.add(line)
        return self.history.attempts

    def until(self, condition, what):
        """Waits until `condition` is truthy, and checks the heartbeats meanwhile."""

        def look():
            self.attempts()
            return condition()

        try:
            return eventually(look, what)
        except AssertionError as error:
            raise AssertionError(f"while waiting for {what}: {error}\n{self}") from None

    def training(self):
        """Returns the attempt whose workers are all running, or None."""
        attempts = self.attempts()
        return attempts[-1] if attempts and attempts[-1].training else None

    def await_training(self, launchers, after=None):
        """Waits until exactly these launchers train, in an attempt other than `after`."""

        def look():
            assert all(each.running for each in launchers), "one of the launchers has exited"
            attempt = self.training()
            return attempt not in (None, after) and {*attempt.launchers} == {*launchers} and attempt

        return self.until(look, f"{len(launchers)} nodes to train")

    def await_progress(self, attempt, seconds, workers=None):
        """Waits until the attempt's workers, or only `workers`, have run for that much longer."""
        workers = workers or attempt.workers
        self.attempts()
        goal = max(worker.latest for worker in workers) + seconds

        def look():
            assert all(worker.running for worker in workers), "the attempt was stopped"
            return all(worker.latest > goal for worker in workers)

        self.until(look, f"{seconds} s of training")

    def await_stopped(self, workers):
        self.until(lambda: not any(each.running for each in workers), "the workers to stop")

    def exit_codes(self, launchers):
        """Waits for the launchers to exit, and returns their exit codes."""
        self.until(lambda: not any(each.running for each in launchers), "the launchers to exit")
        codes = [each.finish(None).popen.returncode for each in launchers]
        self.attempts()
        return codes

    def finish(self, launchers):
        """Lets the workers succeed, and asserts that these launchers then exit 0."""
        self.succeed()
        assert self.exit_codes(launchers) == [0] * len(launchers), self
        assert self.attempts()[-1].succeeded, self

    def succeed(self, worker=None):
        """Makes that worker exit 0, or else every worker, including those that start later."""
        (self.folder / (f"succeed.{worker.pid}" if worker else "succeed")).touch()

    def fail(self, worker):
        """Makes the worker exit 7."""
        (self.folder / f"fail.{worker.pid}").touch()

    def ignore_sigterm(self, attempt, workers):
        for worker in workers:
            (self.folder / f"ignore-sigterm.{worker.pid}").touch()
        self.await_progress(attempt, 0.3)


def kill_launchers(workers, keepers_too=False):
    """Kills these workers' launchers, in such a way that none can report the death of another."""
    for worker in workers:
        worker.launcher.freeze()
    for worker in workers:
        if keepers_too:
            with contextlib.suppress(ProcessLookupError):
                os.kill(worker.keeper, signal.SIGKILL)
            eventually(lambda pid=worker.keeper: not is_alive(pid), "the keeper to die")
    for worker in workers:
        worker.launcher.signal(signal.SIGKILL)
        worker.launcher.popen.wait()


class Cluster:
    """Hosts whose traffic can be dropped, with a `muster serve` on a host of its own, `head`."""

    def __init__(self, network, *store_flags, silence_limit=SILENCE_LIMIT):
        self._network = network
        self._store_flags = [f"--silence-limit={silence_limit}s", *store_flags]
        self._dropped = {}
        self.head = network.add("head")
        self.address = f"{self.head.address}:{STORE_PORT}"
        self.hosts = [self.head]
        # Every store that has been started. The latest is also `store`.
        self.stores = []
        self.start_store()

    def add(self, count):
        """Adds that many hosts, and returns them."""
        self.hosts += [self._network.add() for _ in range(count)]
        return self.hosts[-count:]

    def job(self, *flags, name="job"):
        where = [f"--addr={self.address}", f"--job={name}"]
        job = Job(self._network.cleanup, self._network.folder / name, *where, *flags)
        job.name = name
        return job

    def start_store(self):
        self.store = self.head.serve(*self._store_flags, bind=None, port=STORE_PORT)
        self.stores.append(self.store)

    def restart_store(self):
        self.store.kill()
        self.start_store()

    def _run_for(self, job, *command):
        return self.head.run(MUSTER, *command, f"--addr={self.address}", f"--job={job.name}")

    def status(self, job):
        """Returns what the store knows of the job, which may be nothing."""
        jobs = self._run_for(job, "status", "--json").json["jobs"]
        return jobs[0] if jobs else {}

    def readmit(self, job, host):
        self._run_for(job, "exclude", "--undo", host)

    def await_spares(self, job, count):
        job.until(
            lambda: (self.status(job).get("attempt") or {}).get("queued") == count,
            f"{count} spares",
        )

    def await_joining(self, job, count):
        """Waits until that many launchers are waiting at the store for the next attempt."""
        job.until(lambda: self.status(job).get("joining") == count, f"{count} nodes to join")

    def launch_spares(self, job, count, *flags):
        spares = job.launch_on(self.add(count), *flags)
        self.await_spares(job, count)
        return spares

    def drop(self, senders, receivers):
        """Silently drops the packets that go in this one direction."""
        for receiver in receivers:
            addresses = self._dropped.setdefault(receiver, set())
            addresses.update(sender.address for sender in senders)
            receiver.firewall(*(f"ip saddr {address} drop" for address in sorted(addresses)))

    def cut(self, some, others):
        self.drop(some, others)
        self.drop(others, some)

    def isolate(self, *hosts):
        """Cuts these hosts off from all the others, but not from each other."""
        self.cut(hosts, [host for host in self.hosts if host not in hosts])

    def heal(self):
        for receiver in self._dropped:
            receiver.firewall()
        self._dropped.clear()


def hosts_of(launchers):
    return [launcher.host for launcher in launchers]


def all_in_contact(status):
    """Returns whether a job's status has members, and the store hears from them all."""
    return {member["presence"] for member in status.get("members", [])} == {"ALIVE"}
