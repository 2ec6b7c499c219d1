"""One attempt whose workers run on this node: feeds its Monitor, and does what that decides.

One thread talks to the store and one to the other agents, so that neither can hold up the other or
torchrun. Those threads print nothing, since the console may block. torchrun's thread owns the
Attempt and makes all public calls.
"""

from __future__ import annotations

import contextlib
import dataclasses
import socket
import threading
import time
from collections.abc import Iterator

from muster._agent.keeper import Keeper, kill_workers
from muster._agent.monitor import Ending, Monitor, Summary, summarize
from muster._agent.peer_link import PeerLink
from muster._agent.record import KEEPER_DELAY_SECONDS, Record
from muster._agent.rendezvous import Start
from muster._agent.store_link import StoreLink, gone_key
from muster._errors import MusterError, StateLostError
from muster._types import read_attempt

_STORE_POLL_SECONDS = 0.5
_PEER_POLL_SECONDS = 0.2
# How long node 0 keeps its TCPStore for nodes that have not yet heard how the attempt ended.
_LINGER_SECONDS = 2.0


class Attempt:
    def __init__(self, start: Start, nodes_max: int, link: StoreLink, keeper: Keeper) -> None:
        self._record = start.record
        self._rank = start.me.node_rank
        self._link = link
        self._keeper = keeper
        self._peers = PeerLink(start.route, start.port)
        # The value of MARK_VARIABLE for this node's workers.
        self.mark = f"{start.record.attempt_id}-{self._rank}"
        # Why the store's last call failed, or None if it succeeded.
        self.store_error: MusterError | None = None

        # This guards the monitor, the keeper and `_closing`.
        self._changed = threading.Condition()
        self._monitor = Monitor(start.record, socket.gethostname(), nodes_max, start.open_at)
        self._closing = False
        self._guard_workers()
        self._threads = [
            threading.Thread(target=work, daemon=True)
            for work in (self._talk_to_store, self._talk_to_peers)
        ]
        for thread in self._threads:
            thread.start()

    def poll(self) -> Ending | None:
        """Returns the ending, if there is one. It first kills workers that have no lease."""
        with self._update() as monitor:
            monitor.on_time(time.monotonic())
            ending, must_kill = monitor.ending, monitor.revoked and not monitor.finished
        if must_kill:
            kill_workers(self.mark)
        return ending

    def finish(self) -> None:
        """Says that this node's workers have succeeded."""
        with self._update() as monitor:
            monitor.on_workers_succeeded(time.monotonic())

    def await_ending(self, seconds: float) -> Ending | None:
        with self._changed:
            return self._changed.wait_for(lambda: self._monitor.ending, seconds)

    def seconds_without_news(self) -> float:
        """Returns how long ago the store or all other nodes last renewed the lease."""
        return time.monotonic() - (self._monitor.lease_end - self._record.lease_seconds)

    def close(self, ending: Ending) -> tuple[Ending | None, str | None]:
        """Ends the attempt once torchrun has stopped the workers, and tells whoever is in reach.

        Returns the ending that came first, and the key that says that this node's workers are gone.
        Both are None if this node has finished and the attempt goes on without it.
        """
        if not self._monitor.finished:
            kill_workers(self.mark)  # torchrun leaves the children of a worker that has exited.
        with self._update() as monitor:
            if not monitor.finished or self._rank == 0:
                monitor.end(ending, time.monotonic())
            self._closing = True
        for thread in self._threads:
            thread.join()
        if monitor.ending is None or monitor.ending.outcome == "finished":
            return monitor.ending, None
        return monitor.ending, gone_key(self._record, self._rank, monitor.finished)

    @contextlib.contextmanager
    def _update(self) -> Iterator[Monitor]:
        """Lends the monitor, and afterwards passes on what has changed."""
        with self._changed:
            monitor = self._monitor
            lease, news = (monitor.lease_end, monitor.revoked), self._news()
            yield monitor
            if news != self._news():
                self._changed.notify_all()
            if news != self._news() or lease != (monitor.lease_end, monitor.revoked):
                self._guard_workers()

    def _news(self) -> object:
        return self._monitor.ending, self._monitor.finished, self._closing

    def _guard_workers(self) -> None:
        monitor = self._monitor
        if monitor.finished or self._closing:
            self._keeper.release()
            return
        deadline = monitor.lease_end
        if monitor.revoked:
            deadline = min(deadline, time.monotonic())
        key = gone_key(self._record, self._rank)
        self._keeper.guard(self.mark, key, deadline + KEEPER_DELAY_SECONDS)

    def _turns(self, seconds: float) -> Iterator[None]:
        """Yields that often and whenever there is news, and a last time once close() is called."""
        while True:
            with self._changed:
                news, closing = self._news(), self._closing
            yield
            if closing:
                return
            with self._changed:
                if news == self._news():
                    self._changed.wait(seconds)

    def _talk_to_store(self) -> None:
        for _ in self._turns(_STORE_POLL_SECONDS):
            try:
                try:
                    self._visit_store()
                except StateLostError:
                    self._link.reconnect()
                    self._visit_store()
                self.store_error = None
            except MusterError as error:
                self.store_error = error

    def _visit_store(self) -> None:
        asked_at = time.monotonic()
        record = self._link.read_record()
        if record is not None:
            with self._update() as monitor:
                monitor.on_record(record, asked_at, time.monotonic())
            if record.attempt_id != self._record.attempt_id or record.closed:
                return
        self._follow_attempt()
        self._write_record(record)
        if self._monitor.is_stalled(time.monotonic()) and not self._monitor.ending:
            # The store carries the word that the other agents cannot.
            gone = self._link.read_gone(self._record)
            with self._update() as monitor:
                monitor.on_gone(gone, time.monotonic())
            if monitor.finished and self._link.place:
                self._link.report_exit(self._rank)

    def _follow_attempt(self) -> None:
        """Exchanges news of the attempt with the store, after restoring it there if need be."""
        link = self._link
        state = link.watch() if link.place else None
        if state and state.get("ending", {}).get("abandoned"):
            link.leave()
            state = None
        if state is None:
            link.restore_place()
            if not link.place:
                return
            state = link.watch()
            with self._update() as monitor:
                monitor.on_restored()
        with self._update() as monitor:
            monitor.on_attempt(read_attempt(state), time.monotonic())
            ending = monitor.ending
        if ending and "ending" not in state:
            link.end(ending)

    def _write_record(self, stored: Record | None) -> None:
        """Puts the record back into a store that was emptied, and adds the run's outcome."""
        with self._update() as monitor:
            ending, may_restore = monitor.ending, monitor.may_restore_record(time.monotonic())
        record = stored or self._record
        if ending and ending.last and not record.outcome:
            record = dataclasses.replace(record, outcome=ending.outcome, cause=ending.cause)
        if record != stored and (stored or may_restore):
            self._link.replace_record(stored, record)

    def _talk_to_peers(self) -> None:
        summary = Summary()
        for _ in self._turns(_PEER_POLL_SECONDS):
            summary = self._visit_peers(summary)
        linger_until = time.monotonic() + _LINGER_SECONDS
        while self._rank == 0 and not summary.all_told and time.monotonic() < linger_until:
            time.sleep(_PEER_POLL_SECONDS / 4)
            summary = self._visit_peers(summary)
        self._peers.close()

    def _visit_peers(self, summary: Summary) -> Summary:
        with self._update() as monitor:
            word = monitor.word(time.monotonic())
        with contextlib.suppress(OSError):
            if self._rank == 0:
                words = self._peers.send_word(0, word, self._record.node_count)
                summary = summarize(summary, words)
                self._peers.send_summary(summary)
            else:
                summary = self._peers.exchange(self._rank, word)
            with self._update() as monitor:
                monitor.on_summary(summary, time.monotonic())
        return summary
