"""A disk that stalls delays the replies that depend on its commit, and no others."""

import select
import shutil
import signal
import socket

import pytest

from support.processes import BUILD, MUSTER, DurableStore, eventually, join_all
from support.raw_requests import http
from support.tcpstore import GET, VALIDATE, encode

pytestmark = pytest.mark.unsanitized


class StallingStore(DurableStore):
    def __init__(self, host, port, folder):
        super().__init__(host, port, folder / "state")
        self.stall = folder / "stall"
        double = BUILD / "doubles/libfsync_double.so"
        self.host = host.using(LD_PRELOAD=double, DOUBLE_STALL_FOLDER=self.stall)

    def stall_on(self, client, call, **arguments):
        """Makes the call, and returns once the store is stuck in its commit."""
        self.stall.mkdir()
        client.begin(call, **arguments)
        eventually((self.stall / "stalled").exists, "a commit")

    def recover(self):
        shutil.rmtree(self.stall)


@pytest.fixture
def stalling(host, port, tmp_path):
    return StallingStore(host, port, tmp_path)


def connected(user, count, **env):
    clients = [user.scripted_client(**env) for _ in range(count)]
    for client in clients:
        client.call("set", key="old", value="1")
    return clients


def test_other_keys_and_other_jobs_are_read_during_a_commit(stalling):
    user = stalling.start()
    writer, reader = connected(user, 2)
    (stranger,) = connected(user, 1, MUSTER_JOB="other")
    stalling.stall_on(writer, "set", key="new", value="2")
    assert reader.call("get", key="old") == "1"
    assert stranger.call("list") == ["old"]
    assert http(f"http://{stalling.process.address}/healthz")[0] == 200
    stalling.recover()
    writer.result()


def test_no_read_shows_a_write_that_a_crash_could_undo(stalling, cleanup):
    user = stalling.start()
    writer, getter, lister, late = connected(user, 4)
    torch = cleanup.enter_context(socket.create_connection(("127.0.0.1", stalling.port)))
    stalling.stall_on(writer, "multi_set", entries={"old": "2", "new": "2"})
    getter.begin("get", key="old")
    lister.begin("list")
    torch.sendall(VALIDATE + encode(GET, "/old"))
    assert "gave no answer" in late.begin("get", key="old", timeout=0.2).error("no_store")
    stalling.process.expect("replies have waited .* for the disk")
    assert [client.process.out.count("\n") for client in (getter, lister)] == [1, 1]
    assert select.select([torch], [], [], 0)[0] == []
    stalling.recover()
    assert (getter.result(), lister.result()) == ("2", ["new", "old"])
    assert torch.recv(9, socket.MSG_WAITALL)[8:] == b"2"


def test_a_member_keeps_its_rank_although_a_stalled_disk_holds_up_its_ping(stalling):
    user = stalling.start()
    members = connected(user, 2)
    join_all(members)
    (intruder,) = connected(user, 1)
    stalling.stall_on(members[0], "set", key="new", value="2")
    intruder.begin("join", world_size=2, rank=1, timeout=3)
    stalling.process.expect("replies have waited")
    intruder.error("no_store")
    stalling.recover()
    members[0].result()
    members[0].begin("barrier", name="b")
    assert members[1].call("barrier", name="b") == members[0].result()


def test_a_store_that_is_stopped_during_a_commit_finishes_it_and_answers(stalling):
    user = stalling.start()
    (writer,) = connected(user, 1)
    stalling.stall_on(writer, "add", key="n", delta=1)
    stalling.process.signal(signal.SIGTERM)
    stalling.process.expect("stopping on SIGTERM")
    stalling.recover()
    assert writer.result() == 1
    stalling.process.finish()
    assert stalling.start().run(MUSTER, "get", "n").out == "1"
