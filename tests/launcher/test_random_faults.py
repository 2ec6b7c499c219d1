"""Real launchers keep their rules through random faults.

A case injects its faults in rounds. Each round starts with a job that is training, injects one or
two faults, perhaps lets the workers finish, heals, and waits until the job trains again or has
ended. The seed fixes the choices but not the timing, so a failure may need several runs to recur.
Run pytest with `-rP` to see each case's tally of faults.
"""

import collections
import contextlib
import os
import random
import re
import signal
import time

import pytest

from support.heartbeats import SILENCE_LIMIT, Cluster, all_in_contact, hosts_of, kill_launchers

CASES = 20
FAULTS_EACH = 10
HOSTS = 6
# The least and the most nodes of a job.
SIZES = [(2, 2), (3, 3), (2, 3), (1, 3)]
FLAGS = [
    "--max-restarts=1000",
    "--restart-delay-cap=0",
    "--timeout=30",
    "--rdzv-conf=last_call_timeout=1",
]
# How long faults last, as a share of the silence limit: well under it, close to it, or beyond it.
DURATIONS = [(0, 0.4), (0.8, 1.2), (1.4, 3.6)]
# In seconds. Each question to the store starts a process, so they are spaced out.
STATUS_INTERVAL = 0.3
SANITIZER_REPORT = re.compile(r"Sanitizer|runtime error:")


class Faults:
    """The faults of one round, in which no victim is chosen twice. Every public method is a fault,
    and returns False if it can find no victim."""

    def __init__(self, cluster, job, rng):
        self._cluster = cluster
        self._job = job
        self._rng = rng
        self._victims = []
        # These are called, in any order, to heal the faults that last.
        self.cures = []
        # The launchers that were sent a signal which ends them.
        self.leaving = []
        self.latest_victim = None

    def _choose(self, candidates, victim_of=lambda each: each):
        candidates = [each for each in candidates if victim_of(each) not in self._victims]
        if not candidates:
            return None
        chosen = self._rng.choice(candidates)
        self._victims.append(victim := victim_of(chosen))
        self.latest_victim = "the store" if victim is self._cluster.store else victim.host.name
        return chosen

    def _running_workers(self):
        return [worker for worker in self._job.attempts()[-1].workers if worker.running]

    def _worker(self):
        return self._choose(self._running_workers(), lambda worker: worker.launcher)

    def _launcher(self):
        """Chooses a launcher. Members are likelier to be chosen than spares."""
        members = [worker.launcher for worker in self._running_workers()]
        return self._choose([each for each in self._job.launchers if each.running] + 2 * members)

    def _end_launcher(self, how):
        if launcher := self._launcher():
            workers = [each for each in self._running_workers() if each.launcher is launcher]
            launcher.signal(how)
            self.leaving.append(launcher)
            self._job.await_stopped(workers)
        return bool(launcher)

    def _drop(self, peers=True, store=True, incoming=True, outgoing=True):
        if launcher := self._launcher():
            head = self._cluster.head
            others = [
                host
                for host in self._cluster.hosts
                if host is not launcher.host and (store if host is head else peers)
            ]
            if incoming:
                self._cluster.drop(others, [launcher.host])
            if outgoing:
                self._cluster.drop([launcher.host], others)
            self.cures.append(self._cluster.heal)
        return bool(launcher)

    def _pause(self, process):
        if process:
            process.signal(signal.SIGSTOP)
            self.cures.append(lambda: process.signal(signal.SIGCONT))
        return bool(process)

    def kill_launcher(self):
        return self._end_launcher(signal.SIGKILL)

    def terminate_launcher(self):
        return self._end_launcher(signal.SIGTERM)

    def kill_launcher_and_keeper(self):
        if worker := self._worker():
            kill_launchers([worker], keepers_too=True)
            self._job.await_stopped([worker])
        return bool(worker)

    def pause_launcher(self):
        return self._pause(self._launcher())

    def kill_worker(self):
        if worker := self._worker():
            with contextlib.suppress(ProcessLookupError):
                os.kill(worker.pid, signal.SIGKILL)
            self._job.await_stopped([worker])
        return bool(worker)

    def fail_worker(self):
        if worker := self._worker():
            self._job.fail(worker)
            self._job.await_stopped([worker])
        return bool(worker)

    def drop_everything(self):
        return self._drop()

    def drop_incoming(self):
        return self._drop(outgoing=False)

    def drop_outgoing(self):
        return self._drop(incoming=False)

    def drop_store_traffic(self):
        return self._drop(peers=False)

    def drop_all_members_store_traffic(self):
        self.latest_victim = "every member"
        self._cluster.cut(hosts_of(self._job.attempts()[-1].launchers), [self._cluster.head])
        self.cures.append(self._cluster.heal)
        return True

    def drop_peer_traffic(self):
        return self._drop(store=False)

    def pause_store(self):
        return self._pause(self._choose([self._cluster.store]))

    def restart_store(self):
        if store := self._choose([self._cluster.store]):
            store.kill()
            self.cures.append(self._cluster.start_store)
        return bool(store)


FAULTS = [name for name in vars(Faults) if not name.startswith("_")]


class Run:
    """One job, and the checks on how its launchers exit. Its Job checks the heartbeats."""

    def __init__(self, cluster, rng, name, note):
        self.cluster = cluster
        self.rng = rng
        self.note = note
        self.least, self.most = rng.choice(SIZES)
        note(f"{name} starts, with {self.least} to {self.most} nodes")
        self.job = cluster.job(f"--nnodes={self.least}:{self.most}", *FLAGS, name=name)
        self.finishing = False
        self._attempts_at_first_exit_0 = None
        self._next_status = 0
        self.job.await_training([self._launch() for _ in range(self.most)])
        for _ in range(rng.randint(0, 2)):
            self.add_node()

    def live(self):
        return [launcher for launcher in self.job.launchers if launcher.running]

    def free_hosts(self):
        busy = [self.cluster.head, *(launcher.host for launcher in self.live())]
        return [host for host in self.cluster.hosts if host not in busy]

    def _launch(self):
        host = self.rng.choice(self.free_hosts())
        self.note(f"launcher {len(self.job.launchers)} starts on {host.name}")
        return self.job.launch(host)

    def add_node(self):
        """Call this only on a job that is at rest. A launcher that finds no member in contact with
        the store is a new run."""
        self._launch()
        self.await_rest()

    def _check_exits(self):
        codes = [launcher.popen.poll() for launcher in self.job.launchers]
        attempts = self.job.attempts()
        if 0 in codes:
            assert any(each.succeeded for each in attempts), "exit code 0 without a success"
            self._attempts_at_first_exit_0 = self._attempts_at_first_exit_0 or len(attempts)
            assert len(attempts) == self._attempts_at_first_exit_0, "the finished job ran again"

    def until(self, condition, what):
        def look():
            self._check_exits()
            return condition()

        return self.job.until(look, what)

    def hold(self, seconds):
        """Leaves the faults in force for that long, and keeps checking."""
        end = time.monotonic() + seconds
        self.until(lambda: time.monotonic() > end or not self.live(), "the fault's time to pass")

    def finish(self):
        self.finishing = True
        self.job.succeed()
        self.job.await_stopped(self.job.attempts()[-1].workers)

    def _status(self):
        """Returns the store's view of the job, or an empty one if it is too soon to ask again."""
        if time.monotonic() < self._next_status:
            return {}
        status = self.cluster.status(self.job)
        self._next_status = time.monotonic() + STATUS_INTERVAL
        # Two faults may happen to hit one host, which is healthy again by now.
        for exclusion in status.get("exclusions", []):
            self.note(f"{exclusion['host']} was excluded, and is let back in")
            self.cluster.readmit(self.job, exclusion["host"])
            status = {}
        return status

    def _trains_with_every_node(self, live):
        attempt = self.job.training()
        if not attempt:
            return False
        status = self._status()
        return (
            attempt.world_size == min(len(live), self.most)
            and all_in_contact(status)
            and (status.get("attempt") or {}).get("queued") == len(live) - attempt.world_size
            and attempt.training
        )

    def _waits_for_a_replacement(self, live):
        return (
            len(live) < self.least
            and any(launcher in live for launcher in self.job.attempts()[-1].launchers)
            and self._status().get("joining") == len(live)
        )

    def await_rest(self, doubted=None):
        """Waits until the job has ended, or every launcher is a member or a spare. It replaces the
        nodes that the job cannot do without.

        The attempt `doubted` has lived through a fault, which may yet end its lease. It counts only
        once it has run for another silence limit.
        """
        trusted_from = time.monotonic() + SILENCE_LIMIT

        def at_rest():
            live = self.live()
            if not live or self.finishing:
                return not live
            if self._waits_for_a_replacement(live):
                self._launch()
                return False
            in_doubt = self.job.training() is doubted and time.monotonic() < trusted_from
            return not in_doubt and self._trains_with_every_node(live)

        self.until(at_rest, "the job to train again or to end")

    def check_ending(self):
        """Checks that each launcher was killed, succeeded, or said why it failed."""
        codes = self.job.exit_codes(self.job.launchers)
        self._check_exits()
        self.note(f"{self.job.name} ended after {len(self.job.attempts())} attempts: {codes}")
        for launcher, code in zip(self.job.launchers, codes, strict=True):
            # A keeper's report shows only here, since no one sees the keeper's exit code.
            assert not SANITIZER_REPORT.search(launcher.err), launcher
            if code != -signal.SIGKILL:
                assert 0 <= code <= 6, launcher
                assert code == 0 or "error: " in launcher.err, launcher
        self.job.await_stopped([each for x in self.job.attempts() for each in x.workers])


def play_round(run, count, tally):
    """Injects `count` faults, heals them, and waits for the job to come to rest."""
    rng = run.rng
    faults = Faults(run.cluster, run.job, rng)
    names = []
    while len(names) < count:
        name = rng.choice(FAULTS)
        if getattr(faults, name)():
            names.append(name)
            run.note(f"{name}: {faults.latest_victim}")
            if len(names) < count:
                run.hold(rng.choice([0, rng.uniform(0, 1), rng.uniform(0, 1.2 * SILENCE_LIMIT)]))
                count = count if run.live() else len(names)
    tally.update(names)

    seconds = SILENCE_LIMIT * rng.uniform(*rng.choice(DURATIONS)) if faults.cures else 0
    if rng.random() < 0.2:
        run.hold(before := rng.uniform(0, seconds))
        seconds -= before
        run.note("the workers finish")
        tally["(the workers finish during a fault)"] += 1
        run.finish()
    run.hold(seconds)

    for cure in rng.sample(faults.cures, len(faults.cures)):
        cure()
    run.note("all is healed")
    run.until(lambda: not any(each.running for each in faults.leaving), "a launcher to exit")
    run.await_rest(doubted=run.job.attempts()[-1] if faults.cures else None)
    return len(names)


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("seed", range(CASES))
def test_random_faults_cause_no_second_world_no_second_run_and_no_false_exit_code(
    network, tmp_path, seed
):
    started = time.monotonic()

    def note(text):
        print(f"{time.monotonic() - started:6.1f} s  {text}")

    rng = random.Random(seed)
    cluster = Cluster(network, *(["--state", tmp_path / "state"] if seed % 2 else []))
    cluster.add(HOSTS)
    tally = collections.Counter()
    remaining = FAULTS_EACH
    try:
        while remaining:
            tally["(jobs)"] += 1
            run = Run(cluster, rng, f"job{tally['(jobs)']}", note)
            while remaining and run.live():
                # A job that has lost nodes is likelier to be given one.
                if run.free_hosts() and rng.random() < (
                    0.3 if len(run.live()) < run.most else 0.05
                ):
                    tally["add_node"] += 1
                    remaining -= 1
                    run.add_node()
                else:
                    remaining -= play_round(run, min(rng.choice([1, 1, 1, 2]), remaining), tally)
            if run.live():
                run.job.finish(run.live())
            run.check_ending()
    finally:
        print(*(f"{count:4} {name}" for name, count in sorted(tally.items())), sep="\n")
    cluster.store.signal(signal.SIGTERM)
    cluster.store.finish(0)
    for store in cluster.stores:
        assert not SANITIZER_REPORT.search(store.err), store
        assert store.popen.returncode in (0, -signal.SIGKILL), store
