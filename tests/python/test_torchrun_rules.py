"""The torchrun backend's decisions, which need no store, no PyTorch and no clock."""

import random
from dataclasses import replace

import pytest
from muster import AttemptState, RankReport
from muster._agent.monitor import SUCCESS, Ending, Monitor, Summary, Word, summarize
from muster._agent.record import (
    KEEPER_DELAY_SECONDS,
    Gone,
    Record,
    RunMemory,
    Verdict,
    may_continue,
    next_record,
)

LEASE = 15
RECORD = Record("first", "run", number=3, node_count=3, lease_seconds=LEASE, works=("train",))
FINISHED = replace(RECORD, outcome="finished")
RUNNING = AttemptState(3, 1, outcome=None, cause=None, last=False, lost=(), queued=0)
ONE_LOST = replace(RUNNING, lost=(RankReport((2,), "lost", ("gpu-2",), None, ""),))
CRASH = Ending("failed", "a worker failed")


def monitor(nodes_max=3):
    return Monitor(RECORD, "gpu-0", nodes_max, started=0)


class Nodes:
    """Three monitors that talk through a TCPStore, and never hear from the muster store."""

    def __init__(self):
        self.monitors = [monitor() for _ in range(3)]
        self.words = [Word()] * 3
        self.summary = Summary()
        self.now = 0

    def visit(self, rank):
        self.words[rank] = self.monitors[rank].word(self.now)
        if rank == 0:
            self.summary = summarize(self.summary, self.words)
        self.monitors[rank].on_summary(self.summary, self.now)

    def run(self, seconds, ranks=(0, 1, 2)):
        for _ in range(seconds * 5):
            self.now += 0.2
            for rank in ranks:
                self.visit(rank)


def test_word_from_every_node_renews_the_lease_without_the_store():
    nodes = Nodes()
    nodes.run(10 * LEASE)
    assert not any(each.ending for each in nodes.monitors)


def test_two_nodes_that_reach_each_other_but_not_the_third_lose_their_leases():
    nodes = Nodes()
    nodes.run(5)
    nodes.run(LEASE, ranks=(0, 1))
    assert [each.revoked for each in nodes.monitors[:2]] == [True, True]


def test_a_finished_node_need_not_be_heard_from_again():
    nodes = Nodes()
    nodes.monitors[2].on_workers_succeeded(0)
    nodes.run(1)
    nodes.run(10 * LEASE, ranks=(0, 1))
    nodes.monitors[0].on_attempt(ONE_LOST, nodes.now)
    assert nodes.monitors[0].ending is None
    for each in nodes.monitors[:2]:
        each.on_workers_succeeded(nodes.now)
    nodes.run(1, ranks=(0, 1))
    assert [each.ending for each in nodes.monitors[:2]] == [SUCCESS] * 2


def test_a_failure_reaches_every_node_without_the_store():
    nodes = Nodes()
    nodes.monitors[2].end(CRASH, 0)
    nodes.run(1)
    assert [each.ending for each in nodes.monitors] == [CRASH] * 3
    assert nodes.summary.all_told


def test_no_lease_outlasts_the_wait_that_begins_when_one_node_stops():
    for seed in range(300):
        chance = random.Random(seed)
        nodes = Nodes()
        stopped, stop_at = chance.randrange(3), chance.uniform(0, 20)
        while nodes.now < 60:
            nodes.now += chance.expovariate(10)
            rank = chance.randrange(3)
            # Node 0 may be cut off from the stopped node, so nobody hears that it has stopped.
            if rank != stopped or nodes.now < stop_at:
                nodes.visit(rank)
        killed_at = max(each.lease_end for each in nodes.monitors) + KEEPER_DELAY_SECONDS
        assert killed_at < stop_at + RECORD.seconds_until_workers_are_gone() - 1, f"seed {seed}"


def test_the_store_renews_a_lease_from_when_it_was_asked():
    node = monitor()
    node.on_record(RECORD, asked_at=4, now=10)
    assert node.lease_end == 4 + LEASE


def test_a_lease_that_has_ended_is_never_renewed():
    node = monitor()
    node.on_record(RECORD, asked_at=LEASE - 1, now=LEASE)
    assert (node.revoked, node.lease_end) == (True, LEASE)
    assert not node.may_restore_record(LEASE)


@pytest.mark.parametrize("change", [{"closed": True}, {"attempt_id": "second"}])
def test_a_node_that_was_replaced_loses_its_lease_at_once(change):
    node = monitor()
    node.on_record(replace(RECORD, **change), asked_at=1, now=1)
    assert node.revoked


def test_a_node_that_is_out_of_restarts_after_losing_its_lease_does_not_end_the_run():
    node = monitor()
    node.end(Ending("failed", "gave up", last=True), now=LEASE)
    assert not node.ending.last


def test_a_node_that_the_store_has_lost_is_given_up_only_if_its_peers_lose_it_too():
    nodes = Nodes()
    nodes.run(5)
    nodes.monitors[0].on_attempt(ONE_LOST, nodes.now)
    assert nodes.monitors[0].ending is None
    nodes.run(4, ranks=(0, 1))
    nodes.monitors[0].on_attempt(ONE_LOST, nodes.now)
    assert nodes.monitors[0].ending == Ending("failed", "lost contact with gpu-2")


def test_a_node_that_never_returns_to_a_restored_attempt_ends_it():
    node = monitor()
    node.on_restored()
    node.on_record(RECORD, asked_at=LEASE - 1, now=LEASE - 1)
    node.on_attempt(RUNNING, LEASE)
    assert (node.ending.outcome, node.revoked) == ("failed", False)


@pytest.mark.parametrize(
    ("nodes_max", "any_finished", "grows"), [(4, False, True), (3, False, False), (4, True, False)]
)
def test_a_job_grows_only_if_it_has_room_and_no_node_has_finished(nodes_max, any_finished, grows):
    node = monitor(nodes_max)
    node.on_summary(Summary(any_finished=any_finished), 1)
    node.on_attempt(replace(RUNNING, queued=1), 1)
    assert (node.ending is not None) == grows


@pytest.mark.parametrize(
    ("work", "later", "verdict"),
    [
        ("train", None, Verdict.GO_ON),
        ("train", replace(RECORD, attempt_id="second"), Verdict.GO_ON),
        ("train", FINISHED, Verdict.FINISHED),
        ("evaluate", FINISHED, Verdict.FINISHED_OTHER_WORK),
        ("train", replace(RECORD, outcome="failed"), Verdict.FAILED),
        ("train", replace(FINISHED, attempt_id="second", run_id="rerun"), Verdict.OTHER_RUN),
    ],
)
def test_a_spare_learns_from_the_record_what_became_of_its_run(work, later, verdict):
    assert RunMemory(work, RECORD, is_running=True).observe(later) is verdict


@pytest.mark.parametrize(("first", "is_running"), [(FINISHED, True), (RECORD, False)])
def test_a_node_that_starts_after_a_run_is_not_part_of_it(first, is_running):
    memory = RunMemory("train", first, is_running)
    assert (memory.observe(FINISHED), memory.known) == (Verdict.GO_ON, None)


@pytest.mark.parametrize(
    ("is_stored", "stopped", "finished", "allowed"),
    [
        (True, set(), set(), False),
        (True, set(), {0, 1}, False),
        (True, {1}, set(), True),
        (False, {0, 1}, set(), False),
        (False, {0, 1}, {2}, True),
    ],
)
def test_a_run_continues_only_on_word_that_it_stopped(is_stored, stopped, finished, allowed):
    assert may_continue(RECORD, is_stored, Gone(stopped, finished)) == allowed


def test_a_run_keeps_its_id_and_counts_on_at_a_store_that_starts_afresh():
    fresh = {"store_run_id": "new", "store_number": 1, "lease_seconds": LEASE, "works": ["train"]}
    record = next_record(RECORD, attempt_id="second", **fresh)
    assert (record.run_id, record.number) == ("run", 4)
    assert Record.decode(record.encode()) == record
    assert next_record(None, attempt_id="second", **fresh).run_id == "new"
